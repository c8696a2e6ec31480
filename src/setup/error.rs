//! The errors of `init` and of the gate's hook files.

use std::io;
use std::path::{Path, PathBuf};

use super::host_settings::HostSettingsError;
use crate::base::failure::{Failure, FailureKind};
use crate::process::ProcessExit;

pub type Result<T, E = SetupError> = std::result::Result<T, E>;

const NODE_FIX: &str = "Put a newer Node first on PATH and run `acp-bridge init` again.";
const HOOK_FIX: &str = "Run `acp-bridge gate on` again.";

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// A program was not found, could not start or timed out.
    #[error(transparent)]
    Process(#[from] Failure),
    #[error("`{command_line}` {exit}:\n{output}")]
    CommandFailed { command_line: String, exit: ProcessExit, output: String },
    #[error("{} cannot be written: {source}.", path.display())]
    Write { path: PathBuf, source: io::Error },

    #[error("Failed to determine the bridge's data directory: {0}. Set HOME.")]
    NoDataDirectory(#[source] io::Error),
    #[error("Failed to read the running acp-bridge executable: {0}.")]
    CurrentExecutable(#[source] io::Error),
    #[error(
        "Version {installed_version} is installed, and this is the older {}. Run `npx acp-pair-bridge@latest init`, or \
         delete {} to downgrade.",
        env!("CARGO_PKG_VERSION"),
        path.display()
    )]
    Downgrade { installed_version: String, path: PathBuf },

    #[error("`--install` must be one of {}, not {agent_id:?}.", valid_ids.join(", "))]
    AgentNotInstallable { agent_id: String, valid_ids: Vec<String> },
    #[error("{source}\nThe usual cause is an old Node version. The adapter needs {min_node_version} or newer.")]
    AdapterStart { min_node_version: String, source: Box<Self> },
    #[error("{dependent} needs Node {min_version} or newer, but {} is version {version}. {NODE_FIX}", path.display())]
    NodeTooOld { dependent: String, min_version: String, path: PathBuf, version: String },
    #[error("{dependent} needs Node {min_version} or newer, but {source} {NODE_FIX}")]
    NodeUnavailable { dependent: String, min_version: String, source: Box<Self> },
    #[error("the version that {} printed cannot be parsed: {source}.", path.display())]
    NodeVersionOutput { path: PathBuf, source: serde_json::Error },

    #[error("{} cannot be used: {source}. Correct it and try again.", path.display())]
    InvalidSettings { path: PathBuf, source: HostSettingsError },
    #[error("`{entry_key}` in {} has no command. Remove it and run `acp-bridge init` again.", path.display())]
    EntryWithoutCommand { entry_key: String, path: PathBuf },
    #[error(
        "{host_label} cannot use the path {} literally, because it is not UTF-8 or contains variable syntax. Move \
         acp-bridge to a directory without special characters in its path, and try again.",
        path.display()
    )]
    PathNotLiteral { host_label: String, path: PathBuf },
    #[error(
        "The path {path} needs shell quoting, which a hook on Windows cannot use. Move acp-bridge to a directory \
         without special characters in its path, and try again."
    )]
    PathNeedsQuoting { path: String },

    #[error("{} has only some of the hooks. {HOOK_FIX}", path.display())]
    HooksIncomplete { path: PathBuf },
    #[error("The hooks in {} start {program}, which does not exist. {HOOK_FIX}", path.display())]
    HookProgramMissing { path: PathBuf, program: String },
    #[error("`{key}` in {} disables all hooks. Remove it.", path.display())]
    HooksDisabled { path: PathBuf, key: String },
}

impl SetupError {
    pub(super) fn from_write_error(path: &Path, source: io::Error) -> Self {
        Self::Write { path: path.to_owned(), source }
    }

    pub(super) fn from_settings_error(path: &Path, source: impl Into<HostSettingsError>) -> Self {
        Self::InvalidSettings { path: path.to_owned(), source: source.into() }
    }

    fn get_failure_kind(&self) -> FailureKind {
        match self {
            Self::Process(failure) => failure.kind,
            Self::AdapterStart { source, .. } => source.get_failure_kind(),
            Self::CommandFailed { .. } => FailureKind::AgentFailed,
            Self::NoDataDirectory(_) | Self::CurrentExecutable(_) => FailureKind::Internal,
            Self::Downgrade { .. } => FailureKind::Conflict,
            Self::AgentNotInstallable { .. } => FailureKind::InvalidArgument,
            Self::NodeTooOld { .. } | Self::NodeUnavailable { .. } => FailureKind::ExecutableNotFound,
            Self::NodeVersionOutput { .. } => FailureKind::OutputParseFailed,
            Self::Write { .. }
            | Self::InvalidSettings { .. }
            | Self::EntryWithoutCommand { .. }
            | Self::PathNotLiteral { .. }
            | Self::PathNeedsQuoting { .. }
            | Self::HooksIncomplete { .. }
            | Self::HookProgramMissing { .. }
            | Self::HooksDisabled { .. } => FailureKind::ConfigInvalid,
        }
    }
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Process(failure) => failure,
            _ => Self::new(error.get_failure_kind(), error.to_string()),
        }
    }
}
