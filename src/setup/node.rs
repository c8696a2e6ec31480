//! Locates the Node runtime that installs and runs the adapters.

use std::env;
use std::path::PathBuf;

use super::error::{Result, SetupError};
use super::{COMMAND_TIMEOUT, run_checked};
use crate::base::version::parse_version_numbers;
use crate::process::{Command, ResolvedProgram, find_program};
use crate::project::Project;

#[derive(Clone, Debug)]
pub struct NodeRuntime {
    pub version: String,
    /// The real executable, not a version manager's shim.
    pub path: PathBuf,
    pub npm: ResolvedProgram,
}

impl NodeRuntime {
    /// Locates Node and checks that it is at least `min_version`. `dependent` names what needs it, for the error.
    ///
    /// Under an older Node, npm would silently install an old release of a package, or one that cannot start.
    pub async fn require_version(min_version: &str, dependent: &str, project: &Project) -> Result<Self> {
        match Self::locate(project).await {
            Ok(node) if parse_version_numbers(&node.version) >= parse_version_numbers(min_version) => Ok(node),
            Ok(Self { path, version, .. }) => Err(SetupError::NodeTooOld {
                dependent: dependent.to_owned(),
                min_version: min_version.to_owned(),
                path,
                version,
            }),
            Err(error) => Err(SetupError::NodeUnavailable {
                dependent: dependent.to_owned(),
                min_version: min_version.to_owned(),
                source: Box::new(error),
            }),
        }
    }

    async fn locate(project: &Project) -> Result<Self> {
        let node = find_program("node", &project.root)?;
        let npm = find_program("npm", &project.root)?;

        // In the project's directory, a version file such as `.nvmrc` would make a shim select the project's Node.
        let command = Command::new(&node, &env::temp_dir())
            .args(["--print", "JSON.stringify([process.versions.node, process.execPath])"]);
        let output = run_checked(command, "node", COMMAND_TIMEOUT).await?;

        let (version, path) = serde_json::from_slice(&output.stdout)
            .map_err(|source| SetupError::NodeVersionOutput { path: node.path.clone(), source })?;
        Ok(Self { version, path, npm })
    }

    /// Creates a `node` symlink in `bin_directory`, so that the programs there run under this Node even if a host's
    /// PATH resolves to an older one.
    #[cfg(unix)]
    pub fn link_into(&self, bin_directory: &std::path::Path) -> std::io::Result<()> {
        let link_path = bin_directory.join("node");
        crate::base::not_found::ignore_not_found(std::fs::remove_file(&link_path))?;
        std::os::unix::fs::symlink(&self.path, link_path)
    }
}
