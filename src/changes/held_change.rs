//! A job's held (unapplied) change: loading it, testing it in a scratch copy, and applying it to the project.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::apply::{self, ApplyAssessment, PlannedChanges};
use super::cache::SnapshotCache;
use super::change::{ChangeSet, PathChange};
use super::checkpoint::Checkpoint;
use super::file_job::{self, FileJob};
use super::private_copy::PrivateCopy;
use super::reservation::PathReservation;
use super::scope::WriteScope;
use super::storage_error::map_storage_failure;
use super::{recovery, store};
use crate::base::blocking::run_blocking;
use crate::base::failure::{Failure, FailureKind, Result, map_io_failure};
use crate::base::message::{Hint, message};
use crate::base::state::{self, StateDirectory};
use crate::base::text::format_path_list;
use crate::git::GitRunner;
use crate::project::{Project, repo_path};
use crate::sandbox::SandboxProgram;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct ApplyRequest {
    pub job_id: String,
    /// Only these paths
    #[serde(default)]
    pub paths: Vec<String>,
}

pub struct ApplyJobOutcome {
    pub files: Vec<String>,
    /// The subset of `files` that was merged with later edits.
    pub merged_files: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum HeldChangeError {
    #[error("names job {job_id}, which holds no change.")]
    NotHeld { job_id: String },
    #[error("Failed to copy the project: git no longer tracks {root}. Restore its repository.")]
    MissingRepository { root: PathBuf },
    #[error("The held change conflicts with later edits to {}.", format_path_list(.paths))]
    CopyConflict { paths: Vec<String> },
    #[error("Nothing was applied, because the held change conflicts with later edits to {}.", format_path_list(.paths))]
    ApplyConflict { paths: Vec<String> },
    #[error("Nothing was applied: the project already contains the held change.")]
    AlreadyApplied,
}

impl From<HeldChangeError> for Failure {
    fn from(error: HeldChangeError) -> Self {
        let cause = error.to_string();
        match error {
            HeldChangeError::NotHeld { .. } => Self::invalid_argument(
                "job_id",
                message!(cause, " Only a proof or a job with ", Hint::HoldChange, " holds one."),
            ),
            HeldChangeError::MissingRepository { .. } => Self::internal(cause),
            HeldChangeError::CopyConflict { paths } | HeldChangeError::ApplyConflict { paths } => {
                Self::new(FailureKind::Conflict, format!("{cause} Revert those edits, or run the job again."))
                    .with_detail("paths", paths)
            }
            HeldChangeError::AlreadyApplied => Self::new(FailureKind::NoChanges, cause),
        }
    }
}

pub struct HeldChange {
    checkpoint: Checkpoint,
    outcome: ChangeSet,
}

/// How to handle a file in which a later edit overlaps the held change.
#[derive(Clone, Copy, PartialEq)]
pub enum OnConflict {
    Fail,
    Overwrite,
}

/// A fresh private copy of the project with all or part of a held change applied. Deleted on drop.
pub struct ScratchCopy(PrivateCopy);

impl ScratchCopy {
    pub fn project(&self) -> &Project {
        &self.0.project
    }
}

impl Drop for ScratchCopy {
    fn drop(&mut self) {
        store::discard_checkout(&self.0.paths.work_tree_root);
    }
}

impl HeldChange {
    /// Loads the held change of the ended job `job_id`. Fails if the job holds none.
    pub async fn find(job_id: &str, state_directory: &StateDirectory) -> Result<Self> {
        let held_change = Self::find_if_held(job_id, state_directory).await?;
        Ok(held_change.ok_or_else(|| HeldChangeError::NotHeld { job_id: job_id.to_owned() })?)
    }

    /// Returns `None` only if the job's claim is intact and is not that of a held change.
    pub async fn find_if_held(job_id: &str, state_directory: &StateDirectory) -> Result<Option<Self>> {
        let checkpoint = Checkpoint::find_ended(job_id, state_directory)?;
        if !checkpoint.require_claim()?.is_held() {
            return Ok(None);
        }
        Ok(Some(Self { outcome: recovery::load_finalized_outcome(&checkpoint).await?, checkpoint }))
    }

    /// Loads the held change of a running job whose worker has finished, so that its checks can run.
    pub async fn from_reservation(reservation: &PathReservation) -> Result<Self> {
        let checkpoint = reservation.checkpoint.clone();
        run_blocking(move || Ok(Self { outcome: checkpoint.load_outcome()?, checkpoint }))
            .await
            .map_err(|source| reservation.checkpoint.wrap_load_error(source).into())
    }

    /// Copies `project` in its current state, and applies the change to each path for which `is_selected` is true.
    pub async fn create_scratch_copy(
        &self,
        project: &Project,
        sandbox_program: Option<&SandboxProgram>,
        is_selected: impl Fn(&str) -> bool,
        on_conflict: OnConflict,
    ) -> Result<ScratchCopy> {
        let store = &self.checkpoint.store;
        let git = GitRunner::for_project(project)
            .ok_or_else(|| HeldChangeError::MissingRepository { root: project.root.clone() })?;
        let lazy_snapshot = async {
            let cache = SnapshotCache::open(store, &project.root)
                .await
                .map_err(map_io_failure("create the private copy", &project.state_directory))?;
            let snapshot = cache.capture_snapshot(&git, &WriteScope::default(), None).await?;
            snapshot.ok_or_else(|| HeldChangeError::MissingRepository { root: project.root.clone() }.into())
        };

        let copy_root = store.checkouts_directory().join(state::generate_id());
        let copy =
            ScratchCopy(PrivateCopy::create(&git, project, copy_root, sandbox_program, &[], lazy_snapshot).await?);
        self.apply_to_copy(&copy.0, &project.root, is_selected, on_conflict).await?;
        Ok(copy)
    }

