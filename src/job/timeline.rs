//! The time span and file effect of each tool call of a worker. Attribution uses them to distinguish the worker's
//! changes from concurrent changes by other processes.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::state;
use crate::base::timestamp::{NANOS_PER_MILLISECOND, TimestampNanos};
use crate::job::event_log::ToolCallDetails;

/// The maximum delay between the start of a tool call and the arrival of its first update.
const MAX_REPORT_DELAY_NANOS: TimestampNanos = 500 * NANOS_PER_MILLISECOND;

/// Shell operators that contain `&` but do not start a background process.
const FOREGROUND_OPERATORS: [&str; 5] = ["&&", ">&", "&>", "<&", "|&"];

/// Commands that start a process that outlives them.
const DETACHING_COMMANDS: [&str; 6] = ["nohup", "setsid", "disown", "daemonize", "tmux", "screen"];

/// An agent's report on a tool call. Updates with the same `id` describe the same call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCallUpdate {
    pub id: String,
    pub effect: FileEffect,
    pub state: ToolCallState,
    /// Used only by the event log.
    pub details: ToolCallDetails,
}

/// What a tool call can do to files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileEffect {
    None,
    /// Changes the files at these absolute paths.
    Edit(Vec<PathBuf>),
    /// May change any file while it runs.
    Command,
    /// Like `Command`, and may leave a background process that changes files after the call has ended.
    Background,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToolCallState {
    Running,
    Done,
    Failed,
}

impl ToolCallUpdate {
    pub fn new(id: impl ToString, effect: FileEffect, state: ToolCallState) -> Self {
        Self { id: id.to_string(), effect, state, details: ToolCallDetails::default() }
    }

    #[must_use]
    pub fn with_details(self, details: ToolCallDetails) -> Self {
        Self { details, ..self }
    }
}

impl FileEffect {
    pub fn from_command_line(command_line: &str) -> Self {
        if has_background_operator(command_line) || has_detaching_command(command_line) {
            Self::Background
        } else {
            Self::Command
        }
    }

    /// An edit with no `paths` may change any file.
    pub fn from_edited_paths(paths: Vec<PathBuf>) -> Self {
        if paths.is_empty() { Self::Command } else { Self::Edit(paths) }
    }
}

fn has_background_operator(command_line: &str) -> bool {
    let mut stripped_line = command_line.to_owned();
    for operator in FOREGROUND_OPERATORS {
        stripped_line = stripped_line.replace(operator, " ");
    }

    // An `&` that is directly followed by an identifier is part of a URL or of source code.
    stripped_line
        .split('&')
        .skip(1)
        .any(|suffix| !suffix.starts_with(|character: char| character.is_alphanumeric() || "[_=".contains(character)))
}

fn has_detaching_command(command_line: &str) -> bool {
    command_line
        .split(|character: char| character.is_whitespace() || "'\";(".contains(character))
        .any(|token| DETACHING_COMMANDS.contains(&token))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCallSpan {
    pub effect: FileEffect,
    pub state: ToolCallState,
    #[serde(rename = "from")]
    pub started_at: TimestampNanos,
    /// `TimestampNanos::MAX` while the call is running.
    #[serde(rename = "to")]
    pub ended_at: TimestampNanos,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ToolCallTimeline {
    /// Keyed by tool call id.
    spans: HashMap<String, ToolCallSpan>,
    /// The arrival time of the most recent update.
    #[serde(rename = "latest")]
    pub last_update_at: TimestampNanos,
}

impl ToolCallTimeline {
    pub fn record_update(&mut self, update: ToolCallUpdate, received_at: TimestampNanos) {
        let ToolCallUpdate { id, effect, state, .. } = update;

        // A call that is first reported when it ends may have started at any time since the previous update.
        let earliest_start = if state == ToolCallState::Running || matches!(effect, FileEffect::Edit(_)) {
            received_at
        } else {
            self.last_update_at
        };
        let span = self.spans.entry(id).or_insert(ToolCallSpan {
            effect: FileEffect::None,
            state: ToolCallState::Running,
            started_at: earliest_start - MAX_REPORT_DELAY_NANOS,
            ended_at: TimestampNanos::MAX,
        });

        if span.effect != FileEffect::Background {
            span.effect = effect;
        }
        if state != ToolCallState::Running {
            span.state = state;
            span.ended_at = received_at;
        }
        self.last_update_at = received_at;
    }

    /// Adds a command whose exact start and end times were obtained after it ended.
    pub fn record_completed_command(&mut self, (started_at, ended_at): (TimestampNanos, TimestampNanos)) {
        let span = ToolCallSpan { effect: FileEffect::Command, state: ToolCallState::Done, started_at, ended_at };
        self.spans.insert(state::generate_id(), span);
    }

    pub fn spans(&self) -> impl Iterator<Item = &ToolCallSpan> {
        self.spans.values()
    }

    /// Returns whether a tool call that can change files is running.
    pub fn is_busy(&self) -> bool {
        self.spans().any(|span| span.state == ToolCallState::Running && span.effect != FileEffect::None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn background_commands_are_detected_from_the_command_line() {
        for line in ["npm run dev &", "bash -lc '(sleep 1; make) &'", "a & b", "nohup make", "sh -c 'setsid x'"] {
            assert_eq!(FileEffect::from_command_line(line), FileEffect::Background, "{line}");
        }
        for line in ["a && b", "make 2>&1 |& tee", "make &>log", "curl 'x?a=1&b=2'", "grep '&str' screen.rs"] {
            assert_eq!(FileEffect::from_command_line(line), FileEffect::Command, "{line}");
        }
    }
}
