//! The operation that a job is currently performing, as shown in progress reports.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::base::redaction::redact_credentials;
use crate::base::text;

const MAX_DESCRIPTION_CHARS: usize = 120;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CurrentOperation {
    Starting,
    WaitingForSession,
    CheckingModel,
    SavingCheckpoint,
    Thinking,
    Writing,
    Reading(String),
    Searching(String),
    Fetching(String),
    Running(String),
    Editing(String),
    #[serde(rename = "using")]
    UsingTool(String),
    ReadingChanges,
    WaitingForChecks,
    #[serde(rename = "checking")]
    RunningCheck(String),
    Restoring,
    Applying,
    #[serde(rename = "counting")]
    MemberProgress {
        round: usize,
        done: usize,
        #[serde(rename = "all")]
        total: usize,
    },
    Done,
    Failed,
}

impl fmt::Display for CurrentOperation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let description = match self {
            Self::Starting => "starting",
            Self::WaitingForSession => "waiting for the session's earlier calls",
            Self::CheckingModel => "checking the model",
            Self::SavingCheckpoint => "saving a checkpoint",
            Self::Thinking => "thinking",
            Self::Writing => "writing",
            Self::Reading(path) => &format!("reading {path}"),
            Self::Searching(query) => &format!("searching {query}"),
            Self::Fetching(url) => &format!("fetching {url}"),
            Self::Running(command) => &format!("running {command}"),
            Self::Editing(path) => &format!("editing {path}"),
            Self::UsingTool(tool) => &format!("using {tool}"),
            Self::ReadingChanges => "reading what changed",
            Self::WaitingForChecks => "waiting for another job's checks",
            Self::RunningCheck(command) => &format!("checking with {command}"),
            Self::Applying => "applying the change",
            Self::Restoring => "restoring files",
            Self::MemberProgress { round: 1, done, total } => &format!("{done} of {total} done"),
            Self::MemberProgress { round, done, total } => &format!("round {round}: {done} of {total} done"),
            Self::Done => "done",
            Self::Failed => "failed",
        };
        formatter.write_str(&text::to_single_line(&redact_credentials(description), MAX_DESCRIPTION_CHARS))
    }
}

/// Keyed by panel member or reviewer. The key of the job itself is the empty string.
pub type OperationsByMember = BTreeMap<String, CurrentOperation>;

#[derive(Clone, Debug)]
pub struct JobProgress {
    pub operations: OperationsByMember,
    /// The time since the last event or heartbeat.
    pub idle_time: Duration,
}

impl fmt::Display for JobProgress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.operations.is_empty() {
            return CurrentOperation::Starting.fmt(formatter);
        }

        let mut descriptions = self.operations.iter().map(|(member, operation)| match member.as_str() {
            "" => operation.to_string(),
            _ => format!("{member}: {operation}"),
        });
        formatter.write_str(&descriptions.join("; "))
    }
}
