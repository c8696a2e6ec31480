//! Reverts a job's changes while preserving those of other authors.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use super::apply::{ApplyAssessment, PlannedChanges};
use super::change::{self, Attribution, ChangeSet, DirectoryChange, FileVersion, PathChange};
use super::checkpoint::Checkpoint;
use super::file_job::{self, FileJob};
use super::{recovery, warnings};
use crate::base::blocking::run_blocking;
use crate::base::failure::{Failure, FailureKind, Result};
use crate::base::message::{Hint, message};
use crate::base::state::StateDirectory;
use crate::base::text::format_path_list;
use crate::project::{Project, repo_path};

const LAST_COPY_SUFFIX: &[u8] = b".last-copy";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct UndoRequest {
    pub job_id: String,
    /// Only these paths. The one way to restore a change outside the job's scope.
    #[serde(default)]
    pub paths: Vec<String>,
    /// Say what would happen, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UndoOutcome {
    pub restored: Vec<String>,
    /// The files that the job had created.
    pub removed: Vec<String>,
    /// The subset of `restored` that was merged with later edits.
    pub merged: Vec<String>,
    /// The paths that the job may have changed but that were not reverted. `warnings` gives the reasons.
    pub not_restored: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum UndoError {
    #[error("Nothing was undone: the change of job {job_id} is held, and was never applied.")]
    NeverApplied { job_id: String },
    #[error("Nothing was undone, because later edits to these files overlap the job's: {}.", format_path_list(.paths))]
    Conflict { paths: Vec<String> },
    #[error("Nothing was undone: the files are already as they were before the job.")]
    AlreadyReverted,
    #[error("The job has no changes in its scope to revert.")]
    NoChanges { warnings: Vec<String> },
}

impl From<UndoError> for Failure {
    fn from(error: UndoError) -> Self {
        let cause = error.to_string();
        match error {
            UndoError::NeverApplied { .. } => Self::new(FailureKind::NoChanges, cause),
            UndoError::Conflict { paths } => {
                let message = message!(
                    cause,
                    " Undo the later change first, or revert only the other files with ",
                    Hint::UndoPaths,
                    "."
                );
                Self::new(FailureKind::Conflict, message).with_detail("paths", paths)
            }
            UndoError::AlreadyReverted => Self::new(FailureKind::Conflict, cause),
            UndoError::NoChanges { warnings } => {
                Self::new(FailureKind::NoChanges, [cause].into_iter().chain(warnings).join(" "))
            }
        }
    }
}

/// Reverts `request.job_id` as the new job `undo_job_id`, which can itself be undone. `caller_root` is the caller's
/// project, and is used to find the job's project if that has moved.
pub async fn undo_job(
    request: UndoRequest,
    undo_job_id: &str,
    caller_root: &Path,
    state_directory: &StateDirectory,
) -> Result<UndoOutcome> {
    let checkpoint = find_checkpoint_to_undo(&request.job_id, state_directory)?;
    let project = file_job::locate_job_project(&checkpoint, caller_root)?;
    let outcome = recovery::load_finalized_outcome(&checkpoint).await?;
    let source_pack = checkpoint.select_outcome_pack(&outcome);

    let (plan, mut undo_outcome) = run_blocking({
        let project = project.clone();
        move || plan_undo(outcome, &project, &request.paths)
    })
    .await?;

    let job = FileJob { project, job_id: undo_job_id, source_pack, plan, is_dry_run: request.dry_run };
    job.run(move |assessment, warnings| {
        undo_outcome.warnings.extend(warnings);
        complete_undo_outcome(undo_outcome, assessment)
    })
    .await
}

/// For a held change, returns the checkpoint of the job that applied it.
fn find_checkpoint_to_undo(job_id: &str, state_directory: &StateDirectory) -> Result<Checkpoint> {
    let checkpoint = Checkpoint::find_ended(job_id, state_directory)?;
    if !checkpoint.require_claim()?.is_held() {
        return Ok(checkpoint);
    }

    let apply_job_id = checkpoint.load_apply_job_id()?.ok_or(UndoError::NeverApplied { job_id: checkpoint.job_id })?;
    Checkpoint::find_ended(&apply_job_id, state_directory)
}

/// Adds the paths of `assessment` to `undo_outcome`. Fails if it has conflicts or nothing to write.
fn complete_undo_outcome(mut undo_outcome: UndoOutcome, assessment: &ApplyAssessment) -> Result<UndoOutcome> {
    if !assessment.conflicts.is_empty() {
        return Err(UndoError::Conflict { paths: assessment.conflicts.clone() }.into());
    }
    if assessment.is_empty() {
        return Err(UndoError::AlreadyReverted.into());
    }

    for change in &assessment.pending.files {
        if change.is_deletion() {
            undo_outcome.removed.push(change.display_path());
        } else {
            undo_outcome.restored.push(change.display_path());
        }
    }
    undo_outcome.merged = assessment.list_merged_paths();
    Ok(undo_outcome)
}

/// The job's file changes, grouped by how the undo treats them.
#[derive(Default)]
struct FileUndoPlan {
    reversed_changes: Vec<PathChange>,
    /// Changes that cannot be reverted, because their contents are not stored.
    unstored_changes: Vec<PathChange>,
    /// Files that are preserved because they may hold the only copy of their content.
    last_copy_paths: Vec<String>,
    /// Changes that may be another author's, and are reverted only on request.
    unrequested_paths: Vec<String>,
}

impl FileUndoPlan {
    fn add_change(&mut self, change: PathChange, attribution: Attribution, selection: Selection) {
        let is_reported_if_unselected =
            matches!(attribution, Attribution::ScopeViolation | Attribution::Ambiguous | Attribution::CheckOutput);
        match selection {
            Selection::Unselected if !is_reported_if_unselected => {}
            _ if change.find_unstored_reason().is_some() => self.unstored_changes.push(change),
            Selection::Unselected => self.unrequested_paths.push(change.display_path()),
            Selection::Selected => self.reversed_changes.push(change.into_reversed()),
            Selection::LastCopy if change.is_creation() => self.last_copy_paths.push(change.display_path()),
            Selection::LastCopy => {
                // The moved file replaced one that must be restored, so it is preserved under another name.
                let path = [&change.path[..], LAST_COPY_SUFFIX].concat();
                self.last_copy_paths.push(repo_path::to_string_lossy(&path));
                self.reversed_changes.push(PathChange {
                    path,
                    before: FileVersion::default(),
                    after: change.after.clone(),
                });
                self.reversed_changes.push(change.into_reversed());
            }
        }
    }

    fn collect_warnings(&self) -> Vec<String> {
        let mut warnings = warnings::format_unstored_warnings(self.unstored_changes.iter());
        warnings.extend(warnings::format_path_warning(
            "These files were moved from a path that is not stored, and were kept because each may be the last copy",
            &self.last_copy_paths,
        ));
        warnings.extend(warnings::format_path_warning(
            "These changes may not be the job's, and are reverted only if the undo names their paths",
            &self.unrequested_paths,
        ));
        warnings
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Selection {
    Unselected,
    Selected,
    /// Selected, but the file is the destination of a move whose source cannot be restored.
    LastCopy,
}

/// Returns the reversed changes to write, and an [`UndoOutcome`] that describes the changes that are not reverted.
fn plan_undo(
    outcome: ChangeSet,
    project: &Project,
    requested_paths: &[String],
) -> Result<(PlannedChanges, UndoOutcome)> {
    let selects_all = requested_paths.is_empty();
    let requested_indexes = file_job::match_changed_paths(requested_paths, &outcome.files, project)?;
    let mut selections = vec![Selection::Unselected; outcome.files.len()];
    for (index, (_, attribution)) in outcome.files.iter().enumerate() {
        if requested_indexes.contains(&index) || (selects_all && *attribution == Attribution::InScope) {
            selections[index] = Selection::Selected;
        }
    }
    select_move_sources(&outcome, &mut selections);

    let mut file_plan = FileUndoPlan::default();
    for ((change, attribution), selection) in outcome.files.into_iter().zip(selections) {
        file_plan.add_change(change, attribution, selection);
    }
    let warnings = file_plan.collect_warnings();
    let FileUndoPlan { reversed_changes: files, unstored_changes, last_copy_paths, unrequested_paths } = file_plan;

    let ancestors: HashSet<_> = files.iter().flat_map(|change| repo_path::iter_ancestors(&change.path)).collect();
    let directories: Vec<_> = outcome
        .directories
        .into_iter()
        .filter(|change| {
            if ancestors.contains(&change.path[..]) {
                change.is_attributed_to_job || change.mode_after.is_none()
            } else {
                change.is_attributed_to_job && selects_all
            }
        })
        .map(DirectoryChange::into_reversed)
        .collect();

    // With warnings, some files stay, so the directories that the undo would remove may not be empty.
    if files.is_empty() && directories.iter().all(|change| change.mode_after.is_none() && !warnings.is_empty()) {
        return Err(UndoError::NoChanges { warnings }.into());
    }

    let not_restored =
        [change::list_reported_paths(unstored_changes.iter()), last_copy_paths, unrequested_paths].concat();
    let plan = PlannedChanges { files, directories, hard_links: outcome.hard_links };
    Ok((plan, UndoOutcome { not_restored, warnings, ..UndoOutcome::default() }))
}

/// Selects the source of each selected move, or marks its destination as [`Selection::LastCopy`] if the source cannot be
/// restored. Reverting only the destination would delete the content from the project.
///
/// `selections` has one element for each of `outcome.files`.
fn select_move_sources(outcome: &ChangeSet, selections: &mut [Selection]) {
    let mut index_by_old_inode = HashMap::new();
    let mut index_by_deleted_hash = HashMap::new();
    let mut unstored_sizes = HashSet::new();
    for (index, (change, attribution)) in outcome.files.iter().enumerate() {
        let Some(old_entry) = &change.before.entry else { continue };
        if change.find_unstored_reason().is_some() {
            unstored_sizes.insert(old_entry.file.stat.len);
        } else if attribution.is_attributable_to_job() {
            index_by_old_inode.insert(old_entry.file.stat.inode, index);
            if change.is_deletion()
                && let Some(content) = old_entry.content()
            {
                index_by_deleted_hash.insert(content.hash, index);
            }
        }
    }

    let moved_in_paths: HashSet<_> = outcome.moved_in.iter().collect();
    let mut pending_indexes: Vec<_> =
        selections.iter().positions(|selection| *selection == Selection::Selected).collect();
    while let Some(index) = pending_indexes.pop() {
        let (change, _) = &outcome.files[index];
        let Some(new_entry) = change.after.entry.as_ref().filter(|entry| entry.file.stat.len > 0) else { continue };
        let stat = new_entry.file.stat;
        let is_moved_in = moved_in_paths.contains(&change.path);

        // On Windows every file has inode 0.
        let source_index = index_by_old_inode
            .get(&stat.inode)
            .filter(|_| is_moved_in && stat.inode != 0)
            .or_else(|| index_by_deleted_hash.get(&new_entry.content()?.hash));
        if let Some(&source_index) = source_index {
            if selections[source_index] == Selection::Unselected {
                selections[source_index] = Selection::Selected;
                pending_indexes.push(source_index);
            }
        } else if is_moved_in || (change.is_creation() && unstored_sizes.contains(&stat.len)) {
            selections[index] = Selection::LastCopy;
        }
    }
}
