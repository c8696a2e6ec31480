//! The errors of arguments that name paths.

use std::path::PathBuf;

use super::patterns::{MAX_PATTERN_BYTES, MAX_PATTERNS};
use crate::base::failure::Failure;

/// Each message continues a sentence that begins with the name of the argument.
#[derive(Debug, thiserror::Error)]
pub enum PathArgumentError {
    #[error("names {path:?}, which leads outside the project. Give a path inside {root}.")]
    OutsideProject { path: String, root: PathBuf },
    #[error(
        "names {path:?}, which leads outside the project. Give a path inside {root}. The user can allow another \
         directory with `read_roots` in their settings."
    )]
    OutsideReadableRoots { path: String, root: PathBuf },
    #[error("has {pattern_count} paths, but takes at most {MAX_PATTERNS}. Name directories or globs instead.")]
    TooManyPatterns { pattern_count: usize },
    #[error(
        "has a path of {byte_count} bytes, but takes at most {MAX_PATTERN_BYTES}. Name a directory or a glob instead."
    )]
    PatternTooLong { byte_count: usize },
    #[error("has an empty path. Write \".\" for the whole project.")]
    EmptyPattern,
    #[error("has an invalid glob: {0}.")]
    InvalidGlob(#[from] globset::Error),
}

impl PathArgumentError {
    pub fn into_failure(self, argument_name: &str) -> Failure {
        Failure::invalid_argument(argument_name, self.to_string())
    }
}
