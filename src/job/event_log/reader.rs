//! Reads a job's event log incrementally, from any process and while the job is appending to it.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fs_err::{self as fs, File};

use super::{EVENT_LOG_FILE_NAME, EventLogEntry, EventLogError, JobEvent, JobProgress, OperationsByMember};
use crate::base::failure::Result;
use crate::base::not_found::ignore_not_found;

pub struct EventLogReader {
    path: PathBuf,
    /// The end of the last complete line that has been read.
    byte_offset: u64,
    operations: OperationsByMember,
    damaged_line_count: usize,
}

impl EventLogReader {
    pub fn new(job_directory: &Path) -> Self {
        Self {
            path: job_directory.join(EVENT_LOG_FILE_NAME),
            byte_offset: 0,
            operations: OperationsByMember::new(),
            damaged_line_count: 0,
        }
    }

    /// Returns the entries appended since the previous call, except changes of operation. A job of format 1 has no
    /// log file, and therefore no entries.
    pub fn read_new_entries(&mut self) -> Result<Vec<EventLogEntry>> {
        Ok(self.read_from_offset().map_err(EventLogError::Read)?)
    }

    /// Returns a warning if any line that has been read is not valid JSON.
    pub fn format_damage_warning(&self) -> Option<String> {
        let Self { path, damaged_line_count, .. } = self;

        (*damaged_line_count > 0).then(|| {
            format!("The event log {} is damaged. Lines skipped as invalid JSON: {damaged_line_count}.", path.display())
        })
    }

    /// Reads to the end of the log. If the log is unreadable, returns the operations that were last read.
    pub fn read_progress(&mut self) -> JobProgress {
        // Progress is advisory and is polled repeatedly. `read_new_entries` reports the error to a user of the log.
        if let Err(error) = self.read_from_offset() {
            tracing::debug!(%error, "failed to read a job's progress");
        }

        JobProgress { operations: self.operations.clone(), idle_time: self.read_idle_time().unwrap_or_default() }
    }

    fn read_from_offset(&mut self) -> io::Result<Vec<EventLogEntry>> {
        let Some(mut file) = ignore_not_found(File::open(&self.path))? else { return Ok(Vec::new()) };
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(self.byte_offset))?;
        file.read_to_end(&mut bytes)?;

        // An unterminated last line is still being written. The next call reads it again.
        let complete_length = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |index| index + 1);
        self.byte_offset += complete_length as u64;

        let mut entries = Vec::new();
        for line in bytes[..complete_length].split_inclusive(|byte| *byte == b'\n') {
            let entry: EventLogEntry = match serde_json::from_slice(line) {
                Ok(entry) => entry,
                // The line is JSON of another schema, such as an event of a later release.
                Err(error) if error.is_data() => continue,
                Err(_) => {
                    self.damaged_line_count += 1;
                    continue;
                }
            };
            match entry.event {
                JobEvent::OperationChanged { operation } => {
                    self.operations.insert(entry.member, operation);
                }
                _ => entries.push(entry),
            }
        }
        Ok(entries)
    }

    /// Returns the time since the writer's last heartbeat, which is the file's modification time.
    fn read_idle_time(&self) -> Option<Duration> {
        let modified_at = fs::metadata(&self.path).ok()?.modified().ok()?;
        modified_at.elapsed().ok()
    }
}
