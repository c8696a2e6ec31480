//! What a job inherits from the job that it resumes: the mode, scope and checks, the failed checks and the held change.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{IsolationMode, WorkerMode, WorkerRequest};
use crate::agents::provider::conversation::get_conversation_path;
use crate::base::failure::{Failure, FailureKind};
use crate::base::message::{Hint, message};
use crate::base::redaction::redact_credentials;
use crate::base::state::{self, StateDirectory};
use crate::changes::HeldChange;
use crate::job::JobContext;
use crate::project::Project;
use crate::report::work::CheckRun;

const RESUME_OPTIONS_EXTENSION: &str = "terms";

#[derive(Debug, thiserror::Error)]
pub enum ResumeError {
    #[error("Job {job_id} cannot be resumed, because its stored mode, scope and checks cannot be loaded: {source}.")]
    UnreadableOptions { job_id: String, source: io::Error },
    #[error("Job {job_id} cannot be resumed, because the checkpoint with its held change was deleted or pruned.")]
    MissingHeldChange { job_id: String },
    #[error("Job {job_id} cannot be resumed, because its held change cannot be loaded.")]
    UnreadableHeldChange { job_id: String, source: Failure },
}

impl From<ResumeError> for Failure {
    fn from(error: ResumeError) -> Self {
        let summary = error.to_string();
        let fix = message!(" Start a new job without ", Hint::argument("resume"), ".");

        match error {
            ResumeError::UnreadableOptions { .. } | ResumeError::MissingHeldChange { .. } => {
                Self::new(FailureKind::SessionLost, message!(summary, fix))
            }
            ResumeError::UnreadableHeldChange { source, .. } => {
                Self { message: message!(summary, " ", source.message, fix), ..source }
            }
        }
    }
}

/// The options that a job stores for a later job that resumes it.
#[derive(Serialize, Deserialize)]
pub struct ResumeOptions {
    mode: WorkerMode,
    allowed_paths: Vec<String>,
    no_touch: Vec<String>,
    verify_commands: Vec<String>,
    skip_verification: bool,
    isolation: Option<IsolationMode>,
    #[serde(default)]
    apply: Option<bool>,
    /// The working directory of `verify_commands`.
    cwd: PathBuf,
    /// The outcome and the output of each check that failed.
    failed_checks: Vec<String>,
}

impl ResumeOptions {
    pub fn from_request(request: &WorkerRequest, project: &Project) -> Self {
        Self {
            mode: request.mode(),
            allowed_paths: request.allowed_paths.clone(),
            no_touch: request.no_touch.clone(),
            verify_commands: request.verify_commands.clone(),
            skip_verification: request.skip_verification,
            isolation: request.isolation,
            apply: request.apply,
            cwd: project.cwd.clone(),
            failed_checks: Vec::new(),
        }
    }

    /// Stores the options of the job. An error only prevents resuming the job, so it is reported as a warning.
    pub fn save(&self, job_context: &JobContext) {
        let path = get_conversation_path(&job_context.job_id, RESUME_OPTIONS_EXTENSION, &job_context.state_directory);

        if let Err(error) = path.and_then(|path| state::save_record(&path, self)) {
            job_context
                .add_warning(format!("Failed to store the options that are needed to resume this job: {error}."));
        }
    }

    /// Stores the failed `checks`, so that the prompt of a resuming job includes them.
    pub fn record_failed_checks(mut self, checks: &[CheckRun], job_context: &JobContext) {
        self.failed_checks = checks.iter().filter(|check| !check.ok).map(format_failed_check).collect();
        if !self.failed_checks.is_empty() {
            self.save(job_context);
        }
    }
}

/// The job that a `resume` argument names.
pub struct ResumedJob {
    job_id: String,
    options: ResumeOptions,
}

impl ResumedJob {
    /// Returns `None` if `resume` is not a job id. `WorkerConversation::open` rejects an id that names no worker job.
    ///
    /// Missing options are an error, since continuing without the job's `no_touch` or `apply` could change files that
    /// the caller meant to protect.
    pub fn load(resume: Option<&str>, state_directory: &StateDirectory) -> Result<Option<Self>, ResumeError> {
        let Some(job_id) = resume.and_then(state::parse_id) else { return Ok(None) };

        let path = get_conversation_path(&job_id, RESUME_OPTIONS_EXTENSION, state_directory);
        match path.and_then(|path| state::load_record(&path)) {
            Ok(options) => Ok(Some(Self { job_id, options })),
            Err(source) => Err(ResumeError::UnreadableOptions { job_id, source }),
        }
    }

    /// Fills the options that `request` omits from this job's.
    pub fn apply_as_defaults(&self, request: &mut WorkerRequest, project: &mut Project) {
        let options = &self.options;
        request.failed_checks.clone_from(&options.failed_checks);
        // A job in another mode, such as a question about the earlier job's work, does not inherit its scope or checks.
        if *request.mode.get_or_insert(options.mode) != options.mode {
            return;
        }

        if request.allowed_paths.is_empty() {
            request.allowed_paths.clone_from(&options.allowed_paths);
        }
        if request.no_touch.is_empty() {
            request.no_touch.clone_from(&options.no_touch);
        }
        request.isolation = request.isolation.or(options.isolation);
        request.apply = request.apply.or(options.apply);

        if request.verify_commands.is_empty() && !request.skip_verification {
            request.verify_commands.clone_from(&options.verify_commands);
            request.skip_verification = options.skip_verification;
            if !request.verify_commands.is_empty() && options.cwd.starts_with(&project.root) && options.cwd.is_dir() {
                project.cwd.clone_from(&options.cwd);
            }
        }
    }

    /// Returns the change that this job holds, or `None` if it was not a held job. `job_context` is the resuming job's.
    pub async fn load_held_change(&self, job_context: &JobContext) -> Result<Option<HeldChange>, ResumeError> {
        let was_held = self.options.mode == WorkerMode::Implement && self.options.apply == Some(false);
        let job_id = self.job_id.clone();

        // The lookup fails with `UnknownJob` exactly when the job has no checkpoint.
        match HeldChange::find_if_held(&job_id, &job_context.state_directory).await {
            Ok(Some(held_change)) => Ok(Some(held_change)),
            Ok(None) | Err(Failure { kind: FailureKind::UnknownJob, .. }) if was_held => {
                Err(ResumeError::MissingHeldChange { job_id })
            }
            Ok(None) | Err(Failure { kind: FailureKind::UnknownJob, .. }) => Ok(None),
            Err(source) if was_held => Err(ResumeError::UnreadableHeldChange { job_id, source }),
            // The job's changes are in the project, so the resuming job does not need its checkpoint.
            Err(failure) => {
                job_context.add_warning(message!(
                    format!(
                        "The checkpoint of the resumed job {job_id} cannot be loaded, so undoing that job may fail. "
                    ),
                    failure.message
                ));
                Ok(None)
            }
        }
    }
}

fn format_failed_check(check: &CheckRun) -> String {
    redact_credentials(&format!("{}:\n{}", check.format_outcome(), check.output_tail))
}
