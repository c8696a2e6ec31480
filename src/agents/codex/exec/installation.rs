//! The installed Codex program, its settings, its model catalogue and its supported features.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::catalogue::{CatalogueSource, CodexModelList, ModelCatalogue};
use super::sandbox_error::SandboxStartError;
use super::user_settings::CodexUserSettings;
use crate::agents::codex::account::uses_api_key;
use crate::agents::codex::get_codex_home;
use crate::agents::provider::model_selection::{ModelSelection, SelectionSource};
use crate::agents::provider::probe::{self, ProgramProbe, TimestampedValue, get_checked_stdout};
use crate::agents::provider::{ResolvedModel, SelectionError};
use crate::base::blocking::run_blocking;
use crate::base::failure::{Failure, FailureKind, Result};
use crate::base::user_file;
use crate::config::Settings;
use crate::launch;
use crate::process::ProcessOutput;
use crate::project::Project;

const MODELS_CACHE_FILE_NAME: &str = "models_cache.json";
const INSTALL_HINT: &str = "Run `npm install -g @openai/codex`.";

/// With this feature, Codex retries indefinitely without a network. A version that lacks it rejects `--disable` for it.
pub const UNBOUNDED_RETRIES_FEATURE: &str = "unbounded_connection_retries";

pub struct CodexInstallation {
    pub probe: ProgramProbe,
    pub user_settings: CodexUserSettings,
    pub codex_home: PathBuf,
    /// Codex authenticates with an API key from the environment.
    pub uses_api_key: bool,
}

impl CodexInstallation {
    pub fn find(settings: &Settings, project: &Project) -> Result<Self> {
        let program = probe::find_worker_program(
            "codex",
            settings.codex_bin.as_deref(),
            "AGENTBRIDGE_CODEX_BIN",
            INSTALL_HINT,
            project,
        )?;
        let agent = settings.get_agent(super::AGENT_ID)?;

        let mut probe = ProgramProbe::new(program, agent.env.clone(), settings, &project.state_directory);
        probe.token_refresh = launch::resolve_token_refresh(agent);

        Ok(Self {
            probe,
            user_settings: CodexUserSettings::load(agent),
            codex_home: get_codex_home(agent),
            uses_api_key: uses_api_key(agent),
        })
    }

    /// Resolves `selection` against `catalogue`. If the model is not listed there, retries with a refreshed catalogue.
    pub async fn resolve_model(
        &self,
        selection: ModelSelection,
        catalogue: &ModelCatalogue,
    ) -> Result<ResolvedModel, SelectionError> {
        let user_model = self.user_settings.model.as_deref();
        let selection =
            selection.with_fallback(SelectionSource::ProgramSettings, user_model, self.user_settings.effort.as_deref());

        match catalogue.resolve_model(selection.clone(), user_model) {
            Err(SelectionError::UnlistedModel { .. }) => {
                self.refresh_catalogue().await.resolve_model(selection, user_model)
            }
            result => result,
        }
    }

    pub async fn load_catalogue(&self) -> ModelCatalogue {
        match self.read_cached_catalogue().await {
            Some(catalogue) => catalogue,
            None => self.query_catalogue(&self.probe).await,
        }
    }

    /// `codex debug models` also updates `models_cache.json`, if that file is stale and Codex is signed in.
    async fn refresh_catalogue(&self) -> ModelCatalogue {
        let queried_catalogue = self.query_catalogue(&self.probe.without_cache()).await;
        self.read_cached_catalogue().await.unwrap_or(queried_catalogue)
    }

    async fn read_cached_catalogue(&self) -> Option<ModelCatalogue> {
        if self.user_settings.has_custom_catalogue {
            return None;
        }

        let path = self.codex_home.join(MODELS_CACHE_FILE_NAME);
        let (model_list, fetched_at) = run_blocking(move || read_models_cache(&path)).await?;
        Some(ModelCatalogue {
            model_list,
            source: Some(CatalogueSource { name: MODELS_CACHE_FILE_NAME, fetched_at }),
            is_for_other_provider: self.user_settings.has_custom_provider,
        })
    }

    /// Returns an empty catalogue with no `source` if the query fails. A job then reports its model as unverified.
    async fn query_catalogue(&self, probe: &ProgramProbe) -> ModelCatalogue {
        let is_for_other_provider = self.user_settings.has_custom_provider && !self.user_settings.has_custom_catalogue;
        let mut catalogue = ModelCatalogue { is_for_other_provider, ..ModelCatalogue::default() };

        // For a version without this subcommand, `None` is cached.
        let result =
            probe.query_cached(&["debug", "models"], |output| Ok(CodexModelList::parse(&output.stdout_text()))).await;
        if let Ok(TimestampedValue { value: Some(model_list), fetched_at }) = result {
            catalogue.model_list = model_list;
            catalogue.source = Some(CatalogueSource { name: "codex debug models", fetched_at });
        }
        catalogue
    }

    pub async fn has_unbounded_retries(&self) -> bool {
        self.probe.query_cached(&["features", "list"], lists_unbounded_retries).await.is_ok_and(|cached| cached.value)
    }

    /// Returns the error with which Codex's sandbox fails to start on this machine. Codex would still run the turn,
    /// with every read and edit failing.
    pub async fn probe_sandbox_error(&self) -> Option<SandboxStartError> {
        if cfg!(windows) {
            return None;
        }

        let failure = self.probe.query_cached(&["sandbox", "--", "true"], check_sandbox_output).await.err()?;
        SandboxStartError::find(&failure.message)
    }
}

/// Returns the models and the modification time of Codex's cache file. If it is unusable, the caller queries Codex.
fn read_models_cache(path: &Path) -> Option<(CodexModelList, SystemTime)> {
    let model_list = CodexModelList::parse(&user_file::read_without_bom(path).ok()?)?;
    Some((model_list, path.metadata().ok()?.modified().ok()?))
}

fn lists_unbounded_retries(output: &ProcessOutput) -> Result<bool> {
    Ok(get_checked_stdout(output)?.split_whitespace().any(|token| token == UNBOUNDED_RETRIES_FEATURE))
}

/// A startup error is an `Err`, so that it is not cached.
fn check_sandbox_output(output: &ProcessOutput) -> Result<()> {
    match SandboxStartError::from_probe_output(output) {
        Some(error) => Err(Failure::new(FailureKind::AgentFailed, error.error_line)),
        None => Ok(()),
    }
}
