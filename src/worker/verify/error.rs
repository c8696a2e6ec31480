//! The errors of parsing a check's command line, and of preparing to run it.

use std::io;

use crate::base::failure::{Failure, FailureKind};

/// The text of each variant continues a sentence that begins with the argument's name, `verify_commands`.
#[derive(Debug, thiserror::Error)]
pub enum CheckSyntaxError {
    #[error(
        "has {command:?}, with an unquoted {operator:?}. Checks run with no shell: pass one entry for each command, or \
         put the commands in a script."
    )]
    ShellOperator { command: String, operator: char },
    #[error("has {command:?}, with a {source}.")]
    InvalidQuoting { command: String, source: shell_words::ParseError },
    #[error("has {command:?}, which names no program.")]
    NoProgram { command: String },
    #[error(
        "has {command:?}, which is a script that only a shell can start. Invoke the shell explicitly, as in \
         `cmd /c gradlew.bat test` or `powershell -File check.ps1`."
    )]
    NeedsShell { command: String },
}

impl From<CheckSyntaxError> for Failure {
    fn from(error: CheckSyntaxError) -> Self {
        Self::invalid_argument("verify_commands", error.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CheckSetupError {
    /// `kind` is that of the failed lookup, whose message has the copy's storage path and would mislead.
    #[error("`{program}` is not an executable file in the private copy.")]
    ProgramNotInCopy { program: String, kind: FailureKind },
    #[error(
        "Failed to create a temporary directory for the check: {0}. Check the free space and the permissions there."
    )]
    TemporaryDirectory(#[source] io::Error),
}

impl From<CheckSetupError> for Failure {
    fn from(error: CheckSetupError) -> Self {
        match error {
            CheckSetupError::ProgramNotInCopy { kind, .. } => Self::new(kind, error.to_string()),
            CheckSetupError::TemporaryDirectory(_) => Self::internal(error.to_string()),
        }
    }
}
