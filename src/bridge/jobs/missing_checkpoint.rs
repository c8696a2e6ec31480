//! Explains why a stored job has no checkpoint, and therefore no change to show, undo or apply.

use super::JobError;
use super::store::{self, JobRecord, StoredJobState};
use crate::base::failure::{Failure, FailureKind, Result};
use crate::base::state::StateDirectory;
use crate::project::Project;
use crate::report::job::BridgeTool;
use crate::report::proof::ProofResult;
use crate::report::work::{UndoResult, WorkerMode, WorkerResult};
use crate::report::{ReportStatus, SerializedReport, get_variant_name};
use crate::{changes, git};

#[derive(Debug, thiserror::Error)]
#[error("Job {job_id} {reason}.")]
struct NoCheckpointError {
    job_id: String,
    reason: NoCheckpointReason,
}

#[derive(Debug, thiserror::Error)]
enum NoCheckpointReason {
    /// The value is the kind of job, with its article.
    #[error("is {0}, which changes no files, so it has no change to show, undo or apply")]
    ReadOnly(String),
    #[error("is still running and has changed no files so far. Wait for it or cancel it first")]
    Running,
    #[error("ended without recording a change to any file, so it has no change to show, undo or apply")]
    NoRecordedChanges,
    #[error("is an `implement` job in a project that is not a git repository, so its changes were not recorded")]
    NotUnderGit,
    #[error("has a change that cannot be shown, undone or applied, because its checkpoint was deleted or pruned")]
    Deleted,
}

impl From<NoCheckpointError> for Failure {
    fn from(error: NoCheckpointError) -> Self {
        let kind = match error.reason {
            NoCheckpointReason::Deleted => FailureKind::UnknownJob,
            NoCheckpointReason::Running => FailureKind::ScopeConflict,
            _ => FailureKind::NoChanges,
        };
        Self::new(kind, error.to_string())
    }
}

/// Fails with the reason if job `job_id` has no checkpoint.
pub fn ensure_has_checkpoint(job_id: &str, state_directory: &StateDirectory) -> Result<()> {
    // A checkpoint is usable on its own, so a missing or damaged job record matters only if there is none.
    if changes::has_checkpoint(job_id, state_directory)? {
        return Ok(());
    }

    let record = store::load_record(job_id, state_directory)?;
    let reason = find_reason(job_id, &record, state_directory)?;
    Err(NoCheckpointError { job_id: job_id.to_owned(), reason }.into())
}

fn find_reason(
    job_id: &str,
    record: &JobRecord,
    state_directory: &StateDirectory,
) -> Result<NoCheckpointReason, JobError> {
    let read_only_kind = match record.tool {
        BridgeTool::Review => Some("a review"),
        BridgeTool::AskPair | BridgeTool::ContinuePair => Some("a consultation of a pair"),
        BridgeTool::ConsultPanel => Some("a consultation of a panel"),
        _ => None,
    };
    if let Some(job_kind) = read_only_kind {
        return Ok(NoCheckpointReason::ReadOnly(job_kind.into()));
    }

    Ok(match store::load_state(job_id, state_directory)? {
        StoredJobState::Running => NoCheckpointReason::Running,
        StoredJobState::Orphaned => NoCheckpointReason::NoRecordedChanges,
        StoredJobState::Finished(result) if record.tool.is_worker_tool() => {
            find_worker_reason(&result, &Project::from_root(&record.project, state_directory))
        }
        StoredJobState::Finished(result) => find_other_reason(record.tool, &result),
    })
}

fn find_worker_reason(result: &SerializedReport, project: &Project) -> NoCheckpointReason {
    let Some(WorkerResult { run: Some(run), changed_files }) = result.to_report().body else {
        return NoCheckpointReason::NoRecordedChanges;
    };

    if run.mode != WorkerMode::Implement {
        NoCheckpointReason::ReadOnly(format!("a read-only worker job in `{}` mode", get_variant_name(run.mode)))
    } else if !changed_files.is_empty() {
        NoCheckpointReason::Deleted
    } else if git::is_under_git(project) {
        NoCheckpointReason::NoRecordedChanges
    } else {
        NoCheckpointReason::NotUnderGit
    }
}

/// Returns the reason for a finished undo, apply or proof.
fn find_other_reason(tool: BridgeTool, result: &SerializedReport) -> NoCheckpointReason {
    if result.to_common_fields().status == ReportStatus::Failed {
        return NoCheckpointReason::NoRecordedChanges;
    }

    match tool {
        BridgeTool::UndoJob if result.to_report::<UndoResult>().body.is_some_and(|undo| undo.dry_run) => {
            NoCheckpointReason::ReadOnly("a dry run of an undo".into())
        }
        BridgeTool::ProveFinding
            if result.to_report::<ProofResult>().body.is_some_and(|proof| proof.prover.is_none()) =>
        {
            NoCheckpointReason::ReadOnly("a rerun of a stored proof".into())
        }
        _ => NoCheckpointReason::Deleted,
    }
}
