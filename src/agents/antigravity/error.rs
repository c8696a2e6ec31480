//! The errors of the `agy` provider.

use std::io;
use std::path::PathBuf;

use super::{AGENT_LABEL, SIGN_IN_HINT};
use crate::base::agent_error::AgentError;
use crate::base::failure::{Failure, FailureKind};
use crate::base::message::{Hint, message};

#[derive(Debug, thiserror::Error)]
pub enum AgyError {
    #[error("`agy --help` failed: {0}")]
    HelpFailed(Failure),
    #[error("`agy --help` does not list both `--print` and `--model`")]
    MissingRequiredFlags,
    #[error("`agy models` listed no model")]
    EmptyModelList,
    #[error("Failed to read {}: {source}. Its deny rules must apply to the job. Correct or delete the file.", path.display())]
    UnreadableSettings { path: PathBuf, source: io::Error },
    #[error("{} is not a valid JSON object. Its deny rules must apply to the job. Correct or delete the file.", path.display())]
    InvalidSettings { path: PathBuf },
    #[error("Antigravity runs only Gemini models here, and {model:?} is not one.")]
    NotGeminiModel { model: String },
    #[error("{AGENT_LABEL} rejected the effort: {agy_message}.")]
    EffortRejected { agy_message: String },
    #[error(
        "This version of agy has no `--settings` flag with which to deny writes, and no OS sandbox is active. Update \
         agy, or set `trust_read_only = true` under [agents.antigravity]."
    )]
    ReadOnlyUnenforceable,
    #[error("Failed to write the prompt to a temporary file: {0}. Check the temporary directory (TMPDIR).")]
    WritePrompt(#[source] io::Error),
    #[error(
        "{AGENT_LABEL} was denied permission ({}), so its work may be incomplete. Give it a goal that needs fewer \
         permissions, or use another worker.",
        actions.join(", ")
    )]
    PermissionDenied { actions: Vec<String> },
}

impl From<AgyError> for Failure {
    fn from(error: AgyError) -> Self {
        let message = error.to_string();
        match error {
            AgyError::HelpFailed(_) | AgyError::MissingRequiredFlags => {
                AgentError::from_kind(FailureKind::CliIncompatible, &message).to_failure(AGENT_LABEL, SIGN_IN_HINT)
            }
            AgyError::EmptyModelList => Self::new(FailureKind::OutputParseFailed, message),
            AgyError::UnreadableSettings { .. } | AgyError::InvalidSettings { .. } => {
                Self::new(FailureKind::ConfigInvalid, message)
            }
            AgyError::NotGeminiModel { .. } => {
                Self::new(FailureKind::RequestedModelUnavailable, message).with_detail("available_models", [""; 0])
            }
            AgyError::EffortRejected { .. } => {
                Self::new(FailureKind::InvalidEffort, message!(message, " Change ", Hint::argument("effort"), "."))
            }
            AgyError::ReadOnlyUnenforceable => Self::new(FailureKind::ReadOnlyUnavailable, message),
            AgyError::WritePrompt(_) => Self::internal(message),
            AgyError::PermissionDenied { .. } => Self::new(FailureKind::AgentFailed, message),
        }
    }
}
