//! A job that this process runs: its supervision, its result, and the detection of retried calls.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::SetOnce;
use tokio::task::JoinHandle;
use tokio::time::{self, Instant};

use super::store::{FinalResult, JobDirectory, JobRecord, StoredJobState};
use super::{JobError, JobOutput, JobState, POLL_INTERVAL};
use crate::base::failure::Failure;
use crate::job::{CancelReason, JobContext};
use crate::report::{Report, ReportBody, SerializedReport, get_variant_name, to_milliseconds};

/// The maximum wait for a job's admission, which applies even to a caller that does not wait for the result.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);
/// An identical call is a retry only after this delay. Identical calls that arrive together each start a job.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(3);

/// The hash of a call's arguments and its arrival time, by which a retry is detected.
#[derive(Clone, Copy, Debug)]
pub struct CallIdentity {
    pub hash: u64,
    pub arrived_at: Instant,
}

pub struct LocalJob {
    pub job_context: JobContext,
    pub record: JobRecord,
    call_identity: Option<CallIdentity>,
    started_at: Instant,
    /// The number of calls that have waited for this job: the original call and its retries.
    attached_call_count: AtomicUsize,
    result: SetOnce<SerializedReport>,
}

impl LocalJob {
    pub(super) fn new(job_context: JobContext, record: JobRecord, call_identity: Option<CallIdentity>) -> Self {
        Self {
            job_context,
            record,
            call_identity,
            started_at: Instant::now(),
            attached_call_count: AtomicUsize::new(0),
            result: SetOnce::new(),
        }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.started_at.elapsed()
    }

    pub(super) fn get_state(&self) -> StoredJobState {
        self.result.get().cloned().map_or(StoredJobState::Running, StoredJobState::Finished)
    }

    pub(super) fn is_retried_by(&self, call: CallIdentity) -> bool {
        let Some(original_call) = self.call_identity else { return false };
        let is_running = self.result.get().is_none() && !self.job_context.cancellation.is_cancelled();

        is_running && call.hash == original_call.hash && call.arrived_at >= original_call.arrived_at + MIN_RETRY_DELAY
    }

    /// Registers a call that waits for this job, and returns its index for [`Self::cancel_if_latest_call`].
    pub fn attach_call(&self) -> usize {
        self.attached_call_count.fetch_add(1, Ordering::Relaxed)
    }

    /// Handles the host's cancellation of the call `call_index`. A host may cancel a call that it has already retried,
    /// so only a cancellation of the latest call cancels the job.
    pub fn cancel_if_latest_call(&self, call_index: usize) {
        if self.attached_call_count.load(Ordering::Relaxed) == call_index + 1 {
            self.job_context.cancellation.cancel(CancelReason::Host);
        }
    }

    /// Cancels the job on behalf of the caller, and waits until it has a result.
    pub(super) async fn cancel(&self) {
        self.job_context.cancellation.cancel(CancelReason::Caller);
        self.result.wait().await;
    }

    pub async fn wait_for_result(&self) -> SerializedReport {
        self.result.wait().await.clone()
    }

    /// Returns the result, or [`JobState::Running`] if there is none within `timeout`.
    pub async fn wait(&self, timeout: Duration) -> JobState {
        tokio::select! {
            biased;
            result = self.wait_for_result() => JobState::Finished(result),
            () = self.wait_for_admission_and_timeout(timeout) => {
                let progress = self.job_context.event_log.get_progress();
                JobState::from_progress(&self.job_context.job_id, &self.record, &progress, self.elapsed())
            }
        }
    }

    async fn wait_for_admission_and_timeout(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        // A job that is not admitted in time is reported as running.
        let _ = time::timeout(ADMISSION_TIMEOUT, self.job_context.wait_until_admitted()).await;
        time::sleep_until(deadline).await;
    }

    /// Waits for the job's task, then stores and publishes its result. Returns whether the result was stored.
    pub(super) async fn supervise<T: ReportBody>(
        &self,
        join_handle: JoinHandle<JobOutput<T>>,
        job_directory: JobDirectory,
        max_bytes: usize,
    ) -> bool {
        let join_result = tokio::select! {
            join_result = join_handle => join_result,
            never = self.poll_stop_requests(&job_directory) => never,
        };

        let FinalResult { result, is_stored } = match join_result {
            Ok(Ok(report)) => self.store_report(report, job_directory, max_bytes).await,
            Ok(Err(report)) => self.store_report(report, job_directory, max_bytes).await,
            Err(error) => {
                let report = Report::from(Failure::from(JobError::Panicked(error)));
                self.store_report(report, job_directory, max_bytes).await
            }
        };

        self.log_result(&result);
        // This is the only writer, so the cell is empty.
        let _ = self.result.set(result);
        is_stored
    }

    async fn poll_stop_requests(&self, job_directory: &JobDirectory) -> ! {
        loop {
            time::sleep(POLL_INTERVAL).await;
            if job_directory.has_stop_request() {
                self.job_context.cancellation.cancel(CancelReason::Caller);
            }
        }
    }

    async fn store_report<T: ReportBody>(
        &self,
        report: Report<T>,
        job_directory: JobDirectory,
        max_bytes: usize,
    ) -> FinalResult {
        let report = report.with_warnings(self.job_context.take_warnings());
        let report = self.record.attach_job_metadata(&self.job_context.job_id, report);
        job_directory.store_result(&self.record, report, max_bytes, &self.job_context.state_directory).await
    }

    /// Logs only metadata at info level. The content is logged at debug level, which the user must enable.
    fn log_result(&self, result: &SerializedReport) {
        let Report { status, failure, job_id, .. } = result.to_common_fields();

        tracing::info!(
            job_id,
            tool = get_variant_name(self.record.tool),
            agents = self.record.agents.join(","),
            status = get_variant_name(status),
            error = failure.map(|failure| get_variant_name(failure.kind)),
            elapsed_ms = to_milliseconds(self.elapsed()),
            "job ended"
        );
        tracing::debug!(job_id, result = %result.clone().into_json(), "job result");
    }
}
