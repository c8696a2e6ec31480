//! A job's event log: one line of JSON for each event, written immediately so that it survives SIGKILL.
//!
//! The log never contains a prompt, a command's output or an agent's reasoning.

mod operation;
mod reader;
mod tool_call;
mod writer;

use std::io;

use serde::{Deserialize, Serialize};

pub use self::operation::{CurrentOperation, JobProgress, OperationsByMember};
pub use self::reader::EventLogReader;
pub use self::tool_call::{ToolCallDetails, ToolCallKey};
pub use self::writer::EventLog;
use crate::base::failure::Failure;

const EVENT_LOG_FILE_NAME: &str = "events.jsonl";

#[derive(Debug, thiserror::Error)]
pub enum EventLogError {
    #[error("Failed to write the job's event log, so the log is incomplete: {0}.")]
    Write(#[source] io::Error),
    #[error("Failed to read the job's event log: {0}.")]
    Read(#[source] io::Error),
}

impl From<EventLogError> for Failure {
    fn from(error: EventLogError) -> Self {
        Self::internal(error.to_string())
    }
}

/// A stored format. Readers skip unknown events, so variants can be added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum JobEvent {
    #[serde(rename = "doing")]
    OperationChanged {
        #[serde(rename = "doing")]
        operation: CurrentOperation,
    },
    Read {
        path: String,
    },
    Edit {
        path: String,
    },
    /// A command that the agent ran.
    Command(CommandRun),
    /// A command that the bridge ran.
    Check(CommandRun),
    /// The bridge denied a request of the agent.
    Refusal {
        what: String,
    },
    Answer(AgentAnswer),
    /// The log reached its size limit. Only checks and answers follow this event.
    #[serde(rename = "full")]
    LogFull,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandRun {
    pub command: String,
    pub outcome: CommandOutcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandOutcome {
    Ok,
    Failed,
    TimedOut,
    /// The command ended, and the agent does not report whether it succeeded.
    Ended,
    /// The turn ended before the command did.
    Unfinished,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentAnswer {
    pub agent_id: String,
    pub answer: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventLogEntry {
    /// Milliseconds since the job started.
    pub at_ms: u64,
    /// The panel member or reviewer that caused the event. Empty for the job itself.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub member: String,
    #[serde(flatten)]
    pub event: JobEvent,
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn make_answer_event(text: &str) -> JobEvent {
        JobEvent::Answer(AgentAnswer { agent_id: "alpha".into(), answer: text.into() })
    }

    fn open_temporary_log() -> (tempfile::TempDir, EventLog, EventLogReader) {
        let directory = tempfile::tempdir().unwrap();
        let event_log = EventLog::default();
        event_log.open(directory.path());
        let reader = EventLogReader::new(directory.path());
        (directory, event_log, reader)
    }

    fn read_events(reader: &mut EventLogReader) -> Vec<JobEvent> {
        reader.read_new_entries().unwrap().into_iter().map(|entry| entry.event).collect()
    }

    #[test]
    fn full_log_gets_a_marker_and_still_accepts_answers() {
        let (directory, event_log, mut reader) = open_temporary_log();

        for _ in 0..3_000 {
            event_log.append_event("", JobEvent::Read { path: "x".repeat(3_000) });
        }
        event_log.append_event("", make_answer_event("Done."));

        assert!(read_events(&mut reader).ends_with(&[JobEvent::LogFull, make_answer_event("Done.")]));
        assert!(directory.path().join(EVENT_LOG_FILE_NAME).metadata().unwrap().len() < 5 << 20);
    }

    #[test]
    fn reader_defers_incomplete_lines_and_skips_unknown_events() {
        let (directory, _, mut reader) = open_temporary_log();
        let mut file = crate::base::state::open_for_append(&directory.path().join(EVENT_LOG_FILE_NAME)).unwrap();

        file.write_all(b"{\"at_ms\":0,\"event\":\"newer\"}\n{\"at_ms\":0,\"ev").unwrap();
        assert_eq!(read_events(&mut reader), []);

        file.write_all(b"ent\":\"full\"}\n").unwrap();
        assert_eq!(read_events(&mut reader), [JobEvent::LogFull]);
        assert_eq!(reader.format_damage_warning(), None);
    }

    #[test]
    fn reader_reports_lines_that_are_not_json() {
        let (directory, event_log, mut reader) = open_temporary_log();
        std::fs::write(directory.path().join(EVENT_LOG_FILE_NAME), "{\"at_ms\":0,\n").unwrap();
        event_log.append_event("", make_answer_event("Done."));

        assert_eq!(read_events(&mut reader), [make_answer_event("Done.")]);
        assert!(reader.format_damage_warning().unwrap().contains(EVENT_LOG_FILE_NAME));
    }

    #[test]
    fn failed_open_is_kept_as_a_write_error() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join(EVENT_LOG_FILE_NAME)).unwrap();
        let event_log = EventLog::default();

        event_log.open(directory.path());
        event_log.append_event("", make_answer_event("Done."));

        assert!(event_log.take_write_error().is_some());
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn failed_append_is_kept_as_a_write_error_that_names_the_file() {
        let directory = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/dev/full", directory.path().join(EVENT_LOG_FILE_NAME)).unwrap();
        let event_log = EventLog::default();

        event_log.open(directory.path());
        event_log.append_event("", make_answer_event("Done."));

        assert!(event_log.take_write_error().unwrap().to_string().contains(EVENT_LOG_FILE_NAME));
    }
}
