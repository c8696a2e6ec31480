//! A handle to a job of any bridge, running or finished, through which it is awaited, inspected or cancelled.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::store::{self, JobRecord, StoredJobState};
use super::{JobError, LocalJob, POLL_INTERVAL, missing_checkpoint};
use crate::base::blocking::run_blocking;
use crate::base::failure::{Failure, FailureKind, Result};
use crate::base::message::{Hint, Message, message};
use crate::base::state::StateDirectory;
use crate::job::event_log::{AgentAnswer, EventLogEntry, EventLogReader, JobEvent, JobProgress};
use crate::report::job::{CancelResult, JobProgressResult, OrphanedJobResult};
use crate::report::{Report, ReportStatus, SerializedReport, to_milliseconds};
use crate::worker;

/// The time for another bridge to terminate the job's agent and record its changes.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

pub enum JobState {
    Running(Box<Report<JobProgressResult>>),
    Finished(SerializedReport),
    /// The job's bridge exited before it stored a result.
    Orphaned(Box<Report<OrphanedJobResult>>),
}

impl JobState {
    pub(super) fn from_progress(job_id: &str, record: &JobRecord, progress: &JobProgress, elapsed: Duration) -> Self {
        let body = JobProgressResult {
            activity: progress.to_string(),
            elapsed_ms: to_milliseconds(elapsed),
            idle_ms: to_milliseconds(progress.idle_time),
            message: "The job is still running. Call wait_job with this job_id for its result; do not start it again."
                .into(),
        };
        let report = Report::new(ReportStatus::Running, None, Some(body));

        Self::Running(Box::new(record.attach_job_metadata(job_id, report)))
    }

    pub fn into_serialized_report(self, state_directory: &StateDirectory) -> SerializedReport {
        match self {
            Self::Running(report) => report.serialize_within(usize::MAX, None, state_directory),
            Self::Finished(result) => result,
            Self::Orphaned(report) => report.serialize_within(usize::MAX, None, state_directory),
        }
    }
}

pub struct JobHandle {
    pub id: String,
    pub record: JobRecord,
    pub state_directory: StateDirectory,
    /// Present if this process has the job in memory. Otherwise the job's state is read from disk.
    local_job: Option<Arc<LocalJob>>,
    progress_reader: Mutex<EventLogReader>,
}

impl JobHandle {
    pub(super) fn open(id: String, local_job: Option<Arc<LocalJob>>, state_directory: &StateDirectory) -> Result<Self> {
        let record = match &local_job {
            Some(job) => job.record.clone(),
            None => store::load_record(&id, state_directory)?,
        };
        let progress_reader = Mutex::new(EventLogReader::new(&store::get_job_directory(&id, state_directory)));

        Ok(Self { id, record, state_directory: state_directory.clone(), local_job, progress_reader })
    }

    pub fn get_progress(&self) -> JobProgress {
        match &self.local_job {
            Some(job) => job.job_context.event_log.get_progress(),
            None => self.progress_reader.lock().unwrap_or_else(PoisonError::into_inner).read_progress(),
        }
    }

    /// Returns a reader at the start of the job's event log.
    pub fn open_log(&self) -> EventLogReader {
        EventLogReader::new(&store::get_job_directory(&self.id, &self.state_directory))
    }

    /// Reads the job's entire event log. Damaged lines are skipped, and reported in `warnings`.
    pub async fn read_log_entries(&self, warnings: &mut Vec<Message>) -> Result<Vec<EventLogEntry>> {
        let mut reader = self.open_log();
        let (entries, damage_warning) =
            run_blocking(move || (reader.read_new_entries(), reader.format_damage_warning())).await;

        warnings.extend(damage_warning.map(Into::into));
        entries
    }

    pub fn get_status_and_error(&self) -> Result<(ReportStatus, Option<FailureKind>)> {
        Ok(self.load_state()?.get_status_and_error())
    }

    pub fn get_status(&self) -> Result<ReportStatus> {
        let (status, _) = self.get_status_and_error()?;
        Ok(status)
    }

