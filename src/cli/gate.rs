//! `acp-bridge gate on`, `off` and `status`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use console::style;

use super::hook;
use super::output::{OutputFormat, PrintableReport};
use super::status_table::{RowStatus, StatusTable};
use super::terminal::Terminal;
use super::text_buffer::TextBuffer;
use crate::base::failure::{Failure, FailureKind, Result};
use crate::base::state::StateDirectory;
use crate::base::text::{escape_control_chars, format_path_list};
use crate::bridge::ProjectContext;
use crate::project::Project;
use crate::review::gate::{GateActivation, find_repository};
use crate::setup::InstalledBinary;
use crate::setup::hooks::{HookFile, HookStatus, REVIEW_HOOK_TIMEOUT_SECONDS};

pub const ENABLE_GATE_HINT: &str = "`acp-bridge gate on` has other agents review every turn in a repository.";

#[derive(clap::Subcommand)]
pub enum GateCommand {
    /// Add the hooks to each installed host, and enable the gate in this repository
    On {
        /// Enable the gate in every repository
        #[arg(long)]
        everywhere: bool,
    },
    /// Disable the gate in this repository, and remove the hooks if no repository uses them
    Off {
        /// Disable the gate in every repository
        #[arg(long)]
        everywhere: bool,
    },
    /// Show where the gate is enabled, and whether each host will run its hooks
    Status,
    /// Handle one hook event from stdin; the hosts run this command
    Hook(hook::HookArgs),
}

#[derive(Debug, thiserror::Error)]
enum GateCommandError {
    #[error("{} is not in a project's git repository. Run this command in one, or add --everywhere.", directory.display())]
    NotInRepository { directory: PathBuf },
    #[error("The gate needs Claude Code, Codex or Gemini CLI, and none is installed. Run `acp-bridge init`.")]
    NoHostInstalled,
}

impl From<GateCommandError> for Failure {
    fn from(error: GateCommandError) -> Self {
        Self::new(FailureKind::ConfigInvalid, error.to_string())
    }
}

/// The repositories that `gate on` or `gate off` applies to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GateScope {
    CurrentRepository,
    Everywhere,
}

impl GateScope {
    fn from_flag(everywhere: bool) -> Self {
        if everywhere { Self::Everywhere } else { Self::CurrentRepository }
    }
}

/// The state of the gate's hooks in one host.
pub struct HostGateStatus {
    pub label: &'static str,
    pub detail: String,
    pub is_problem: bool,
    /// What the user must do before the host runs the hooks.
    pub note: Option<&'static str>,
}

impl HostGateStatus {
    /// Checks a file that should contain the hooks. If it does, `detail` is `detail_prefix` and the file's path.
    fn check_hook_file(hook_file: &HookFile, detail_prefix: &str) -> Self {
        if let HookStatus::Broken(problem) = hook_file.check_status() {
            return Self::from_problem(hook_file, problem);
        }
        Self { note: hook_file.find_unmet_condition(), ..Self::from_success(hook_file, detail_prefix) }
    }

    fn from_success(hook_file: &HookFile, detail_prefix: &str) -> Self {
        let detail = format!("{detail_prefix} {}", hook_file.path.display());
        Self { label: hook_file.label(), detail, is_problem: false, note: None }
    }

    fn from_problem(hook_file: &HookFile, problem: impl ToString) -> Self {
        Self { label: hook_file.label(), detail: problem.to_string(), is_problem: true, note: None }
    }
}

pub async fn run_gate(command: GateCommand, state_directory: &StateDirectory, terminal: &mut Terminal) -> ExitCode {
    let mut buffer = TextBuffer::default();
    let outcome = match command {
        GateCommand::Hook(args) => return hook::run_hook(args, state_directory, terminal).await,
        GateCommand::On { everywhere } => {
            enable_gate(GateScope::from_flag(everywhere), &mut buffer, state_directory).await
        }
        GateCommand::Off { everywhere } => {
            disable_gate(GateScope::from_flag(everywhere), &mut buffer, state_directory).await
        }
        GateCommand::Status => show_gate_status(&mut buffer, state_directory),
    };
    terminal.write(buffer.into_string());

    match outcome {
        Ok(hosts) if hosts.iter().any(|host| host.is_problem) => ExitCode::FAILURE,
        Ok(_) => ExitCode::SUCCESS,
        Err(failure) => PrintableReport::from_failure(failure, state_directory).print(OutputFormat::Text, terminal),
    }
}

