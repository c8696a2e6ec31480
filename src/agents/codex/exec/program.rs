//! The [`HeadlessProgram`] implementation for `codex exec`, including its entry in `bridge_status`.

use async_trait::async_trait;

use super::catalogue::ModelCatalogue;
use super::error::CodexExecError;
use super::installation::CodexInstallation;
use super::{DRY_RUN_ARGS, EXPECTED_FLAGS, SIGN_IN_HINT};
use crate::agents::provider::model_selection::{ModelSelection, to_bridge_effort};
use crate::agents::provider::{HeadlessProgram, WorkerProvider};
use crate::base::agent_error::AgentError;
use crate::base::failure::{Failure, FailureKind, Result};
use crate::config::Settings;
use crate::process::ProcessOutput;
use crate::project::Project;
use crate::report::status::{AuthStatus, ModelAvailability, WorkerStatus};
use crate::report::work::WorkerMode;

pub struct CodexExecProgram;

#[async_trait]
impl HeadlessProgram for CodexExecProgram {
    fn names(&self) -> &'static [&'static str] {
        &["codex-exec", "codex-run"]
    }

    fn agent_id(&self) -> &'static str {
        super::AGENT_ID
    }

    fn check_installed(&self, settings: &Settings, project: &Project) -> Result<()> {
        CodexInstallation::find(settings, project).map(drop)
    }

    async fn prepare_provider(
        &self,
        selection: ModelSelection,
        mode: WorkerMode,
        settings: &Settings,
        project: &Project,
    ) -> Result<Box<dyn WorkerProvider>> {
        Ok(Box::new(super::CodexExecProvider::prepare(selection, mode, settings, project).await?))
    }

    async fn get_status(&self, configured_models: Vec<&str>, settings: &Settings, project: &Project) -> WorkerStatus {
        let mut installation = match CodexInstallation::find(settings, project) {
            Ok(installation) => installation,
            Err(failure) => return WorkerStatus::not_installed(failure),
        };
        installation.probe = installation.probe.without_cache();

        let (mut status, login_output, catalogue, sandbox_error) = tokio::join!(
            WorkerStatus::from_probe(&installation.probe, &["exec", "--help"], EXPECTED_FLAGS, Some(DRY_RUN_ARGS)),
            installation.probe.run(&["login", "status"]),
            installation.load_catalogue(),
            installation.probe_sandbox_error(),
        );

        if let Ok(output) = &login_output {
            status.add_fix_from_log(&output.stderr_tail, FailureKind::ConfigInvalid);
        }
        status.program.auth = get_auth_status(&installation, login_output.as_ref().ok());
        if status.program.auth == AuthStatus::SignedOut {
            status.add_fix(SIGN_IN_HINT);
        }
        if let Some(source) = sandbox_error {
            let failure = Failure::from(CodexExecError::SandboxUnavailable { source, mode: WorkerMode::Implement });
            status.add_fix(&failure.message);
        }

        add_models(&mut status, &catalogue, configured_models, installation.user_settings.model.as_deref());
        status
    }

    async fn suggest_model(
        &self,
        prefers_fast_model: bool,
        effort: &str,
        settings: &Settings,
        project: &Project,
    ) -> Option<(String, Option<String>)> {
        let catalogue = CodexInstallation::find(settings, project).ok()?.load_catalogue().await;
        if !catalogue.is_authoritative() {
            return None;
        }

        let models = catalogue.list_visible_models();
        let model = models.iter().find(|model| prefers_fast_model && model.is_fast()).or(models.first())?;
        let effort = model.supported_efforts().contains(&effort).then(|| to_bridge_effort(effort).into());
        Some((model.slug.clone(), effort))
    }
}

/// `login_output` is that of `codex login status`. Its text is never reported, because it shows part of an API key.
fn get_auth_status(installation: &CodexInstallation, login_output: Option<&ProcessOutput>) -> AuthStatus {
    if installation.user_settings.has_custom_provider {
        return AuthStatus::CustomProvider;
    }
    if installation.uses_api_key || login_output.is_some_and(|output| output.exit.is_success()) {
        return AuthStatus::SignedIn;
    }

    let Some(output) = login_output else { return AuthStatus::Unknown };
    match AgentError::from_message(&(output.stdout_text() + &output.stderr_tail)).kind() {
        FailureKind::AuthenticationRequired => AuthStatus::SignedOut,
        _ => AuthStatus::Unknown,
    }
}

/// `configured_models` are from the bridge's settings, and `user_model` is from Codex's.
fn add_models(
    status: &mut WorkerStatus,
    catalogue: &ModelCatalogue,
    configured_models: Vec<&str>,
    user_model: Option<&str>,
) {
    if let Some(source) = catalogue.source {
        status.set_model_source(source.name, source.fetched_at);
    }

    // When signed out, Codex prints its built-in list instead of the account's.
    let is_verified = catalogue.is_authoritative() && status.program.auth != AuthStatus::SignedOut;
    let availability = if is_verified { ModelAvailability::Available } else { ModelAvailability::Unverified };
    for model in catalogue.list_visible_models() {
        let efforts = model.supported_efforts();
        status.add_listed_model(&model.slug, availability, |effort| efforts.contains(&effort).then_some(effort));
    }

    for model in configured_models.into_iter().chain(user_model).filter(|model| catalogue.find_model(model).is_none()) {
        let is_rejected = catalogue.is_authoritative() && Some(model) != user_model;
        let availability = if is_rejected { ModelAvailability::Unavailable } else { ModelAvailability::Unverified };
        status.add_unlisted_model(model, availability);
    }
}
