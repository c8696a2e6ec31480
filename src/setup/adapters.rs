//! Checks which agents are installed, and installs their missing ACP adapters into the bridge's data directory.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::catalogue::{AdapterPackage, SETUP_CATALOGUE};
use super::error::{Result, SetupError};
use super::node::NodeRuntime;
use super::{DOWNLOAD_TIMEOUT, SetupAction, SetupCheck, SetupState, run_checked, run_version_command};
use crate::base::state::{FileLock, get_adapters_directory};
use crate::base::user_file::read_without_bom;
use crate::config::{AgentDefinition, Settings, get_env_var};
use crate::process::{Command, ResolvedProgram, find_program};
use crate::project::Project;

/// A pending `npm install` of one adapter.
pub struct AdapterInstall {
    adapter: &'static AdapterPackage,
    /// The npm prefix.
    directory: PathBuf,
    node: NodeRuntime,
}

impl AdapterInstall {
    pub fn describe_steps(&self) -> Vec<String> {
        let package_spec = self.format_package_spec();
        vec![format!("install {package_spec} into {}, for Node {}", self.directory.display(), self.node.version)]
    }

    pub async fn apply(&self, project: &Project) -> Result<()> {
        let directory = &self.directory;
        fs::create_dir_all(directory).map_err(|error| SetupError::from_write_error(directory, error))?;
        let _install_lock = FileLock::acquire(&directory.join("install.lock"))
            .await
            .map_err(|error| SetupError::from_write_error(directory, error))?;

        let package_spec = self.format_package_spec();
        let command = Command::new(&self.node.npm, directory)
            .args(["install", "--global=false", "--save", "--save-prod", "--save-exact", "--ignore-scripts"])
            // The agent's binary is an optional dependency, which the user's npm settings may omit.
            .args(["--include=optional", "--no-audit", "--no-fund", "--loglevel=error", "--prefix"])
            .arg(directory)
            .arg(&package_spec);
        run_checked(command, &format!("npm install {package_spec}"), DOWNLOAD_TIMEOUT).await?;

        #[cfg(unix)]
        self.node
            .link_into(&directory.join("node_modules/.bin"))
            .map_err(|error| SetupError::from_write_error(directory, error))?;

        let program = find_program(&self.adapter.program, &project.root)?;
        check_adapter_starts(self.adapter, &program).await
    }

    fn format_package_spec(&self) -> String {
        format!("{}@{}", self.adapter.package, self.adapter.version)
    }
}

/// Returns a check for each agent in `settings`, except optional agents that are not installed.
pub async fn check_agents(settings: &Settings, project: &Project) -> Vec<SetupCheck> {
    let mut checks = Vec::new();
    for agent in &settings.agents {
        let program = find_program(&agent.command, &project.root).ok();
        let mut notes = Vec::new();

        let state = match (find_adapter(agent), program) {
            (Some(adapter), Some(program)) if !is_installed_by_init(&program.path) => {
                check_user_adapter(adapter, &program, &mut notes).await
            }
            (Some(adapter), program) => check_managed_adapter(adapter, agent, program, project).await,
            (None, Some(program)) => build_ready_state(&program),
            (None, None) if agent.optional => continue,
            (None, None) => build_absent_state(agent),
        };
        checks.push(SetupCheck { label: agent.label.clone(), state, notes });
    }
    checks
}

/// Returns whether `init` installed `program`, as an adapter or as a dependency of one.
pub fn is_installed_by_init(program: &Path) -> bool {
    get_adapters_directory().is_ok_and(|directory| program.starts_with(directory))
}

/// Returns `None` if `agent` needs no adapter, which includes an agent whose `command` the user has overridden.
fn find_adapter(agent: &AgentDefinition) -> Option<&'static AdapterPackage> {
    SETUP_CATALOGUE.adapters.iter().find(|adapter| adapter.agent == agent.id && adapter.program == agent.command)
}

/// Checks an adapter that the user installed. `init` never replaces it, so an untested version only adds to `notes`.
async fn check_user_adapter(
    adapter: &AdapterPackage,
    program: &ResolvedProgram,
    notes: &mut Vec<String>,
) -> SetupState {
    if let Some(note) = format_untested_version_note(adapter, &program.path) {
        // The start check is skipped, because an untested version may not support `--version`.
        notes.push(note);
        return build_ready_state(program);
    }

    match check_adapter_starts(adapter, program).await {
        Ok(()) => build_ready_state(program),
        Err(error) => SetupState::Blocked(error.into()),
    }
}

