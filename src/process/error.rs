//! The errors of finding and running a program.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::base::failure::{Failure, FailureKind};

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("{name:?} is a relative path, which would run a file from the project. Configure an absolute path.")]
    RelativePath { name: PathBuf },

    #[error("`{}` was not found on PATH or in the usual install directories.", name.display())]
    NotFound { name: PathBuf },

    #[error("{} could not be started in {}: {source}.", program.display(), cwd.display())]
    Spawn { program: PathBuf, cwd: PathBuf, source: io::Error },

    #[error("Failed to read the output of {}: {source}.", program.display())]
    ReadOutput { program: PathBuf, source: io::Error },

    #[error("{} did not finish in {} ms.", program.display(), timeout.as_millis())]
    Timeout { program: PathBuf, timeout: Duration, stderr_tail: String },

    #[error(
        "This bridge was started by an agent that another acp-bridge runs, so it starts no agents. Do the work \
         yourself and answer your caller."
    )]
    Nested,
}

impl From<ProcessError> for Failure {
    fn from(error: ProcessError) -> Self {
        let message = error.to_string();
        match error {
            ProcessError::RelativePath { .. } | ProcessError::NotFound { .. } => {
                Self::new(FailureKind::ExecutableNotFound, message)
            }
            ProcessError::Spawn { .. } | ProcessError::ReadOutput { .. } => Self::internal(message),
            ProcessError::Timeout { stderr_tail, .. } => {
                Self::new(FailureKind::Timeout, message).with_process_output(None, stderr_tail)
            }
            ProcessError::Nested => Self::new(FailureKind::RecursionRefused, message),
        }
    }
}
