//! The errors of finding, loading and stopping a job.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::base::failure::{Failure, FailureKind};
use crate::base::message::{Hint, message};

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error("There is no such job: {job_id:?}. Jobs are retained for 7 days.")]
    NotFound { job_id: String },
    /// The text continues a sentence that begins with the argument's name.
    #[error("is {id_prefix:?}, which is a prefix of several job ids. Pass a longer prefix.")]
    AmbiguousPrefix { id_prefix: String },
    #[error(
        "Failed to load job {job_id}: {source}. Run the job again. To remove it from the list of jobs, delete {}.",
        job_directory.display()
    )]
    Unreadable { job_id: String, job_directory: PathBuf, source: io::Error },
    #[error("Failed to list the stored jobs: {0}. Check the permissions of that directory.")]
    ListFailed(#[source] io::Error),
    #[error("Failed to write the stop request for job {job_id} to {}: {source}.", path.display())]
    StopRequestFailed { job_id: String, path: PathBuf, source: io::Error },
    #[error(
        "Job {job_id} is still running {} s after the stop request. The bridge that runs it may be suspended with its \
         host: resume or quit that host.",
        timeout.as_secs()
    )]
    StopTimedOut { job_id: String, timeout: Duration },
    #[error("The job ended with an internal error: {0}. The bridge's stderr has the details.")]
    Panicked(#[source] tokio::task::JoinError),
}

impl From<JobError> for Failure {
    fn from(error: JobError) -> Self {
        let text = error.to_string();
        match error {
            JobError::NotFound { .. } => {
                Self::new(FailureKind::UnknownJob, message!(text, " ", Hint::ListJobs, " lists the recent ones."))
            }
            JobError::AmbiguousPrefix { .. } => Self::invalid_argument("job_id", text),
            JobError::Unreadable { .. } => Self::new(FailureKind::UnknownJob, text),
            JobError::StopTimedOut { .. } => Self::new(FailureKind::Timeout, text),
            JobError::ListFailed(_) | JobError::StopRequestFailed { .. } | JobError::Panicked(_) => {
                Self::internal(text)
            }
        }
    }
}