/// Checks an adapter that `init` installed as `program`, or that is not installed if `program` is `None`.
async fn check_managed_adapter(
    adapter: &'static AdapterPackage,
    agent: &AgentDefinition,
    program: Option<ResolvedProgram>,
    project: &Project,
) -> SetupState {
    let directory = match get_adapters_directory() {
        Ok(directory) => directory,
        Err(error) => return SetupState::Blocked(SetupError::NoDataDirectory(error).into()),
    };

    match program {
        Some(program) if is_install_usable(adapter, &program, &directory).await => return build_ready_state(&program),
        None if !can_sign_in(adapter, project) => return build_absent_state(agent),
        _ => {}
    }

    let dependent = format!("The adapter for {}", agent.label);
    match NodeRuntime::require_version(&adapter.min_node_version, &dependent, project).await {
        Ok(node) => SetupState::NeedsAction(SetupAction::InstallAdapter(AdapterInstall { adapter, directory, node })),
        Err(error) => SetupState::Blocked(error.into()),
    }
}

/// Returns whether the npm prefix `directory` has a complete, working install of the pinned version of `adapter`.
async fn is_install_usable(adapter: &AdapterPackage, program: &ResolvedProgram, directory: &Path) -> bool {
    // npm updates the manifest last, so an interrupted install is not listed in it.
    let is_in_manifest = read_package_manifest(directory)
        .is_some_and(|manifest| manifest["dependencies"][&adapter.package] == *adapter.version);

    is_in_manifest && has_node_link(&program.path) && check_adapter_starts(adapter, program).await.is_ok()
}

/// Returns whether the user has an API key for the adapter's agent, or the agent's CLI to sign in with.
fn can_sign_in(adapter: &AdapterPackage, project: &Project) -> bool {
    if adapter.api_key_variables.iter().any(|name| get_env_var(name).is_some()) {
        return true;
    }
    SETUP_CATALOGUE
        .find_agent_program(&adapter.agent)
        .is_some_and(|agent_program| find_program(&agent_program.name, &project.root).is_ok())
}

fn build_absent_state(agent: &AgentDefinition) -> SetupState {
    SetupState::Absent(match SETUP_CATALOGUE.find_agent_program(&agent.id) {
        Some(_) => format!("not installed. `acp-bridge init --install {}` installs it.", agent.id),
        None => format!("not installed. {}", agent.install),
    })
}

fn build_ready_state(program: &ResolvedProgram) -> SetupState {
    SetupState::Ready(program.path.display().to_string())
}

async fn check_adapter_starts(adapter: &AdapterPackage, program: &ResolvedProgram) -> Result<()> {
    let Err(error) = run_version_command(program, &adapter.program).await else { return Ok(()) };
    Err(SetupError::AdapterStart { min_node_version: adapter.min_node_version.clone(), source: Box::new(error) })
}

/// Checks the symlink that [`NodeRuntime::link_into`] creates. It dangles after the user removes that Node version.
fn has_node_link(program: &Path) -> bool {
    cfg!(windows) || program.with_file_name("node").exists()
}

/// Returns `None` if `directory` has no valid `package.json`. Callers then reinstall the adapter or omit a note, so the
/// cause does not matter.
fn read_package_manifest(directory: &Path) -> Option<Value> {
    let text = read_without_bom(&directory.join("package.json")).ok()?;
    serde_json::from_str(&text).ok()
}

/// Returns a note if the npm package that contains `program` differs from `adapter` in name or version.
fn format_untested_version_note(adapter: &AdapterPackage, program: &Path) -> Option<String> {
    let manifest = dunce::canonicalize(program).ok()?.ancestors().skip(1).find_map(read_package_manifest)?;
    let name = manifest["name"].as_str()?;
    let version = manifest["version"].as_str()?;
    if name == adapter.package && version == adapter.version {
        return None;
    }

    Some(format!(
        "This is {name} {version}; the bridge is tested with {} {}. To use that version, uninstall yours and run \
         `acp-bridge init` again.",
        adapter.package, adapter.version
    ))
}
