//! `acp-bridge init`: prints the setup plan, asks for confirmation and applies it.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use console::style;

use super::gate::ENABLE_GATE_HINT;
use super::status_table::{RowStatus, StatusTable};
use super::terminal::{Terminal, write_stderr, write_warning};
use super::text_buffer::TextBuffer;
use crate::base::blocking::run_blocking;
use crate::base::failure::Failure;
use crate::base::state::get_user_settings_path;
use crate::base::text::escape_control_chars;
use crate::config::Settings;
use crate::project::Project;
use crate::review::gate::GateActivation;
use crate::setup::{InstallableAgent, InstalledBinary, SetupAction, SetupCheck, SetupError, SetupPlan, SetupState};
use crate::worker::roles::propose_roles;

#[derive(Debug, clap::Args)]
pub struct InitArgs {
    /// Apply the changes without asking for confirmation
    #[arg(short, long)]
    yes: bool,
    /// First install this agent with npm: claude-code, codex or gemini-cli
    #[arg(long, value_name = "AGENT")]
    install: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum InitError {
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error("{}", problems.join("\n"))]
    InvalidSettings { problems: Vec<String> },
    #[error("The agent was not installed, so nothing else was changed.")]
    AgentInstallFailed,
    #[error("The acp-bridge executable was not installed, so no host was registered.")]
    BinaryInstallFailed,
    #[error("These changes were not made.")]
    Declined,
    #[error("These changes were not made. Run this again with --yes to make them.")]
    Unconfirmed,
    #[error("No agent is installed. Install one as shown above.")]
    NoAgentInstalled,
    #[error("{unfinished_count} of these could not be set up; the rest is ready. The causes are listed above.")]
    Incomplete { unfinished_count: usize },
}

pub async fn run_init(args: InitArgs, project: &Project, terminal: &mut Terminal) -> ExitCode {
    let message = match run_setup(&args, project, terminal).await {
        Ok(()) => return ExitCode::SUCCESS,
        Err(InitError::Setup(error)) => Failure::from(error).message,
        Err(error) => error.to_string().into(),
    };

    write_stderr(format_args!("\n{}\n", terminal.format_message(&message)));
    ExitCode::FAILURE
}

async fn run_setup(args: &InitArgs, project: &Project, terminal: &mut Terminal) -> Result<(), InitError> {
    let binary = InstalledBinary::locate(project).await?;
    let settings = Settings::load(&project.root);
    if !settings.problems.is_empty() {
        let problems = settings.problems.iter().map(|(_, problem)| problem.to_string()).collect();
        return Err(InitError::InvalidSettings { problems });
    }

    let mut plan = SetupPlan::build(&binary, &settings, project).await;
    let requested_agent = match &args.install {
        Some(agent_id) => Some(InstallableAgent::from_agent_id(agent_id, &settings)?),
        None if plan.has_agent() || args.yes => None,
        None => prompt_for_agent(&InstallableAgent::list_all(&settings)).await,
    };

    let mut next_steps = Vec::new();
    if let Some(installable) = requested_agent {
        let description = format!("Installing {}", installable.agent.label);
        next_steps = run_step(&description, installable.install(project), terminal)
            .await
            .ok_or(InitError::AgentInstallFailed)?;
        terminal.write_line("");
        plan = SetupPlan::build(&binary, &settings, project).await;
    }

    let outcome = execute_plan(args, &plan, &binary, &settings, project, terminal).await;

    // The PATH advice is printed last, and even after a failure, because every fix above needs `acp-bridge` on PATH.
    if let Some(path_advice) = &binary.path_advice
        && binary.path.exists()
        && !next_steps.contains(path_advice)
    {
        next_steps.insert(0, path_advice.clone());
    }
    for next_step in &next_steps {
        terminal.write_line(format!("\n{}", escape_control_chars(next_step)));
    }
    outcome
}

async fn execute_plan(
    args: &InitArgs,
    plan: &SetupPlan,
    binary: &InstalledBinary,
    settings: &Settings,
    project: &Project,
    terminal: &mut Terminal,
) -> Result<(), InitError> {
    print_plan(plan, binary, terminal);

    let mut unfinished_count = plan.iter_checks().filter(|check| matches!(check.state, SetupState::Blocked(_))).count();
    if plan.iter_actions().next().is_none() {
        terminal.write_line("\nNothing to change.");
    } else {
        if !args.yes {
            confirm_changes(terminal).await?;
        }
        unfinished_count += apply_actions(plan, project, terminal).await?;
    }

    if !plan.has_agent() {
        return Err(InitError::NoAgentInstalled);
    }
    print_suggested_roles(settings, project, terminal).await;
    if unfinished_count > 0 {
        return Err(InitError::Incomplete { unfinished_count });
    }

    match GateActivation::load(&project.state_directory) {
        Ok(activation) if activation.is_enabled_anywhere() => {}
        Ok(_) => terminal.write_line(format!("\nThe gate is off. {ENABLE_GATE_HINT}")),
        Err(failure) => write_warning(terminal.format_message(&failure.message)),
    }
    terminal.write_line("\nReady. Restart any host that is running. `acp-bridge doctor` checks each agent's sign-in.");
    Ok(())
}