async fn enable_gate(
    scope: GateScope,
    buffer: &mut TextBuffer,
    state_directory: &StateDirectory,
) -> Result<Vec<HostGateStatus>> {
    let ProjectContext { project, .. } = ProjectContext::from_working_directory(state_directory)?;
    let repository = match scope {
        GateScope::Everywhere => None,
        GateScope::CurrentRepository => Some(
            find_repository(&project.root)
                .ok_or_else(|| GateCommandError::NotInRepository { directory: project.root.clone() })?,
        ),
    };
    let hook_files: Vec<_> = HookFile::list_all().filter(|hook_file| hook_file.is_host_installed(&project)).collect();
    if hook_files.is_empty() {
        return Err(GateCommandError::NoHostInstalled.into());
    }

    let binary = InstalledBinary::locate(&project).await?;
    binary.install()?;

    let hosts = GateActivation::update(state_directory, |activation| {
        match repository {
            Some(repository) => {
                activation.repositories.insert(repository.common_dir, repository.work_tree_root);
            }
            None => activation.is_enabled_everywhere = true,
        }
        add_hooks_to_hosts(&hook_files, &binary.path, activation)
    })
    .await?;

    render_gate_status(buffer, &project, &hosts)?;
    render_gate_cost(buffer);
    buffer.write_line("\nRestart any host that is running. `acp-bridge gate off` undoes this.");
    Ok(hosts)
}

fn add_hooks_to_hosts(
    hook_files: &[HookFile],
    binary_path: &Path,
    activation: &mut GateActivation,
) -> Vec<HostGateStatus> {
    let mut hosts = Vec::new();
    for hook_file in hook_files {
        let empty_pointers = activation.originally_empty_pointers.entry(hook_file.path.clone()).or_default();
        hosts.push(match hook_file.add_hooks(binary_path, empty_pointers) {
            Ok(true) => HostGateStatus::check_hook_file(hook_file, "added the hooks to"),
            Ok(false) => HostGateStatus::check_hook_file(hook_file, "the hooks were already in"),
            Err(error) => HostGateStatus::from_problem(hook_file, error),
        });
    }
    hosts
}

async fn disable_gate(
    scope: GateScope,
    buffer: &mut TextBuffer,
    state_directory: &StateDirectory,
) -> Result<Vec<HostGateStatus>> {
    let ProjectContext { project, .. } = ProjectContext::from_working_directory(state_directory)?;
    let current_git_directory = find_repository(&project.root).map(|repository| repository.common_dir);

    let hosts = GateActivation::update(state_directory, |activation| {
        activation.is_enabled_everywhere = false;
        match scope {
            GateScope::Everywhere => activation.repositories.clear(),
            GateScope::CurrentRepository => activation.repositories.retain(|git_directory, _| {
                // The entries of deleted repositories are pruned. One that is merely inaccessible is kept.
                let is_deleted = matches!(git_directory.try_exists(), Ok(false));
                !is_deleted && Some(git_directory) != current_git_directory.as_ref()
            }),
        }
        if activation.is_enabled_anywhere() { Vec::new() } else { remove_hooks_from_hosts(activation) }
    })
    .await?;

    render_gate_status(buffer, &project, &hosts)?;
    if GateActivation::load(&project.state_directory)?.is_enabled_anywhere() {
        buffer.write_line(
            "The hooks stay installed for the other repositories. `acp-bridge gate off --everywhere` removes them.",
        );
    }
    Ok(hosts)
}

