//! Runs a call as a job, which continues when its caller stops waiting and whose result is stored on disk.

mod allocator;
mod error;
mod job_handle;
mod listing;
mod local_job;
mod missing_checkpoint;
mod store;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use tokio_util::task::TaskTracker;

pub use self::error::JobError;
pub use self::job_handle::{JobHandle, JobState};
pub use self::listing::{JobLister, build_job_list, resolve_job_id};
pub use self::local_job::{CallIdentity, LocalJob};
pub use self::missing_checkpoint::ensure_has_checkpoint;
use self::store::JobDirectory;
pub use self::store::{JobRecord, prune_expired_jobs};
use crate::base::failure::Result;
use crate::base::state::StateDirectory;
use crate::job::{CancelReason, CancelToken, JobContext};
use crate::report::{EmptyBody, Report, ReportBody};

/// The interval at which a job polls for a stop request, and at which another bridge polls for the job's result.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A shorter job cannot have allocated enough memory to justify trimming the heap.
const MIN_DURATION_FOR_TRIM: Duration = Duration::from_millis(50);

/// The report of a job. `Err` if the job failed before it produced a `T`.
type JobOutput<T> = Result<Report<T>, Report<EmptyBody>>;

pub struct JobManager {
    /// By job id: the running jobs, and the finished jobs whose result could not be stored.
    local_jobs: Arc<DashMap<String, Arc<LocalJob>>>,
    task_tracker: TaskTracker,
    shutdown_token: CancelToken,
    state_directory: StateDirectory,
}

impl JobManager {
    pub fn new(state_directory: StateDirectory) -> Self {
        Self {
            local_jobs: Arc::default(),
            task_tracker: TaskTracker::new(),
            shutdown_token: CancelToken::default(),
            state_directory,
        }
    }

    /// Spawns `run_job`, which must return soon after its context is cancelled. The result is truncated to `max_bytes`.
    ///
    /// If `call_identity` is a retry of a call whose job is still running, returns that job and drops `run_job`.
    pub fn start_job<T, F>(
        &self,
        record: JobRecord,
        call_identity: Option<CallIdentity>,
        max_bytes: usize,
        run_job: impl FnOnce(JobContext) -> F,
    ) -> Arc<LocalJob>
    where
        T: ReportBody,
        F: Future<Output = JobOutput<T>> + Send + 'static,
    {
        if let Some(call_identity) = call_identity
            && let Some(job) = self.local_jobs.iter().find(|job| job.is_retried_by(call_identity))
        {
            return job.clone();
        }

        allocator::set_trim_threshold();
        let job_context = JobContext::new(self.shutdown_token.child_token(), self.state_directory.clone());
        let job_directory = JobDirectory::create(&job_context, &record);
        let job = Arc::new(LocalJob::new(job_context.clone(), record, call_identity));
        self.local_jobs.insert(job_context.job_id.clone(), job.clone());

        let join_handle = tokio::spawn(run_job(job_context));
        let local_jobs = self.local_jobs.clone();
        let supervised_job = job.clone();
        self.task_tracker.spawn(async move {
            let is_stored = supervised_job.supervise(join_handle, job_directory, max_bytes).await;
            if is_stored {
                local_jobs.remove(&supervised_job.job_context.job_id);
            }
            if supervised_job.elapsed() > MIN_DURATION_FOR_TRIM {
                tokio::task::spawn_blocking(allocator::release_free_memory);
            }
        });
        job
    }

    /// Finds a job of any bridge. `id_prefix` is resolved by [`resolve_job_id`].
    pub fn find_job(&self, id_prefix: &str, project_root: &Path) -> Result<JobHandle> {
        let job_id = resolve_job_id(id_prefix, project_root, &self.state_directory)?;
        let local_job = self.local_jobs.get(&job_id).map(|job| job.clone());

        JobHandle::open(job_id, local_job, &self.state_directory)
    }

    /// Cancels every job, and returns when each has stored its result.
    pub async fn shut_down(&self) {
        self.shutdown_token.cancel(CancelReason::Shutdown);
        self.task_tracker.close();
        self.task_tracker.wait().await;
    }
}
