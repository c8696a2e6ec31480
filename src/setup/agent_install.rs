//! Installs an agent's CLI, which the user signs in with, from npm.

use std::env;
use std::path::{Path, PathBuf};

use super::adapters::is_installed_by_init;
use super::catalogue::{AgentProgram, SETUP_CATALOGUE};
use super::error::{Result, SetupError};
use super::node::NodeRuntime;
use super::{COMMAND_TIMEOUT, DOWNLOAD_TIMEOUT, run_checked, run_version_command, shell};
use crate::config::{AgentDefinition, Settings};
use crate::process::{Command, find_program};
use crate::project::Project;

/// An agent whose CLI is an npm package.
#[derive(Clone, Copy)]
pub struct InstallableAgent<'a> {
    pub agent: &'a AgentDefinition,
    program: &'static AgentProgram,
}

impl<'a> InstallableAgent<'a> {
    pub fn list_all(settings: &'a Settings) -> Vec<Self> {
        settings
            .agents
            .iter()
            .filter_map(|agent| Some(Self { agent, program: SETUP_CATALOGUE.find_agent_program(&agent.id)? }))
            .collect()
    }

    pub fn from_agent_id(agent_id: &str, settings: &'a Settings) -> Result<Self> {
        let agent_id = settings.resolve_agent_id(agent_id);
        let candidates = Self::list_all(settings);
        if let Some(candidate) = candidates.iter().find(|candidate| candidate.agent.id == agent_id) {
            return Ok(*candidate);
        }

        let valid_ids = candidates.iter().map(|candidate| candidate.agent.id.clone()).collect();
        Err(SetupError::AgentNotInstallable { agent_id, valid_ids })
    }

    pub fn format_package_spec(&self) -> String {
        format!("{}@{}", self.program.package, self.program.version)
    }

    /// Installs the CLI, unless the user already has it. Returns the user's next steps.
    pub async fn install(&self, project: &Project) -> Result<Vec<String>> {
        let program_path = match find_program(&self.program.name, &project.root) {
            Ok(program) if !is_installed_by_init(&program.path) => program.path,
            _ => self.install_with_npm(project).await?,
        };

        let mut next_steps = Vec::from_iter(shell::format_path_advice(&program_path));
        next_steps.push(format!("Sign in to {}: {}", self.agent.label, self.agent.sign_in));
        Ok(next_steps)
    }

    /// Returns the path of the installed program.
    async fn install_with_npm(&self, project: &Project) -> Result<PathBuf> {
        let node = NodeRuntime::require_version(&self.program.min_node_version, &self.agent.label, project).await?;
        let bin_directory = select_bin_directory(&node).await?;
        let prefix = bin_directory.parent().filter(|_| cfg!(unix)).unwrap_or(&bin_directory);

        let package_spec = self.format_package_spec();
        let command = Command::new(&node.npm, &env::temp_dir())
            .args(["install", "--global", "--include=optional", "--no-audit", "--no-fund"])
            .args(["--loglevel=error", "--prefix"])
            .arg(prefix)
            .arg(&package_spec);
        run_checked(command, &format!("npm install --global {package_spec}"), DOWNLOAD_TIMEOUT).await?;

        let program_path = bin_directory.join(&self.program.name);
        let program = find_program(&program_path.to_string_lossy(), &project.root)?;
        run_version_command(&program, &self.program.name).await?;
        Ok(program_path)
    }
}

/// Returns the executable directory of npm's global prefix, or `~/.local/bin` if that prefix is unsuitable: a system
/// Node's is writable only by root, and a version manager's may not be on PATH.
async fn select_bin_directory(node: &NodeRuntime) -> Result<PathBuf> {
    let command = Command::new(&node.npm, &env::temp_dir()).args(["prefix", "--global"]);
    let output = run_checked(command, "npm prefix", COMMAND_TIMEOUT).await?;
    let global_prefix = PathBuf::from(output.stdout_text().trim());

    let global_bin_directory = if cfg!(windows) { global_prefix.clone() } else { global_prefix.join("bin") };
    if can_create_files_in(&global_prefix.join("lib/node_modules")) && shell::is_on_path(&global_bin_directory) {
        return Ok(global_bin_directory);
    }
    Ok(shell::get_user_bin_directory())
}

/// Tests `directory`, or its nearest existing ancestor if it does not exist yet.
fn can_create_files_in(directory: &Path) -> bool {
    let existing_ancestor = directory.ancestors().find(|ancestor| ancestor.exists());
    existing_ancestor.is_some_and(|ancestor| tempfile::tempfile_in(ancestor).is_ok())
}
