//! Writes the event log of a running job, and tracks the job's progress in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use fs_err::File;
use serde_json::json;

use super::{
    CommandOutcome, CurrentOperation, EVENT_LOG_FILE_NAME, EventLogEntry, EventLogError, JobEvent, JobProgress,
    OperationsByMember, ToolCallDetails, ToolCallKey,
};
use crate::base::redaction::redact_credentials;
use crate::base::{state, text};

/// Beyond this size, which is tens of thousands of tool calls, only checks and answers are logged.
const MAX_TOOL_EVENT_LOG_BYTES: usize = 4 << 20;
/// Enough for several answers of the maximum size.
const MAX_LOG_BYTES: usize = 48 << 20;
/// The maximum length of a logged path or command.
const MAX_FIELD_CHARS: usize = 2_000;
/// The minimum interval at which a heartbeat updates the file's modification time, which other bridges read.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct EventLog(Mutex<EventLogState>);

#[derive(Debug)]
struct EventLogState {
    /// `None` if the file is not open or a write has failed. The job continues without its log.
    file: Option<File>,
    write_error: Option<EventLogError>,
    logged_bytes: usize,
    /// Whether [`JobEvent::LogFull`] has been written.
    is_full: bool,
    started_at: Instant,
    last_heartbeat_at: Instant,
    mtime_updated_at: Instant,
    operations: OperationsByMember,
    /// The tool calls of the current turns. The value is `None` once the call has ended and been logged.
    tool_calls: BTreeMap<ToolCallKey, Option<ToolCallDetails>>,
    blind_members: BTreeSet<String>,
    /// The lines to write when `blind_members` becomes empty.
    withheld_lines: Vec<u8>,
}

impl Default for EventLog {
    fn default() -> Self {
        let now = Instant::now();
        Self(Mutex::new(EventLogState {
            file: None,
            write_error: None,
            logged_bytes: 0,
            is_full: false,
            started_at: now,
            last_heartbeat_at: now,
            mtime_updated_at: now,
            operations: OperationsByMember::new(),
            tool_calls: BTreeMap::new(),
            blind_members: BTreeSet::new(),
            withheld_lines: Vec::new(),
        }))
    }
}

impl EventLog {
    /// Opens the log file. An error does not stop the job, and is kept for [`Self::take_write_error`].
    pub fn open(&self, job_directory: &Path) {
        let path = job_directory.join(EVENT_LOG_FILE_NAME);
        match state::open_for_append(&path) {
            Ok(file) => self.lock_state().file = Some(File::from_parts(file, path)),
            Err(error) => self.lock_state().write_error = Some(EventLogError::Write(error)),
        }
    }

    /// Returns the error that ended the logging, if any.
    pub fn take_write_error(&self) -> Option<EventLogError> {
        self.lock_state().write_error.take()
    }

    /// Logs `operation` if it differs from the current operation of `member`.
    pub fn report_operation(&self, member: &str, operation: CurrentOperation) {
        let previous_operation = self.lock_state().operations.insert(member.into(), operation.clone());
        if previous_operation.as_ref() == Some(&operation) {
            self.record_heartbeat();
        } else {
            self.append_event(member, JobEvent::OperationChanged { operation });
        }
    }

    pub fn append_event(&self, member: &str, event: JobEvent) {
        self.record_heartbeat();

        let (max_log_bytes, max_field_chars) = match event {
            JobEvent::Answer(_) => (MAX_LOG_BYTES, usize::MAX),
            JobEvent::Check(_) => (MAX_LOG_BYTES, MAX_FIELD_CHARS),
            _ => (MAX_TOOL_EVENT_LOG_BYTES, MAX_FIELD_CHARS),
        };

        let mut state = self.lock_state();
        if state.logged_bytes < max_log_bytes {
            state.write_event(member, event, max_field_chars);
        } else if !state.is_full {
            state.is_full = true;
            state.write_event("", JobEvent::LogFull, MAX_FIELD_CHARS);
        }
    }

    /// Updates the tool call `key`, and logs it once it has an `outcome`. Updates after that are ignored.
    pub fn record_tool_call(
        &self,
        member: &str,
        key: ToolCallKey,
        details: ToolCallDetails,
        outcome: Option<CommandOutcome>,
    ) {
        let mut state = self.lock_state();
        if state.tool_calls.get(&key) == Some(&None) {
            return;
        }
        let Some(outcome) = outcome else {
            state.tool_calls.insert(key, Some(details));
            return;
        };
        state.tool_calls.insert(key, None);
        drop(state);

        self.append_tool_call(member, details, outcome);
    }

    /// Removes the tool calls of turn `turn_id`, and logs those that are still running as unfinished.
    pub fn end_turn(&self, member: &str, turn_id: &str) {
        let unfinished_calls: Vec<_> = self
            .lock_state()
            .tool_calls
            .extract_if(.., |key, _| key.turn_id == turn_id)
            .filter_map(|(_, details)| details)
            .collect();

        for details in unfinished_calls {
            self.append_tool_call(member, details, CommandOutcome::Unfinished);
        }
    }

    /// Records that the job is active, without logging an event.
    pub fn record_heartbeat(&self) {
        let mut state = self.lock_state();
        state.last_heartbeat_at = Instant::now();
        if state.mtime_updated_at.elapsed() <= HEARTBEAT_INTERVAL {
            return;
        }

        state.mtime_updated_at = state.last_heartbeat_at;
        if let Some(file) = &state.file
            && let Err(error) = file.file().set_modified(SystemTime::now())
        {
            // The only effect is that other bridges overestimate the job's idle time.
            tracing::debug!(%error, "failed to update the modification time of the event log");
        }
    }

    /// While any member is blind, the events of the other members are buffered in memory. Those members have been sent
    /// the caller's position and may repeat it, and a blind member could read it from the file.
    pub fn set_blind(&self, member: &str, is_blind: bool) {
        let mut state = self.lock_state();
        if is_blind {
            state.blind_members.insert(member.into());
        } else if state.blind_members.remove(member) && state.blind_members.is_empty() {
            let withheld_lines = std::mem::take(&mut state.withheld_lines);
            state.append_lines(&withheld_lines);
        }
    }

    pub fn get_progress(&self) -> JobProgress {
        let state = self.lock_state();
        JobProgress { operations: state.operations.clone(), idle_time: state.last_heartbeat_at.elapsed() }
    }

    fn append_tool_call(&self, member: &str, details: ToolCallDetails, outcome: CommandOutcome) {
        for event in details.into_events(outcome) {
            self.append_event(member, event);
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, EventLogState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl EventLogState {
    fn write_event(&mut self, member: &str, event: JobEvent, max_field_chars: usize) {
        let at_ms = self.started_at.elapsed().as_millis() as u64;
        let mut entry = json!(EventLogEntry { at_ms, member: member.into(), event });
        // Redaction comes first, since it would not match a truncated credential.
        text::map_json_strings(&mut entry, &|field| {
            text::truncate_middle(&redact_credentials(field), max_field_chars).into_owned()
        });

        let line = format!("{entry}\n").into_bytes();
        self.logged_bytes += line.len();
        if self.blind_members.is_empty() || self.blind_members.contains(member) || member.is_empty() {
            self.append_lines(&line);
        } else {
            self.withheld_lines.extend(line);
        }
    }

    fn append_lines(&mut self, lines: &[u8]) {
        let Some(file) = &mut self.file else { return };
        if let Err(error) = file.write_all(lines) {
            self.write_error = Some(EventLogError::Write(error));
            self.file = None;
        }
    }
}
