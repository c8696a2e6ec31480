//! Dispatches the commands that need a `Bridge`, and shuts it down when they finish or are interrupted.

use std::pin::pin;
use std::process::ExitCode;

use futures::FutureExt;

use super::context::CommandContext;
use super::input::FormatArgs;
use super::output::{OutputFormat, PrintableReport};
use super::terminal::Terminal;
use super::{consult, doctor, exit_code, follow_up, review, work};
use crate::base::failure::Result;
use crate::base::state::StateDirectory;
use crate::bridge::{ProjectContext, wait_for_interrupt};
use crate::job::CancelReason;

#[derive(clap::Subcommand)]
pub enum JobCommand {
    /// Check the agents, the sandbox, git and the settings, and print the fixes
    Doctor(doctor::DoctorArgs),
    /// Review a change with other agents, and print one ranked list of findings
    Review(review::ReviewArgs),
    /// List this branch's findings, with their current line numbers
    Findings(FormatArgs),
    /// Dismiss a finding, so that later reviews do not report it
    Dismiss(review::DismissArgs),
    /// Reopen a finding
    Reopen(review::ReopenArgs),
    /// Have a worker write a test and a fix for a finding, and run them
    Prove(review::ProveArgs),
    /// Ask one agent for a second opinion
    Ask(consult::AskArgs),
    /// Ask several agents concurrently
    Panel(consult::PanelArgs),
    /// Run one worker job
    Run(work::RunArgs),
    /// Send a follow-up prompt to a job's pair, panel or worker
    Continue(follow_up::ContinueArgs),
    /// Apply a job's held change
    Apply(work::ApplyArgs),
    /// Restore the files that a job changed
    Undo(work::UndoArgs),
}

impl JobCommand {
    fn get_output_format(&self) -> OutputFormat {
        let format_args = match self {
            Self::Review(args) => return args.get_output_format(),
            Self::Doctor(args) => &args.format,
            Self::Findings(format) => format,
            Self::Dismiss(args) => &args.format,
            Self::Reopen(args) => &args.format,
            Self::Prove(args) => &args.format,
            Self::Ask(args) => &args.question.format,
            Self::Panel(args) => &args.question.format,
            Self::Run(args) => &args.format,
            Self::Continue(args) => &args.format,
            Self::Apply(args) => &args.format,
            Self::Undo(args) => &args.format,
        };
        format_args.get_output_format()
    }

    async fn execute(self, context: &CommandContext) -> Result<PrintableReport> {
        match self {
            Self::Doctor(args) => doctor::run_doctor(&args, context).await,
            Self::Review(args) => review::run_review(args, context).await,
            Self::Findings(_) => review::run_findings(context).await,
            Self::Dismiss(args) => review::run_dismiss(args, context).await,
            Self::Reopen(args) => review::run_reopen(args, context).await,
            Self::Prove(args) => review::run_prove(args, context).await,
            Self::Ask(args) => consult::run_ask(args, context).await,
            Self::Panel(args) => consult::run_panel(args, context).await,
            Self::Run(args) => work::run_worker(args, context).await,
            Self::Continue(args) => follow_up::run_continue(args, context).await,
            Self::Apply(args) => work::run_apply(args, context).await,
            Self::Undo(args) => work::run_undo(args, context).await,
        }
    }
}

pub async fn run_job_command(
    command: JobCommand,
    state_directory: StateDirectory,
    terminal: &mut Terminal,
) -> ExitCode {
    let format = command.get_output_format();
    let hint_formatter = (format == OutputFormat::Text).then(|| terminal.hint_formatter.clone());
    let context = match ProjectContext::from_working_directory(&state_directory) {
        Ok(project_context) => CommandContext::new(project_context, state_directory.clone(), hint_formatter),
        Err(failure) => return PrintableReport::from_failure(failure, &state_directory).print(format, terminal),
    };

    let interrupt = wait_for_interrupt();
    let mut execution = pin!(command.execute(&context));
    let mut was_interrupted = false;
    let outcome = tokio::select! {
        outcome = &mut execution => outcome,
        () = interrupt => {
            was_interrupted = true;
            context.bridge.shut_down().await;
            // After the shutdown, a job that was running has a result with its partial answer and its changes.
            execution.now_or_never().unwrap_or_else(|| Err(CancelReason::Shutdown.into()))
        }
    };

    // The report is printed before the shutdown, so that the user does not wait for the agents to exit.
    let report = outcome.unwrap_or_else(|failure| PrintableReport::from_failure(failure, &state_directory));
    let report_exit_code = report.with_default_project(&context.project_context.project.root).print(format, terminal);

    let interrupt = wait_for_interrupt();
    tokio::select! {
        () = context.bridge.shut_down_gracefully() => {}
        () = interrupt => context.bridge.shut_down().await,
    }
    if was_interrupted { ExitCode::from(exit_code::CANCELLED) } else { report_exit_code }
}
