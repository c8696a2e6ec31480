//! The stored state of jobs. Each job has a directory, which the bridge that runs the job keeps locked.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::JobError;
use crate::base::blocking::run_blocking;
use crate::base::failure::FailureKind;
use crate::base::not_found::{ignore_not_found, is_path_absent};
use crate::base::state::{self, LockedDirectory, StateDirectory};
use crate::base::text;
use crate::job::JobContext;
use crate::report::job::BridgeTool;
use crate::report::{RESULTS_DIRECTORY, Report, ReportBody, ReportStatus, SerializedReport};

const JOBS_DIRECTORY: &str = "jobs";
const RECORD_FILE: &str = "job.json";
const RESULT_FILE: &str = "result.json";
/// Another bridge creates this file to request the job's cancellation.
const STOP_REQUEST_FILE: &str = "stop";
const MAX_DESCRIPTION_CHARS: usize = 100;

/// The metadata of a job, stored when the job starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRecord {
    pub tool: BridgeTool,
    pub project: PathBuf,
    pub agents: Vec<String>,
    /// The start of the question or the goal.
    #[serde(rename = "about")]
    pub description: String,
    /// Unix time, in seconds.
    pub started_at: u64,
    /// Stored only with the result, so that no pair can read it from disk during a blind turn.
    #[serde(skip)]
    pub user_request: Option<String>,
}

impl JobRecord {
    pub fn new(tool: BridgeTool, project: &Path, agents: Vec<String>, description: &str) -> Self {
        Self {
            tool,
            project: project.to_owned(),
            agents,
            description: text::to_single_line(description, MAX_DESCRIPTION_CHARS),
            started_at: state::get_unix_time().as_secs(),
            user_request: None,
        }
    }

    pub fn age(&self) -> Duration {
        state::get_unix_time().saturating_sub(Duration::from_secs(self.started_at))
    }

    /// Sets the `job_id` and `project` of `report`.
    pub fn attach_job_metadata<T>(&self, job_id: &str, report: Report<T>) -> Report<T> {
        report.with_job(job_id, &self.project)
    }
}

/// The content of [`RESULT_FILE`].
#[derive(Serialize, Deserialize)]
struct StoredJobResult {
    #[serde(flatten)]
    result: SerializedReport,
    user_request: Option<String>,
}

pub enum StoredJobState {
    Running,
    Finished(SerializedReport),
    /// The job's bridge exited before it stored a result.
    Orphaned,
}

impl StoredJobState {
    pub fn get_status_and_error(&self) -> (ReportStatus, Option<FailureKind>) {
        match self {
            Self::Running => (ReportStatus::Running, None),
            Self::Finished(result) => {
                let Report { status, failure, .. } = result.to_common_fields();
                (status, failure.map(|failure| failure.kind))
            }
            Self::Orphaned => (ReportStatus::Failed, Some(FailureKind::Internal)),
        }
    }
}

/// A job's result after the attempt to store it.
pub struct FinalResult {
    pub result: SerializedReport,
    pub is_stored: bool,
}

/// The locked directory of a running job, or the error that prevented its creation. The job runs in either case.
pub struct JobDirectory(io::Result<LockedDirectory>);

impl JobDirectory {
    /// Creates and locks the directory, opens the job's event log in it, and stores `record`.
    pub fn create(job_context: &JobContext, record: &JobRecord) -> Self {
        Self(Self::try_create(job_context, record))
    }

    fn try_create(job_context: &JobContext, record: &JobRecord) -> io::Result<LockedDirectory> {
        let name = format!("{JOBS_DIRECTORY}/{}", job_context.job_id);
        let directory = LockedDirectory::create(&name, &job_context.state_directory)?;

        job_context.event_log.open(&directory.path);
        state::save_record(&directory.path.join(RECORD_FILE), record)?;
        Ok(directory)
    }

    pub fn has_stop_request(&self) -> bool {
        self.0.as_ref().is_ok_and(|directory| directory.path.join(STOP_REQUEST_FILE).exists())
    }

    /// Truncates `report` to `max_bytes`, stores it, and then unlocks the directory.
    pub async fn store_result<T: ReportBody>(
        self,
        record: &JobRecord,
        report: Report<T>,
        max_bytes: usize,
        state_directory: &StateDirectory,
    ) -> FinalResult {
        let user_request = record.user_request.clone();
        if report.fits_within(max_bytes) {
            return self.write_result(report, user_request, max_bytes, state_directory);
        }

        // Truncating a large result is slow enough to delay the other calls on the runtime's thread.
        let state_directory = state_directory.clone();
        run_blocking(move || self.write_result(report, user_request, max_bytes, &state_directory)).await
    }

