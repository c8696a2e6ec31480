//! Errors of git commands, and the reasons why git is unavailable for a directory.

use std::fs;
use std::path::{Path, PathBuf};

use super::layout::{GitLayout, is_jj_workspace};
use crate::base::failure::Failure;
use crate::base::text::to_single_line;

const MAX_STDERR_CHARS: usize = 400;

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error(
        "git {exit_description}: {} Check that `git status` succeeds in the project, then try again.",
        to_single_line(.stderr, MAX_STDERR_CHARS)
    )]
    CommandFailed { exit_description: String, exit_code: Option<i32>, stderr: String },
    #[error("The output of git exceeded {} MiB. Add large generated directories to `.gitignore`.", .max_bytes >> 20)]
    OutputTooLarge { max_bytes: usize },
}

impl From<GitError> for Failure {
    fn from(error: GitError) -> Self {
        let failure = Self::internal(error.to_string());
        match error {
            GitError::CommandFailed { exit_code, stderr, .. } => failure.with_process_output(exit_code, stderr),
            GitError::OutputTooLarge { .. } => failure,
        }
    }
}

/// Why no git command can run in a directory. It is the cause in other errors, which choose the failure's kind.
#[derive(Debug, thiserror::Error)]
pub enum GitUnavailable {
    #[error("git was not found on PATH. {}", self.suggest_fix())]
    NotInstalled,
    #[error("{} is not in a git repository. {}", .directory.display(), self.suggest_fix())]
    NoRepository { directory: PathBuf, fix: &'static str },
}

impl GitUnavailable {
    /// Finds the cause, given that no [`GitRunner`](super::GitRunner) could be created for `directory`.
    pub fn diagnose(directory: &Path) -> Self {
        if GitLayout::discover(directory).is_some() {
            return Self::NotInstalled;
        }

        let fix = if directory.ancestors().any(is_jj_workspace) {
            "It is a jj workspace with no `.git`: use the main workspace, after `jj git colocation enable`."
        } else if directory.join(".git").symlink_metadata().is_ok() {
            "Its `.git` does not lead to a readable git directory: check its permissions, run `git worktree repair` if \
             the repository was moved, or run `git init` there."
        } else if has_child_repository(directory) {
            "It contains git repositories: use one of them as the working directory (cwd)."
        } else {
            "Run `git init` there."
        };
        Self::NoRepository { directory: directory.to_owned(), fix }
    }

    pub fn suggest_fix(&self) -> &'static str {
        match self {
            Self::NotInstalled => "Install git.",
            Self::NoRepository { fix, .. } => fix,
        }
    }
}

/// Read errors are ignored, because the result only selects the wording of a fix.
fn has_child_repository(directory: &Path) -> bool {
    let Ok(entries) = fs::read_dir(directory) else { return false };
    entries.flatten().any(|entry| entry.path().join(".git").exists())
}
