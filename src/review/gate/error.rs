//! The errors of the gate's stored state.

use std::io;
use std::path::PathBuf;

use crate::base::failure::Failure;

#[derive(Debug, thiserror::Error)]
pub enum GateError {
    #[error("Failed to locate the gate's state directory: {source}.")]
    NoStateDirectory { source: io::Error },
    #[error(
        "Failed to load the record of where the gate is enabled: {source}. Delete {} and run `acp-bridge gate on`.",
        path.display()
    )]
    LoadActivation { path: PathBuf, source: io::Error },
    #[error("Failed to load the turn's record in {}: {source}.", directory.display())]
    LoadTurn { directory: PathBuf, source: io::Error },
    #[error("Failed to load the gate's log of dismissals: {source}. Delete {} to reset it.", path.display())]
    LoadDismissals { path: PathBuf, source: io::Error },
    #[error("Failed to write {}: {source}. Check the free space and the permissions there.", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("Failed to delete the previous turn's state: {source}. Delete {}.", directory.display())]
    DeleteTurn { directory: PathBuf, source: io::Error },
}

impl From<GateError> for Failure {
    fn from(error: GateError) -> Self {
        Self::internal(error.to_string())
    }
}
