//! The errors of state files. Each names its path, and reaches callers as an [`io::Error`] of the matching kind.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum StateFileError {
    /// For the operations that `fs_err` does not wrap.
    #[error("failed to {operation} `{path}`: {source}")]
    Io { operation: &'static str, path: PathBuf, source: io::Error },
    #[error("{path} is damaged ({source})")]
    Damaged { path: PathBuf, source: serde_json::Error },
    #[error("{path} has format version {version}, which needs a newer acp-bridge")]
    UnsupportedVersion { path: PathBuf, version: u32 },
}

impl From<StateFileError> for io::Error {
    fn from(error: StateFileError) -> Self {
        let kind = match &error {
            StateFileError::Io { source, .. } => source.kind(),
            StateFileError::Damaged { .. } | StateFileError::UnsupportedVersion { .. } => io::ErrorKind::InvalidData,
        };
        Self::new(kind, error)
    }
}

/// Returns `source` with `operation`, a verb phrase, and `path` added to its message.
pub fn add_path_context(source: io::Error, operation: &'static str, path: &Path) -> io::Error {
    StateFileError::Io { operation, path: path.to_owned(), source }.into()
}
