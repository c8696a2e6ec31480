//! The errors of finding and reading stored checkpoint data.

use std::io;
use std::path::PathBuf;

use crate::base::failure::{Failure, FailureKind, map_io_failure};
use crate::base::message::{Hint, message};
use crate::base::state::StateDirectory;

#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error("Job {job_id} is still running. Wait for it, or cancel it first.")]
    JobRunning { job_id: String },
    #[error(
        "Job {job_id:?} has no checkpoint. Checkpoints are stored for 7 days, for each `implement` job, apply and undo \
         in a git repository."
    )]
    NotFound { job_id: String },
    #[error(
        "Failed to load the checkpoint of job {job_id}: {source}. Repair or restore {directory}, or delete it to \
         discard the job's recorded changes."
    )]
    Unreadable { job_id: String, directory: PathBuf, source: io::Error },
    #[error(
        "Failed to load {path}, which records the job that applied the held change of job {job_id}: {source}. To \
         revert the change, undo the apply job by its id. Otherwise delete the file."
    )]
    UnreadableApplyRecord { job_id: String, path: PathBuf, source: io::Error },
    #[error(
        "Failed to complete the interrupted write of job {job_id}, because its project is inaccessible: {source}. Move \
         the project back, or undo the job from the project's new directory."
    )]
    ProjectInaccessible { job_id: String, source: io::Error },
}

impl From<CheckpointError> for Failure {
    fn from(error: CheckpointError) -> Self {
        match error {
            CheckpointError::JobRunning { .. } => Self::new(FailureKind::ScopeConflict, error.to_string()),
            CheckpointError::NotFound { .. } => {
                Self::new(FailureKind::UnknownJob, message!(error.to_string(), " List jobs with ", Hint::ListJobs, "."))
            }
            _ => Self::internal(error.to_string()),
        }
    }
}

/// Stored data that cannot be used. Converts to an [`io::Error`] of kind `InvalidData`.
#[derive(Debug, thiserror::Error)]
pub enum CorruptionError {
    #[error("{path} is damaged, or needs a newer acp-bridge")]
    DamagedRecord { path: PathBuf },
    #[error("{path} is damaged (a stored file is unreadable or does not match its hash)")]
    DamagedPack { path: PathBuf },
    #[error("the checkpoint is damaged: {path} is missing")]
    MissingPack { path: PathBuf },
}

impl From<CorruptionError> for io::Error {
    fn from(error: CorruptionError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

/// Like [`map_io_failure`], but gives the fix that applies if the cause is a [`CorruptionError`].
pub fn map_storage_failure<'a>(
    operation: &'a str,
    state_directory: &StateDirectory,
) -> impl Fn(io::Error) -> Failure + use<'a> {
    let to_io_failure = map_io_failure(operation, state_directory);
    move |error| match error.downcast::<CorruptionError>() {
        Ok(corruption) => Failure::internal(format!(
            "Failed to {operation}: {corruption}. The job's recorded changes are unusable unless that file is restored."
        )),
        Err(error) => to_io_failure(error),
    }
}
