//! [`Failure`], the error that results report. Each module's error type converts to it.

use std::{fmt, io};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::message::{Hint, Message, message};
use crate::base::redaction::redact_credentials;
use crate::base::state::StateDirectory;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    InvalidArgument,
    ConfigInvalid,
    ConsentRequired,
    UnknownAgent,
    UnknownSession,
    UnknownJob,
    SessionLimit,
    SessionLost,
    ExecutableNotFound,
    CliIncompatible,
    AuthenticationRequired,
    QuotaExhausted,
    RateLimited,
    Overloaded,
    ContextTooLong,
    AnswerCutOff,
    RequestedModelUnavailable,
    InvalidEffort,
    ReadOnlyUnavailable,
    RecursionRefused,
    Timeout,
    Cancelled,
    AgentFailed,
    OutputParseFailed,
    OutputTooLarge,
    ScopeConflict,
    ScopeViolation,
    NoChanges,
    VerificationFailed,
    Conflict,
    /// An error of the file system, of git or of the bridge, and not of an agent.
    Internal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    #[serde(rename = "error")]
    pub kind: FailureKind,
    /// The cause and the fix.
    pub message: Message,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Box<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr_tail: Option<String>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<Message>) -> Self {
        Self { kind, message: message.into(), details: None, exit_code: None, stderr_tail: None }
    }

    /// `problem` continues a sentence that begins with `argument_name`.
    pub fn invalid_argument(argument_name: &str, problem: impl Into<Message>) -> Self {
        Self::new(FailureKind::InvalidArgument, message!(Hint::argument(argument_name), " ", problem))
            .with_detail("field", argument_name)
    }

    pub fn internal(message: impl Into<Message>) -> Self {
        Self::new(FailureKind::Internal, message)
    }

    #[must_use]
    pub fn with_detail(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.details.get_or_insert_default()[key] = value.into();
        self
    }

    /// The code of the agent's JSON-RPC error response, if it sent one.
    pub fn agent_error_code(&self) -> Option<i64> {
        self.details.as_ref()?["code"].as_i64()
    }

    #[must_use]
    pub fn with_process_output(mut self, exit_code: Option<i32>, stderr_tail: String) -> Self {
        self.exit_code = exit_code;
        self.stderr_tail = Some(redact_credentials(&stderr_tail)).filter(|tail| !tail.trim().is_empty());
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// Returns a function that converts an I/O error to a [`Failure`]. `operation` is a verb phrase, such as "read the
/// checkpoint".
pub fn map_io_failure<'a>(
    operation: &'a str,
    state_directory: &StateDirectory,
) -> impl Fn(io::Error) -> Failure + use<'a> {
    let state_directory = state_directory.clone();
    move |error| {
        let fix = match state_directory.get_state_directory() {
            Ok(path) => format!("Check the free space and the permissions of the project and of {}.", path.display()),
            Err(_) => "Set HOME, so that the bridge has a state directory.".to_owned(),
        };
        Failure::internal(format!("Failed to {operation}: {error}. {fix}"))
    }
}
