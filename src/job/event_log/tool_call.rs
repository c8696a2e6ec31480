//! The details of an agent's tool call, which are converted to events when the call ends.

use super::{CommandOutcome, CommandRun, JobEvent};

/// Identifies a tool call within a job. An agent's `call_id` is unique only within a turn.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ToolCallKey {
    pub turn_id: String,
    pub call_id: String,
}

/// Everything that the agent has reported about a tool call so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolCallDetails {
    pub command: Option<String>,
    pub exit_code: Option<i32>,
    /// The agent reports a command as completed whether it succeeded or failed.
    pub is_outcome_unreported: bool,
    pub read_paths: Vec<String>,
    pub edited_paths: Vec<String>,
}

impl ToolCallDetails {
    /// Returns an event for the command, if any, and for each read and edit of a call that succeeded.
    pub(super) fn into_events(self, reported_outcome: CommandOutcome) -> Vec<JobEvent> {
        let outcome = match (self.exit_code, reported_outcome) {
            (Some(exit_code), _) if exit_code != 0 => CommandOutcome::Failed,
            (None, CommandOutcome::Ok) if self.is_outcome_unreported => CommandOutcome::Ended,
            _ => reported_outcome,
        };

        let mut events = Vec::new();
        if let Some(command) = self.command {
            events.push(JobEvent::Command(CommandRun { command, outcome, exit_code: self.exit_code }));
        }
        if outcome == CommandOutcome::Ok {
            events.extend(self.read_paths.into_iter().map(|path| JobEvent::Read { path }));
            events.extend(self.edited_paths.into_iter().map(|path| JobEvent::Edit { path }));
        }
        events
    }
}
