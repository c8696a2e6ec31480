//! The installed agy program and its model list.

use super::error::AgyError;
use super::models::{self, AgyModel};
use super::{AGENT_LABEL, SIGN_IN_HINT};
use crate::agents::provider::ResolvedModel;
use crate::agents::provider::model_selection::{ModelSelection, SelectionSource};
use crate::agents::provider::probe::{self, ProgramProbe, TimestampedValue, get_checked_stdout};
use crate::base::agent_error::AgentError;
use crate::base::failure::{FailureKind, Result};
use crate::config::Settings;
use crate::process::ProcessOutput;
use crate::project::Project;

const INSTALL_HINT: &str = "Install the Antigravity CLI with Google's installer.";

pub struct AgyInstallation {
    pub probe: ProgramProbe,
}

impl AgyInstallation {
    pub fn find(settings: &Settings, project: &Project) -> Result<Self> {
        let program = probe::find_worker_program(
            "agy",
            settings.agy_bin.as_deref(),
            "AGENTBRIDGE_AGY_BIN",
            INSTALL_HINT,
            project,
        )?;

        let mut env = settings.get_agent(super::AGENT_ID)?.env.clone();
        // An update during a job would change the supported flags. Only the exact value `true` disables updates.
        env.insert("AGY_CLI_DISABLE_AUTO_UPDATE".into(), "true".into());

        Ok(Self { probe: ProgramProbe::new(program, env, settings, &project.state_directory) })
    }

    /// Resolves `selection` against `cached_models`. If the model is not listed there, retries with a fresh list.
    ///
    /// `user_model`, from agy's settings, is the default if it is listed.
    pub async fn resolve_model(
        &self,
        selection: ModelSelection,
        user_model: Option<&str>,
        cached_models: &[AgyModel],
    ) -> Result<ResolvedModel> {
        match resolve_listed_model(selection.clone(), user_model, cached_models) {
            Err(failure) if failure.kind == FailureKind::RequestedModelUnavailable => {
                match fetch_models(&self.probe.without_cache()).await? {
                    Some(fresh_models) => resolve_listed_model(selection, user_model, &fresh_models.value),
                    None => Err(failure),
                }
            }
            result => result,
        }
    }
}

fn resolve_listed_model(
    selection: ModelSelection,
    user_model: Option<&str>,
    models: &[AgyModel],
) -> Result<ResolvedModel> {
    let user_model = user_model.filter(|model| models::contains_model(models, model));
    models::resolve_model(models, selection.with_fallback(SelectionSource::ProgramSettings, user_model, None))
}

/// Returns `None` if `agy models` gives no list. Fails if agy is signed out, because a job would then wait a minute
/// for a browser sign-in.
pub async fn fetch_models(probe: &ProgramProbe) -> Result<Option<TimestampedValue<Vec<AgyModel>>>> {
    match probe.query_cached(&["models"], parse_models_output).await {
        Err(failure) if failure.kind == FailureKind::AuthenticationRequired => {
            Err(AgentError::from_kind(failure.kind, &failure.message).to_failure(AGENT_LABEL, SIGN_IN_HINT))
        }
        result => Ok(result.ok()),
    }
}

/// An empty list is an error, so that it is not cached.
fn parse_models_output(output: &ProcessOutput) -> Result<Vec<AgyModel>> {
    let models = models::parse_model_list(&get_checked_stdout(output)?);
    if models.is_empty() {
        return Err(AgyError::EmptyModelList.into());
    }
    Ok(models)
}
