//! The [`HeadlessProgram`] implementation for `agy`, including its entry in `bridge_status`.

use async_trait::async_trait;

use super::installation::{AgyInstallation, fetch_models};
use super::models::{AgyModel, contains_model};
use crate::agents::provider::model_selection::ModelSelection;
use crate::agents::provider::{HeadlessProgram, WorkerProvider};
use crate::base::failure::Result;
use crate::config::Settings;
use crate::project::Project;
use crate::report::status::{AuthStatus, ModelAvailability, WorkerStatus};
use crate::report::work::WorkerMode;

pub struct AgyProgram;

#[async_trait]
impl HeadlessProgram for AgyProgram {
    fn names(&self) -> &'static [&'static str] {
        &["agy", "antigravity-run"]
    }

    fn agent_id(&self) -> &'static str {
        super::AGENT_ID
    }

    fn check_installed(&self, settings: &Settings, project: &Project) -> Result<()> {
        AgyInstallation::find(settings, project).map(drop)
    }

    async fn prepare_provider(
        &self,
        selection: ModelSelection,
        _: WorkerMode,
        settings: &Settings,
        project: &Project,
    ) -> Result<Box<dyn WorkerProvider>> {
        Ok(Box::new(super::AgyProvider::prepare(selection, settings, project).await?))
    }

    async fn get_status(&self, configured_models: Vec<&str>, settings: &Settings, project: &Project) -> WorkerStatus {
        let probe = match AgyInstallation::find(settings, project) {
            Ok(installation) => installation.probe.without_cache(),
            Err(failure) => return WorkerStatus::not_installed(failure),
        };
        let (mut status, model_list) = tokio::join!(
            WorkerStatus::from_probe(&probe, &["--help"], super::EXPECTED_FLAGS, None),
            fetch_models(&probe)
        );

        let models = match model_list {
            Ok(Some(model_list)) => {
                status.program.auth = AuthStatus::SignedIn;
                status.set_model_source("agy models", model_list.fetched_at);
                model_list.value
            }
            Ok(None) => Vec::new(),
            Err(_) => {
                status.program.auth = AuthStatus::SignedOut;
                status.add_fix(super::SIGN_IN_HINT);
                Vec::new()
            }
        };

        for family in models.iter().map(AgyModel::family) {
            status.add_listed_model(family, ModelAvailability::Available, |effort| {
                find_model_id(&models, family, effort)
            });
        }

        let availability =
            if models.is_empty() { ModelAvailability::Unverified } else { ModelAvailability::Unavailable };
        for model in configured_models.into_iter().filter(|model| !contains_model(&models, model)) {
            status.add_unlisted_model(model, availability);
        }
        status
    }
}

fn find_model_id<'a>(models: &'a [AgyModel], family: &str, effort: &str) -> Option<&'a str> {
    let model = models.iter().find(|model| model.family() == family && model.effort() == Some(effort))?;
    Some(&model.id)
}
