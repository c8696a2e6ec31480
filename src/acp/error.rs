//! The errors that the bridge detects in an ACP session. `base::agent_error` classifies those that an agent reports.

use std::time::Duration;

use super::offered_options::OptionCategory;
use crate::base::failure::{Failure, FailureKind};
use crate::base::message::{Hint, Message, message};
use crate::process::MAX_OUTPUT_BYTES;

/// A fault for which the agent is stopped. The message omits its subject, which is the agent's label.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AgentFault {
    #[error(
        "exceeded the output limit of {} MB and was stopped. Request a shorter answer.",
        MAX_OUTPUT_BYTES / (1024 * 1024)
    )]
    OutputTooLarge,

    #[error("sent a response that is not valid ACP: {reason}. Update it, or use another agent.")]
    MalformedResponse { reason: String, stdout_head: Option<String> },

    #[error("left its pinned mode {pinned_mode:?} for {actual_mode:?} and was stopped. Use another agent.")]
    ModeChanged { pinned_mode: String, actual_mode: String },

    #[error(
        "does not offer the required mode {mode:?}, only: {}. Update it, or use another agent.",
        available_modes.join(", ")
    )]
    ModeNotOffered { mode: String, available_modes: Vec<String> },

    #[error("could not be pinned to the mode {mode:?}. {cause}")]
    ModeRejected { mode: String, cause: Message },

    #[error("does not support `session/load`. Start a new session; it will have no history.")]
    LoadUnsupported,

    #[error("no longer has the conversation. Start a new one; it will have no history. The error was: {cause}")]
    ConversationLost { cause: Message },

    #[error(
        "was not ready after {} ms. Run `acp-bridge doctor`, or raise `operation_timeout_ms`.",
        timeout.as_millis()
    )]
    OperationTimeout { timeout: Duration },
}

impl AgentFault {
    pub fn missing_field(method: &str, field: &str) -> Self {
        Self::MalformedResponse { reason: format!("the result of `{method}` has no `{field}`"), stdout_head: None }
    }
}

impl From<AgentFault> for Failure {
    fn from(fault: AgentFault) -> Self {
        let kind = match fault {
            AgentFault::OutputTooLarge => FailureKind::OutputTooLarge,
            AgentFault::MalformedResponse { .. } => FailureKind::OutputParseFailed,
            AgentFault::ModeChanged { .. } | AgentFault::ModeNotOffered { .. } | AgentFault::ModeRejected { .. } => {
                FailureKind::ReadOnlyUnavailable
            }
            AgentFault::LoadUnsupported | AgentFault::ConversationLost { .. } => FailureKind::SessionLost,
            AgentFault::OperationTimeout { .. } => FailureKind::Timeout,
        };

        let failure = Self::new(kind, fault.to_string());
        match fault {
            AgentFault::MalformedResponse { stdout_head: Some(head), .. } => failure.with_detail("stdout_head", head),
            _ => failure,
        }
    }
}

/// An error that does not by itself require stopping the agent. `Display` gives the cause, and [`Failure`] adds the
/// fix.
#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("The connection to {agent_label} closed before it was initialized.")]
    ConnectionClosed { agent_label: String },

    #[error("{agent_label} does not offer the {category} {requested:?}.")]
    ValueNotOffered { agent_label: String, category: OptionCategory, requested: String, offered_values: Vec<String> },

    #[error("{agent_label} was asked for the {category} {requested:?} but selected {actual:?}.")]
    ValueNotApplied { agent_label: String, category: OptionCategory, requested: String, actual: String },

    #[error("{agent_label} did not finish in time.")]
    PromptTimeout { agent_label: String },

    #[error("{agent_label} stopped early with the stop reason `{stop_reason}`.")]
    StoppedEarly { agent_label: String, stop_reason: String },
}

impl From<SessionError> for Failure {
    fn from(error: SessionError) -> Self {
        let cause = error.to_string();
        match error {
            SessionError::ConnectionClosed { .. } => {
                Self::new(FailureKind::AgentFailed, cause + " Run `acp-bridge doctor`, or use another agent.")
            }
            SessionError::ValueNotOffered { category, offered_values, .. } => {
                let fix = if offered_values.is_empty() {
                    let argument = Hint::argument(&category.to_string());
                    message!(format!(" It has no {category} setting, so omit "), argument, " here and in the settings.")
                } else {
                    format!(" Use one of: {}.", offered_values.join(", ")).into()
                };
                let key = if category == OptionCategory::Effort { "supported_efforts" } else { "available_models" };
                Self::new(category.failure_kind(), message!(cause, fix)).with_detail(key, offered_values)
            }
            SessionError::ValueNotApplied { category, .. } => {
                Self::new(category.failure_kind(), format!("{cause} Request another {category}."))
            }
            SessionError::PromptTimeout { .. } => {
                let fix = " Split the request, or raise `prompt_timeout_ms` (for a worker, ";
                Self::new(FailureKind::Timeout, message!(cause, fix, Hint::argument("timeout_ms"), ")."))
            }
            SessionError::StoppedEarly { .. } => {
                Self::new(FailureKind::AgentFailed, message!(cause, " Split the goal, or ", Hint::ResumeJob, "."))
            }
        }
    }
}
