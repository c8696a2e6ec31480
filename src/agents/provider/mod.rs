//! The interface between the worker pipeline and a provider, which runs one kind of worker. Every other part of a job
//! is the same for all providers.

pub mod conversation;
mod error;
pub mod headless;
pub mod model_selection;
pub mod probe;
mod status;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use self::conversation::WorkerConversation;
pub use self::error::{ResumeError, RunError, SelectionError};
use self::model_selection::ModelSelection;
use crate::base::failure::{Failure, Result};
use crate::base::message::Message;
use crate::changes::WriteScope;
use crate::config::Settings;
use crate::job::JobContext;
use crate::job::usage::TokenUsage;
use crate::project::Project;
use crate::report::ProtectionLayer;
use crate::report::status::WorkerStatus;
use crate::report::work::WorkerMode;

/// An agent's non-interactive CLI, which runs one job and exits without using ACP.
#[async_trait]
pub trait HeadlessProgram: Sync {
    /// The worker id, followed by its aliases.
    fn names(&self) -> &'static [&'static str];

    /// The ACP agent that runs the same models, and whose settings the program shares.
    fn agent_id(&self) -> &'static str;

    fn check_installed(&self, settings: &Settings, project: &Project) -> Result<()>;

    /// Validates `selection` against the installed program, without spending quota.
    async fn prepare_provider(
        &self,
        selection: ModelSelection,
        mode: WorkerMode,
        settings: &Settings,
        project: &Project,
    ) -> Result<Box<dyn WorkerProvider>>;

    /// Queries the program, bypassing the probe cache and spending no quota. `configured_models` are the models that
    /// the user's settings request from it.
    async fn get_status(&self, configured_models: Vec<&str>, settings: &Settings, project: &Project) -> WorkerStatus;

    /// Returns the model to propose for a role, and `effort` under the bridge's name if that model supports it.
    async fn suggest_model(
        &self,
        _prefers_fast_model: bool,
        _effort: &str,
        _: &Settings,
        _: &Project,
    ) -> Option<(String, Option<String>)> {
        None
    }
}

/// Runs the worker of one job.
#[async_trait]
pub trait WorkerProvider: Send {
    /// The result's `provider`.
    fn name(&self) -> &'static str;

    /// Prepares the worker for its prompt, without spending quota.
    async fn start(&mut self, job: &WorkerJob<'_>) -> Result<WorkerConfinement>;

    /// Returns after the worker and all of its descendant processes have exited.
    async fn run_prompt(&mut self, job: &WorkerJob<'_>, prompt: String) -> Result<WorkerOutcome>;

    fn resolved_model(&self) -> &ResolvedModel;
}

/// The model and effort after validation against the program's model list.
#[derive(Debug, Default)]
pub struct ResolvedModel {
    pub selection: ModelSelection,
    pub warnings: Vec<String>,
}

/// The inputs of one job that a provider needs.
pub struct WorkerJob<'a> {
    pub worker_id: &'a str,
    pub settings: &'a Arc<Settings>,
    /// Where the worker runs: the project, or a private copy of it.
    pub project: &'a Project,
    pub mode: WorkerMode,
    /// `Some` only in `implement` mode.
    pub scope: Option<&'a WriteScope>,
    pub conversation: &'a WorkerConversation,
    pub timeout: Duration,
    pub deadline: Instant,
    pub job_context: &'a JobContext,
}

impl WorkerJob<'_> {
    pub fn timeout_failure(&self) -> Failure {
        RunError::Timeout { timeout: self.timeout }.into()
    }
}

/// The restrictions under which a started worker runs.
#[derive(Debug)]
pub struct WorkerConfinement {
    /// The result's `sandbox`.
    pub sandbox: &'static str,
    /// The user's settings let the worker run commands outside any sandbox.
    pub is_unconfined: bool,
    pub layers: Vec<ProtectionLayer>,
    /// The project's instruction files, if the worker's launch options stop it from loading them.
    pub instructions: String,
    pub warnings: Vec<String>,
}

/// Returns the `layers` of a headless worker, which never has the `gate` layer.
pub fn list_active_layers(has_agent_layer: bool, has_os_layer: bool) -> Vec<ProtectionLayer> {
    let layers = [has_agent_layer.then_some(ProtectionLayer::Agent), has_os_layer.then_some(ProtectionLayer::Os)];
    layers.into_iter().flatten().collect()
}

#[derive(Debug, Default)]
pub struct WorkerOutcome {
    /// The worker's final message, or its last message before a failure.
    pub answer: String,
    pub failure: Option<Failure>,
    /// Why the work may be incomplete even though the worker answered.
    pub incomplete_reason: Option<Failure>,
    pub exit_code: Option<i32>,
    pub stderr_tail: String,
    pub usage: Option<TokenUsage>,
    /// The actions for which the worker was denied permission.
    pub denied: Vec<String>,
    pub warnings: Vec<Message>,
    /// The model that actually ran, if the worker reports it.
    pub model: Option<String>,
}