    /// Applies this change to the private copy of a job that resumes this one, so that its worker can continue from it.
    pub(super) async fn apply_to_resumed_copy(&self, copy: &PrivateCopy, project_root: &Path) -> Result<()> {
        match self.apply_to_copy(copy, project_root, |_| true, OnConflict::Fail).await {
            // The change was applied to the project and then edited there, so the copy already includes it.
            Err(failure) if failure.kind == FailureKind::Conflict && self.checkpoint.load_apply_job_id()?.is_some() => {
                Ok(())
            }
            result => result,
        }
    }

    async fn apply_to_copy(
        &self,
        copy: &PrivateCopy,
        project_root: &Path,
        is_selected: impl Fn(&str) -> bool,
        on_conflict: OnConflict,
    ) -> Result<()> {
        let selected_changes: Vec<_> = self
            .outcome
            .files
            .iter()
            .map(|(change, _)| change)
            .filter(|change| is_selected(&change.display_path()))
            .collect();
        let plan =
            PlannedChanges { files: selected_changes.iter().copied().cloned().collect(), ..PlannedChanges::default() };

        let root = project_root.to_owned();
        let pack = self.checkpoint.changes_pack();
        let mut assessment = run_blocking(move || apply::assess_changes(&root, &pack, plan))
            .await
            .map_err(map_storage_failure("read the held change", self.checkpoint.state_directory()))?;
        if on_conflict == OnConflict::Fail && !assessment.conflicts.is_empty() {
            return Err(HeldChangeError::CopyConflict { paths: assessment.conflicts }.into());
        }

        let conflicting_changes =
            selected_changes.into_iter().filter(|change| assessment.conflicts.contains(&change.display_path()));
        assessment.pending.files.extend(conflicting_changes.cloned());
        copy.apply_changes(project_root, self.checkpoint.changes_pack(), assessment).await
    }
}

/// Applies the held change of `request.job_id` as the new job `apply_job_id`, which can be undone. `caller_root` is the
/// caller's project, and is used to find the job's project if that has moved.
pub async fn apply_job(
    request: ApplyRequest,
    apply_job_id: &str,
    caller_root: &Path,
    state_directory: &StateDirectory,
) -> Result<ApplyJobOutcome> {
    let HeldChange { checkpoint, outcome } = HeldChange::find(&request.job_id, state_directory).await?;
    let project = file_job::locate_job_project(&checkpoint, caller_root)?;
    let plan = plan_apply(outcome, &project, &request.paths)?;

    let job =
        FileJob { project, job_id: apply_job_id, source_pack: checkpoint.changes_pack(), plan, is_dry_run: false };
    let mut apply_outcome = job.run(build_apply_outcome).await?;

    // The files are already written, so this is not a failure of the apply.
    if let Err(error) = checkpoint.save_apply_job_id(apply_job_id) {
        apply_outcome.warnings.push(format!(
            "Failed to write {}: {error}. To revert the change, undo job {apply_job_id} instead of job {}.",
            checkpoint.apply_record_path().display(),
            checkpoint.job_id
        ));
    }
    Ok(apply_outcome)
}

/// Selects the changes that match `requested_paths`, or all changes if it is empty.
fn plan_apply(outcome: ChangeSet, project: &Project, requested_paths: &[String]) -> Result<PlannedChanges> {
    let selects_all = requested_paths.is_empty();
    let selected_indexes = file_job::match_changed_paths(requested_paths, &outcome.files, project)?;
    let files: Vec<_> = outcome
        .files
        .into_iter()
        .enumerate()
        .filter(|(index, _)| selects_all || selected_indexes.contains(index))
        .map(|(_, (change, _))| change)
        .collect();

    let ancestors: HashSet<_> = files.iter().flat_map(|change| repo_path::iter_ancestors(&change.path)).collect();
    let directories =
        outcome.directories.into_iter().filter(|change| selects_all || ancestors.contains(&change.path[..])).collect();
    Ok(PlannedChanges { files, directories, hard_links: Vec::new() })
}

/// Fails if `assessment` has conflicts or nothing to write.
fn build_apply_outcome(assessment: &ApplyAssessment, warnings: Vec<String>) -> Result<ApplyJobOutcome> {
    if !assessment.conflicts.is_empty() {
        return Err(HeldChangeError::ApplyConflict { paths: assessment.conflicts.clone() }.into());
    }
    if assessment.is_empty() {
        return Err(HeldChangeError::AlreadyApplied.into());
    }

    Ok(ApplyJobOutcome {
        files: assessment.pending.files.iter().map(PathChange::display_path).collect(),
        merged_files: assessment.list_merged_paths(),
        warnings,
    })
}