    /// Returns the result, or [`JobState::Running`] if there is none within `timeout`.
    pub async fn wait(&self, timeout: Duration) -> Result<JobState> {
        if let Some(job) = &self.local_job {
            return Ok(job.wait(timeout).await);
        }

        let deadline = Instant::now() + timeout;
        loop {
            match self.load_state()? {
                StoredJobState::Finished(result) => return Ok(JobState::Finished(result)),
                StoredJobState::Orphaned => return Ok(JobState::Orphaned(Box::new(self.build_orphan_report().await))),
                StoredJobState::Running if Instant::now() >= deadline => {
                    let progress = self.get_progress();
                    return Ok(JobState::from_progress(&self.id, &self.record, &progress, self.record.age()));
                }
                StoredJobState::Running => sleep(POLL_INTERVAL.min(deadline - Instant::now())).await,
            }
        }
    }

    pub async fn cancel(&self) -> Result<Report<CancelResult>> {
        let was_running = self.get_status()? == ReportStatus::Running;
        if let Some(job) = &self.local_job {
            job.cancel().await;
        } else if was_running {
            store::write_stop_request(&self.id, &self.state_directory)?;
            self.wait(STOP_TIMEOUT).await?;
        }

        let job_status = self.get_status()?;
        if job_status == ReportStatus::Running {
            return Err(JobError::StopTimedOut { job_id: self.id.clone(), timeout: STOP_TIMEOUT }.into());
        }

        let outcome = if was_running { "The job was stopped." } else { "The job had already ended." };
        let message = format!("{outcome} wait_job returns its answer and its changes.");
        Ok(self.attach_job_metadata(Report::success(CancelResult { cancelled: was_running, job_status, message })))
    }

    /// Fails with the reason if the job has no checkpoint from which to build a patch.
    pub fn ensure_has_checkpoint(&self) -> Result<()> {
        missing_checkpoint::ensure_has_checkpoint(&self.id, &self.state_directory)
    }

    /// Sets the `job_id` and `project` of `report` to those of this job.
    pub fn attach_job_metadata<T>(&self, report: Report<T>) -> Report<T> {
        self.record.attach_job_metadata(&self.id, report)
    }

    fn load_state(&self) -> Result<StoredJobState> {
        match &self.local_job {
            Some(job) => Ok(job.get_state()),
            None => Ok(store::load_state(&self.id, &self.state_directory)?),
        }
    }

    /// Recovers an orphaned job's changes from its checkpoint, and its answers from its event log.
    async fn build_orphan_report(&self) -> Report<OrphanedJobResult> {
        let mut warnings = Vec::new();
        let work = worker::recover_job_changes(&self.id, &self.state_directory, &mut warnings).await;
        let answers = self.read_logged_answers(&mut warnings).await;

        let body = OrphanedJobResult { answers, work };
        let failure = Failure::internal(format_orphan_message(&body));
        self.attach_job_metadata(Report::from_outcome(Some(failure), body).with_warnings(warnings))
    }

    async fn read_logged_answers(&self, warnings: &mut Vec<Message>) -> Vec<AgentAnswer> {
        let entries = self.read_log_entries(warnings).await.unwrap_or_else(|failure| {
            warnings.push(failure.message);
            Vec::new()
        });

        let mut answers = Vec::new();
        for entry in entries {
            if let JobEvent::Answer(answer) = entry.event {
                answers.push(answer);
            }
        }
        answers
    }
}

fn format_orphan_message(recovered: &OrphanedJobResult) -> Message {
    let mut message = Message::from("The bridge that ran this job ended before the job did.");
    if !recovered.answers.is_empty() {
        message.push(" The answers of the completed turns are included.");
    }

    if recovered.work.is_some() {
        message.push(message!(" Its changes remain: ", Hint::UndoJob, " reverts them, or ", Hint::ResumeJob, "."));
    } else if recovered.answers.is_empty() {
        message.push(" Run the job again.");
    }
    message
}
