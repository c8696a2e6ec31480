//! Renders a job's event log for `acp-bridge logs`. Entries are not reports, so this module escapes their text itself.

use console::style;

use super::style_status;
use crate::base::failure::FailureKind;
use crate::base::text::escape_control_chars;
use crate::cli::text_buffer::TextBuffer;
use crate::job::event_log::{CommandOutcome, CommandRun, EventLogEntry, JobEvent, JobProgress};
use crate::report::{ReportStatus, get_variant_name};

pub fn render_entry(buffer: &mut TextBuffer, EventLogEntry { at_ms, member, event }: &EventLogEntry) {
    let (verb, description) = match event {
        JobEvent::OperationChanged { operation } => ("", operation.to_string()),
        JobEvent::Read { path } => ("read", escape_control_chars(path)),
        JobEvent::Edit { path } => ("edited", escape_control_chars(path)),
        JobEvent::Command(command) => ("ran", format_command_run(command)),
        JobEvent::Check(check) => ("checked", format_command_run(check)),
        JobEvent::Refusal { what: action } => ("refused", escape_control_chars(action)),
        JobEvent::Answer(answer) => ("answered", escape_control_chars(&answer.answer)),
        JobEvent::LogFull => ("", "The log is full. From here on it has only checks and answers.".into()),
    };

    let elapsed = style(format!("{:3}:{:02}", at_ms / 60_000, at_ms / 1_000 % 60)).dim();
    let member = if member.is_empty() { String::new() } else { format!("{:11}  ", escape_control_chars(member)) };
    let prefix = format!("{elapsed}  {}{:8}  ", style(member).cyan(), style(verb).bold());
    buffer.write_hanging_indent(&prefix, &description);
}

fn format_command_run(CommandRun { command, outcome, exit_code }: &CommandRun) -> String {
    let outcome = match (outcome, exit_code) {
        (CommandOutcome::Ok, _) => style("ok".to_owned()).green(),
        (CommandOutcome::Failed, Some(exit_code)) => style(format!("exit {exit_code}")).red(),
        (CommandOutcome::Failed, None) => style("failed".to_owned()).red(),
        (CommandOutcome::Ended, _) => style("outcome not reported".to_owned()).yellow(),
        (CommandOutcome::TimedOut, _) => style("timed out".to_owned()).yellow(),
        (CommandOutcome::Unfinished, _) => style("not finished".to_owned()).yellow(),
    };
    format!("{}  ({outcome})", escape_control_chars(command))
}

/// Formats the status line that follows the events on stderr.
pub fn format_final_status(status: ReportStatus, failure_kind: Option<FailureKind>, progress: &JobProgress) -> String {
    let detail = match (status, failure_kind) {
        (ReportStatus::Running, _) => format!(": {progress} (silent for {} s)", progress.idle_time.as_secs()),
        (_, None | Some(FailureKind::Cancelled)) => String::new(),
        (_, Some(kind)) => format!(" [{}]", get_variant_name(kind)),
    };
    format!("{}{detail}", style_status(status, failure_kind).for_stderr())
}
