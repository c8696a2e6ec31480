//! The errors that are common to all worker providers.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::model_selection::{SourcedValue, to_bridge_effort};
use crate::base::failure::{Failure, FailureKind};
use crate::base::message::{Hint, Message, message};

/// Why a worker's turn ended without a result.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("The worker did not finish in {} ms and was stopped.", timeout.as_millis())]
    Timeout { timeout: Duration },
    #[error("The worker exceeded the output limit (8 MiB in one message) and was stopped. Request less output.")]
    OutputTooLarge,
    #[error("{label} exited without a result that the bridge can parse. Run `acp-bridge doctor`.")]
    MissingResult { label: &'static str, stdout_head: String },
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        let cause = error.to_string();
        match error {
            RunError::Timeout { .. } => {
                let fix =
                    message!(" Split the goal, raise ", Hint::argument("timeout_ms"), ", or ", Hint::ResumeJob, ".");
                Self::new(FailureKind::Timeout, message!(cause, fix))
            }
            RunError::OutputTooLarge => Self::new(FailureKind::OutputTooLarge, cause),
            RunError::MissingResult { stdout_head, .. } => {
                Self::new(FailureKind::OutputParseFailed, cause).with_detail("stdout_head", stdout_head)
            }
        }
    }
}

/// Why a job's conversation cannot be resumed.
#[derive(Debug, thiserror::Error)]
pub enum ResumeError {
    #[error("names {job_id:?}, which is unknown, is over 7 days old, or never started its worker.")]
    UnknownJob { job_id: String },
    #[error("Job {job_id} cannot be resumed: {source}.")]
    UnreadableRecord { job_id: String, source: io::Error },
    #[error("The worker of job {job_id} is still running. Wait for it, or cancel it.")]
    StillRunning { job_id: String },
    #[error("names a job in {}. Resume it from that directory.", project_root.display())]
    DifferentProject { project_root: PathBuf },
    #[error("The worker could not resume that job: it started a new session instead.")]
    SessionReplaced,
    #[error("The worker could not resume that job: {label} no longer has its session.")]
    SessionMissing { label: &'static str },
    #[error("The worker could not resume that job: this version of {program} cannot resume a session.")]
    Unsupported { program: &'static str },
}

impl ResumeError {
    /// Classifies an error from loading the records of `job_id`.
    pub fn from_load_error(job_id: &str, source: io::Error) -> Self {
        let job_id = job_id.to_owned();
        if source.kind() == io::ErrorKind::NotFound {
            Self::UnknownJob { job_id }
        } else {
            Self::UnreadableRecord { job_id, source }
        }
    }
}

impl From<ResumeError> for Failure {
    fn from(error: ResumeError) -> Self {
        let cause = error.to_string();
        let omit_resume = message!(" Omit ", Hint::argument("resume"));

        match error {
            ResumeError::UnknownJob { .. } => {
                Self::new(FailureKind::UnknownJob, message!(Hint::argument("resume"), " ", cause, omit_resume, "."))
            }
            ResumeError::UnreadableRecord { .. } => {
                Self::new(FailureKind::SessionLost, message!(cause, omit_resume, "."))
            }
            ResumeError::StillRunning { .. } => Self::new(FailureKind::Conflict, cause),
            ResumeError::DifferentProject { .. } => Self::invalid_argument("resume", cause),
            ResumeError::SessionReplaced | ResumeError::SessionMissing { .. } | ResumeError::Unsupported { .. } => {
                let fix = message!(
                    omit_resume,
                    ", and put what the worker needs to know in ",
                    Hint::argument("context"),
                    "."
                );
                Self::new(FailureKind::SessionLost, message!(cause, fix))
            }
        }
    }
}

/// Why a model or an effort is rejected. `subject` names the program or the model, and starts the message.
#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("is {model:?}, which is not the name of a model.")]
    InvalidModelName { model: String },
    #[error("{subject} offers no model {:?} (from {}).", model.value, model.source)]
    UnlistedModel { subject: &'static str, model: SourcedValue, available_models: Vec<String> },
    #[error("{subject} does not support the effort {:?} (from {}).", to_bridge_effort(&effort.value), effort.source)]
    UnsupportedEffort { subject: String, effort: SourcedValue, supported_efforts: Vec<&'static str> },
}

impl From<SelectionError> for Failure {
    fn from(error: SelectionError) -> Self {
        let cause = error.to_string();
        match error {
            SelectionError::InvalidModelName { .. } => Self::invalid_argument("model", cause),
            SelectionError::UnlistedModel { available_models, .. } => {
                let message = message!(cause, format_selection_fix("model", &available_models.join(", ")));
                Self::new(FailureKind::RequestedModelUnavailable, message)
                    .with_detail("available_models", available_models)
            }
            SelectionError::UnsupportedEffort { supported_efforts, .. } => {
                let message = message!(cause, format_selection_fix("effort", &supported_efforts.join(", ")));
                Self::new(FailureKind::InvalidEffort, message).with_detail("supported_efforts", supported_efforts)
            }
        }
    }
}

fn format_selection_fix(argument: &str, valid_values: &str) -> Message {
    if valid_values.is_empty() {
        message!(" Omit ", Hint::argument(argument), ".")
    } else {
        message!(" Set ", Hint::argument(argument), format!(" to one of: {valid_values}."))
    }
}