/// Returns a status for each host that had the hooks, or whose file could not be edited.
fn remove_hooks_from_hosts(activation: &mut GateActivation) -> Vec<HostGateStatus> {
    let mut hosts = Vec::new();
    for hook_file in HookFile::list_all() {
        let empty_pointers = activation.originally_empty_pointers.entry(hook_file.path.clone()).or_default();
        match hook_file.remove_hooks(empty_pointers) {
            Ok(true) => hosts.push(HostGateStatus::from_success(&hook_file, "removed the hooks from")),
            Ok(false) => {}
            Err(error) => hosts.push(HostGateStatus::from_problem(&hook_file, error)),
        }
    }
    hosts
}

fn show_gate_status(buffer: &mut TextBuffer, state_directory: &StateDirectory) -> Result<Vec<HostGateStatus>> {
    let ProjectContext { project, .. } = ProjectContext::from_working_directory(state_directory)?;
    let hosts = list_host_statuses(&project)?;

    render_gate_status(buffer, &project, &hosts)?;
    if !GateActivation::load(&project.state_directory)?.is_enabled_anywhere() {
        buffer.write_line(ENABLE_GATE_HINT);
    }
    Ok(hosts)
}

/// Describes where the gate is enabled, such as `on in every repository`.
pub fn describe_gate_scope(project: &Project) -> Result<String> {
    let activation = GateActivation::load(&project.state_directory)?;
    if activation.is_enabled_everywhere {
        return Ok("on in every repository".into());
    }
    if let Some(repository) = find_repository(&project.root)
        && activation.is_enabled_in(&repository)
    {
        return Ok(format!("on in {}", repository.work_tree_root.display()));
    }
    if activation.repositories.is_empty() {
        return Ok("off".into());
    }

    let work_tree_roots: Vec<_> = activation.repositories.values().map(|root| root.display().to_string()).collect();
    Ok(format!("off here, and on in {}", format_path_list(&work_tree_roots)))
}

/// Returns a status for each host that has the hooks, or that is installed while the gate is enabled.
pub fn list_host_statuses(project: &Project) -> Result<Vec<HostGateStatus>> {
    let is_enabled = GateActivation::load(&project.state_directory)?.is_enabled_anywhere();

    let mut hosts = Vec::new();
    for hook_file in HookFile::list_all() {
        match hook_file.check_status() {
            HookStatus::Registered => hosts.push(HostGateStatus::check_hook_file(&hook_file, "the hooks are in")),
            _ if !is_enabled || !hook_file.is_host_installed(project) => {}
            HookStatus::Broken(problem) => hosts.push(HostGateStatus::from_problem(&hook_file, problem)),
            HookStatus::Missing => {
                let problem = "It does not have the hooks. Run `acp-bridge gate on` again.";
                hosts.push(HostGateStatus::from_problem(&hook_file, problem));
            }
        }
    }
    Ok(hosts)
}

fn render_gate_status(buffer: &mut TextBuffer, project: &Project, hosts: &[HostGateStatus]) -> Result<()> {
    let summary = format!("The gate is {}.", describe_gate_scope(project)?);
    buffer.write_line(style(escape_control_chars(&summary)).bold());

    let mut table = StatusTable::default();
    for host in hosts {
        table.add_row(host.label, if host.is_problem { RowStatus::Problem } else { RowStatus::Ok }, &host.detail);
        if let Some(note) = host.note {
            table.add_continuation(RowStatus::Note, note);
        }
    }
    table.render(buffer);
    Ok(())
}

fn render_gate_cost(buffer: &mut TextBuffer) {
    let timeout_minutes = REVIEW_HOOK_TIMEOUT_SECONDS / 60;
    let cost = format!(
        "Each turn that changes files, and each plan in Claude Code, is now reviewed by your other agents, on their \
         quota. You wait for that, {timeout_minutes} minutes at most. A serious finding sends the host back, twice at \
         most, and its fix is reviewed too. A turn that changes nothing costs nothing."
    );
    buffer.write_section("What it costs", &cost);
}