fn print_plan(plan: &SetupPlan, binary: &InstalledBinary, terminal: &mut Terminal) {
    print_checks("Bridge", std::slice::from_ref(&plan.bridge), terminal);
    print_checks("Agents", &plan.agents, terminal);
    print_checks("Hosts", &plan.hosts, terminal);
    if plan.hosts.is_empty() {
        let command = escape_control_chars(&binary.path.to_string_lossy());
        terminal.write_line(format!("  None found. Give any MCP host this command: {command}"));
    }
}

fn print_checks(heading: &str, checks: &[SetupCheck], terminal: &mut Terminal) {
    let mut table = StatusTable::default();
    for SetupCheck { label, state, notes } in checks {
        match state {
            SetupState::Ready(detail) => table.add_row(label, RowStatus::Ok, detail),
            SetupState::Absent(detail) => table.add_row(label, RowStatus::Absent, detail),
            SetupState::Blocked(failure) => {
                table.add_row(label, RowStatus::Problem, &terminal.format_message(&failure.message))
            }
            SetupState::NeedsAction(action) => {
                for (index, step) in action.describe_steps().iter().enumerate() {
                    table.add_row(if index == 0 { label } else { "" }, RowStatus::Planned, step);
                }
            }
        }
        for note in notes {
            table.add_continuation(RowStatus::Note, note);
        }
    }

    let mut buffer = TextBuffer::default();
    buffer.write_line(style(heading).bold());
    table.render(&mut buffer);
    terminal.write(buffer.into_string());
}

/// Returns the user's answer, trimmed and in lower case, or `None` if stdin is not a terminal or yields no line.
async fn prompt_user(question: &str) -> Option<String> {
    if !io::stdin().is_terminal() {
        return None;
    }

    write_stderr(format_args!("{question} "));
    let line = run_blocking(|| io::stdin().lines().next()).await?.ok()?;
    Some(line.trim().to_lowercase())
}

/// Asks which of `choices` to install, until the answer is a number, an agent id or empty.
async fn prompt_for_agent<'a>(choices: &[InstallableAgent<'a>]) -> Option<InstallableAgent<'a>> {
    let mut menu = String::new();
    for (choice, number) in choices.iter().zip(1..) {
        menu += &format!("  {number}  {} ({})\n", choice.agent.label, choice.format_package_spec());
    }
    let menu = escape_control_chars(&menu);

    let mut question = format!("No agent is installed. npm can install one now:\n{menu}Its number, or Enter for none:");
    loop {
        let answer = prompt_user(&question).await.filter(|answer| !answer.is_empty())?;
        for (choice, number) in choices.iter().zip(1..) {
            if answer == number.to_string() || answer == choice.agent.id {
                return Some(*choice);
            }
        }
        question = format!("Type a number from 1 to {}, or Enter for none:", choices.len());
    }
}

async fn confirm_changes(terminal: &Terminal) -> Result<(), InitError> {
    // The user cannot confirm a plan that was not displayed.
    if !terminal.is_stdout_writable() {
        return Err(InitError::Unconfirmed);
    }

    match prompt_user("\nMake these changes? [Y/n]").await.as_deref() {
        Some("" | "y" | "yes") => Ok(()),
        Some(_) => Err(InitError::Declined),
        None => Err(InitError::Unconfirmed),
    }
}

/// Returns the number of actions that failed.
async fn apply_actions(plan: &SetupPlan, project: &Project, terminal: &mut Terminal) -> Result<usize, InitError> {
    terminal.write_line("");

    let mut failure_count = 0;
    for (label, action) in plan.iter_actions() {
        let description = format!("{} {label}", action.get_progress_label());
        if run_step(&description, action.apply(project), terminal).await.is_some() {
            continue;
        }
        if matches!(action, SetupAction::InstallBinary(binary) if !binary.path.exists()) {
            return Err(InitError::BinaryInstallFailed);
        }
        failure_count += 1;
    }
    Ok(failure_count)
}

/// Prints `description`, runs `step`, and prints `done` or the error. Returns `None` if `step` failed.
async fn run_step<T>(
    description: &str,
    step: impl Future<Output = Result<T, SetupError>>,
    terminal: &mut Terminal,
) -> Option<T> {
    terminal.write(format!("{}... ", escape_control_chars(description)));

    match step.await {
        Ok(value) => {
            terminal.write_line(style("done").green());
            Some(value)
        }
        Err(error) => {
            let message = terminal.format_message(&Failure::from(error).message).replace('\n', "\n  ");
            terminal.write_line(format!("{}\n  {message}", style("failed").red()));
            None
        }
    }
}

/// Prints the default roles as TOML. They are not saved, because a model name in the settings would become stale, while
/// the defaults follow each agent's current model list.
async fn print_suggested_roles(settings: &Settings, project: &Project, terminal: &mut Terminal) {
    let mut roles = propose_roles(settings, project).await;
    roles.retain(|name, role| role.agent.is_some() && !settings.roles.contains_key(name));
    if roles.is_empty() {
        return;
    }

    // The suggestion is optional, so it is omitted if it cannot be built.
    let Ok(settings_path) = get_user_settings_path() else { return };
    let Ok(roles_toml) = toml::to_string(&BTreeMap::from([("roles", roles)])) else { return };

    terminal.write_line(style("\nRoles").bold());
    let settings_path = escape_control_chars(&settings_path.to_string_lossy());
    terminal
        .write_line(format!("  They work with no settings. To pin or change these, put them in {settings_path}:\n"));
    for line in escape_control_chars(&roles_toml).lines().filter(|line| !line.is_empty()) {
        terminal.write_line(format!("    {line}"));
    }
}
