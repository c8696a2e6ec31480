//! Builds and applies the plan of `acp-bridge init`, and edits the hosts' hooks for `acp-bridge gate`.
//!
//! Building a plan modifies nothing, so it can be shown for confirmation. Once the binary is installed, the remaining
//! actions are independent: the failure of one does not prevent the others.

mod adapters;
mod agent_install;
mod catalogue;
mod error;
pub mod hooks;
mod host_settings;
mod hosts;
mod installed_binary;
mod node;
pub mod sandbox;
mod shell;
mod variables;

use std::env;
use std::time::Duration;

pub use self::agent_install::InstallableAgent;
use self::error::Result;
pub use self::error::SetupError;
pub use self::installed_binary::InstalledBinary;
use crate::base::failure::Failure;
use crate::base::text::truncate_middle;
use crate::config::Settings;
use crate::process::{Command, ProcessOutput, ResolvedProgram};
use crate::project::Project;

/// The timeout for a program that only prints its version or edits a file.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(1);
/// The timeout for `npm install`. An agent is several hundred megabytes, and an adapter bundles one.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(30);
/// The limit for a failed command's output in an error message.
const MAX_COMMAND_OUTPUT_LENGTH: usize = 1_500;

pub struct SetupPlan {
    pub bridge: SetupCheck,
    pub agents: Vec<SetupCheck>,
    pub hosts: Vec<SetupCheck>,
}

impl SetupPlan {
    pub async fn build(binary: &InstalledBinary, settings: &Settings, project: &Project) -> Self {
        let agents = adapters::check_agents(settings, project).await;
        let hosts = hosts::check_hosts(&binary.path, settings, project);
        Self { bridge: binary.to_setup_check(), agents, hosts }
    }

    pub fn iter_checks(&self) -> impl Iterator<Item = &SetupCheck> {
        [&self.bridge].into_iter().chain(&self.agents).chain(&self.hosts)
    }

    pub fn has_agent(&self) -> bool {
        self.agents.iter().any(|agent| !matches!(agent.state, SetupState::Absent(_)))
    }

    /// Returns each pending action with the label of its check, in the order to apply them.
    pub fn iter_actions(&self) -> impl Iterator<Item = (&str, &SetupAction)> {
        self.iter_checks().filter_map(|check| match &check.state {
            SetupState::NeedsAction(action) => Some((check.label.as_str(), action)),
            _ => None,
        })
    }
}

/// The state of the bridge's binary, of one agent or of one host.
pub struct SetupCheck {
    pub label: String,
    pub state: SetupState,
    pub notes: Vec<String>,
}

/// Each string is the detail to display.
pub enum SetupState {
    Ready(String),
    /// The program is not installed, which is not an error.
    Absent(String),
    NeedsAction(SetupAction),
    /// Only the user can resolve the problem.
    Blocked(Failure),
}

pub enum SetupAction {
    InstallBinary(InstalledBinary),
    InstallAdapter(adapters::AdapterInstall),
    RegisterHost(hosts::HostRegistration),
}

impl SetupAction {
    /// Returns one line for each step that [`Self::apply`] will perform.
    pub fn describe_steps(&self) -> Vec<String> {
        match self {
            Self::InstallBinary(binary) => binary.describe_steps(),
            Self::InstallAdapter(install) => install.describe_steps(),
            Self::RegisterHost(registration) => registration.describe_steps(),
        }
    }

    /// Returns the progress text that precedes the check's label while [`Self::apply`] runs.
    pub fn get_progress_label(&self) -> &'static str {
        match self {
            Self::InstallBinary(_) => "Installing",
            Self::InstallAdapter(_) => "Installing the adapter for",
            Self::RegisterHost(_) => "Registering with",
        }
    }

    pub async fn apply(&self, project: &Project) -> Result<()> {
        match self {
            Self::InstallBinary(binary) => binary.install(),
            Self::InstallAdapter(install) => install.apply(project).await,
            Self::RegisterHost(registration) => registration.apply().await,
        }
    }
}

/// Runs `command`, and fails unless it exits with 0. `command_line` names it in the error, as the user would type it.
async fn run_checked(command: Command, command_line: &str, timeout: Duration) -> Result<ProcessOutput> {
    let output = command.output(timeout).await?;
    if output.exit.is_success() {
        return Ok(output);
    }

    let combined_output = format!("{}\n{}", output.stdout_text(), output.stderr_tail);
    Err(SetupError::CommandFailed {
        command_line: command_line.to_owned(),
        exit: output.exit,
        output: truncate_middle(combined_output.trim(), MAX_COMMAND_OUTPUT_LENGTH).to_string(),
    })
}

/// Runs `program --version` outside the project. `program_name` names it in the error.
async fn run_version_command(program: &ResolvedProgram, program_name: &str) -> Result<ProcessOutput> {
    let command = Command::new(program, &env::temp_dir()).arg("--version");
    run_checked(command, &format!("{program_name} --version"), COMMAND_TIMEOUT).await
}