    fn write_result<T: ReportBody>(
        self,
        report: Report<T>,
        user_request: Option<String>,
        max_bytes: usize,
        state_directory: &StateDirectory,
    ) -> FinalResult {
        let job_directory = self.0.as_ref().ok().map(|directory| directory.path.as_path());
        let result = report.serialize_within(max_bytes, job_directory, state_directory);
        let stored_result = StoredJobResult { result, user_request };

        match self.0.and_then(|directory| state::save_record(&directory.path.join(RESULT_FILE), &stored_result)) {
            Ok(()) => FinalResult { result: stored_result.result, is_stored: true },
            Err(error) => {
                let warning =
                    format!("This result could not be stored, so it will be lost when this bridge exits: {error}.");
                let result = stored_result.result.with_warnings_within(vec![warning], max_bytes, state_directory);
                FinalResult { result, is_stored: false }
            }
        }
    }
}

/// Returns the job's directory, which may not exist. The path is empty if there is no state directory.
pub fn get_job_directory(job_id: &str, state_directory: &StateDirectory) -> PathBuf {
    state_directory.get_state_directory().map_or_default(|state_root| state_root.join(JOBS_DIRECTORY).join(job_id))
}

pub fn list_job_ids(state_directory: &StateDirectory) -> Result<Vec<String>, JobError> {
    // Without a state directory, no job can have been stored.
    let Ok(state_root) = state_directory.get_state_directory() else { return Ok(Vec::new()) };
    let entries = match fs_err::read_dir(state_root.join(JOBS_DIRECTORY)) {
        Ok(entries) => entries,
        Err(error) if is_path_absent(&error) => return Ok(Vec::new()),
        Err(error) => return Err(JobError::ListFailed(error)),
    };

    let mut job_ids = Vec::new();
    for entry in entries {
        // A name that is not UTF-8 is not a job id.
        job_ids.extend(entry.map_err(JobError::ListFailed)?.file_name().into_string().ok());
    }
    Ok(job_ids)
}

/// Returns the modification time of the job's record, which is more precise than [`JobRecord::started_at`]. If the
/// record is inaccessible, the time of the directory is used, and [`load_record`] reports the error.
pub fn get_start_time(job_id: &str, state_directory: &StateDirectory) -> Option<SystemTime> {
    let job_directory = get_job_directory(job_id, state_directory);
    job_directory.join(RECORD_FILE).metadata().or_else(|_| job_directory.metadata()).ok()?.modified().ok()
}

pub fn load_record(job_id: &str, state_directory: &StateDirectory) -> Result<JobRecord, JobError> {
    let Ok(state_root) = state_directory.get_state_directory() else {
        return Err(JobError::NotFound { job_id: job_id.into() });
    };
    let job_directory = state_root.join(JOBS_DIRECTORY).join(job_id);

    state::load_record(&job_directory.join(RECORD_FILE)).map_err(|source| {
        // The record is written before the result, so a result without a record means that the record was deleted.
        if is_path_absent(&source) && !job_directory.join(RESULT_FILE).exists() {
            JobError::NotFound { job_id: job_id.into() }
        } else {
            JobError::Unreadable { job_id: job_id.into(), job_directory, source }
        }
    })
}

pub fn load_state(job_id: &str, state_directory: &StateDirectory) -> Result<StoredJobState, JobError> {
    let job_directory = get_job_directory(job_id, state_directory);

    // The lock is released only after the result is written. Testing it first means that a job that ends between the
    // two reads is never mistaken for an orphan.
    let is_running = LockedDirectory::is_locked(&job_directory);
    let stored_result = state::load_record::<StoredJobResult>(&job_directory.join(RESULT_FILE));

    match ignore_not_found(stored_result) {
        Ok(Some(stored_result)) => Ok(StoredJobState::Finished(stored_result.result)),
        Ok(None) if is_running => Ok(StoredJobState::Running),
        Ok(None) => Ok(StoredJobState::Orphaned),
        Err(source) => Err(JobError::Unreadable { job_id: job_id.into(), job_directory, source }),
    }
}

pub fn write_stop_request(job_id: &str, state_directory: &StateDirectory) -> Result<(), JobError> {
    let path = get_job_directory(job_id, state_directory).join(STOP_REQUEST_FILE);
    state::write_atomically(&path, b"").map_err(|source| JobError::StopRequestFailed {
        job_id: job_id.into(),
        path,
        source,
    })
}

/// Deletes the jobs and the full results that are past the retention period. Blocks.
pub fn prune_expired_jobs(state_directory: &StateDirectory) {
    for name in [JOBS_DIRECTORY, RESULTS_DIRECTORY] {
        state_directory.prune_unlocked_directories(name);
    }
}

/// The jobs that release 0.2.0 stored.
#[cfg(test)]
mod format_tests {
    use super::{JobRecord, StoredJobResult};
    use crate::base::format_fixtures::assert_records_round_trip;

    #[test]
    fn job_records_round_trip() {
        assert_records_round_trip::<JobRecord>("jobs/*/job.json");
    }

    #[test]
    fn result_envelopes_round_trip() {
        assert_records_round_trip::<StoredJobResult>("jobs/*/result.json");
    }
}
