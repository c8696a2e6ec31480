//! Integrates the changes that a worker made in a private copy: each is applied, held, or saved in a patch.

use std::path::PathBuf;
use std::{io, mem};

use super::apply::{self, ApplyAssessment, PlannedChanges};
use super::baseline::PrivateCopyPaths;
use super::change::{AttributedChange, Attribution, ChangeSet, PathChange};
use super::checkpoint::{ChangeSummary, Checkpoint};
use super::claim::PathClaim;
use super::full_copy::copy_file;
use super::patch::{PatchAudience, PatchTrees};
use super::storage_error::map_storage_failure;
use super::{ignored, store};
use crate::base::blocking::run_blocking;
use crate::base::failure::{Failure, FailureKind, Result, map_io_failure};
use crate::base::state;
use crate::base::text::format_path_list;
use crate::project::repo_path::{self, RepoPath};

#[derive(Debug, thiserror::Error)]
enum IsolationError {
    #[error(
        "Nothing was applied, because these files changed in the project during the job: {}. The worker's complete \
         change is in {patch_path}. Merge it, or run the job again.",
        format_path_list(.paths)
    )]
    Conflict { paths: Vec<String>, patch_path: PathBuf },
    #[error(
        "Failed to apply or save the worker's changes: {source}. The worker's files are in {copy_root}. Check the free \
         space and the permissions of the project and of the state directory."
    )]
    CommitFailed { copy_root: PathBuf, source: io::Error },
}

impl From<IsolationError> for Failure {
    fn from(error: IsolationError) -> Self {
        let message = error.to_string();
        match error {
            IsolationError::Conflict { paths, .. } => {
                Self::new(FailureKind::Conflict, message).with_detail("paths", paths)
            }
            IsolationError::CommitFailed { .. } => Self::internal(message),
        }
    }
}

/// An isolated job whose worker has exited.
pub struct FinishedIsolatedJob {
    pub checkpoint: Checkpoint,
    pub claim: PathClaim,
    pub copy_paths: PrivateCopyPaths,
    pub has_bridge_died: bool,
}

#[derive(Default)]
struct PartitionedChanges {
    in_scope: Vec<PathChange>,
    /// The changes for the rejected patch.
    rejected: Vec<PathChange>,
    /// Files whose content is not in the pack, so that it exists only in the private copy.
    unstored_paths: Vec<String>,
}

impl PartitionedChanges {
    fn new(changes: Vec<AttributedChange>) -> Self {
        let mut partitioned = Self::default();
        for (change, attribution) in changes {
            match attribution {
                Attribution::IgnoredOutput => {}
                _ if change.find_unstored_reason().is_some() => partitioned.unstored_paths.push(change.display_path()),
                Attribution::InScope => partitioned.in_scope.push(change),
                _ => partitioned.rejected.push(change),
            }
        }
        partitioned
    }
}

impl FinishedIsolatedJob {
    /// Applies the in-scope part of `copy_changes`, unless the job holds it or the bridge crashed, and saves the rest as
    /// a patch. `outside_paths` are the changed paths outside the project, relative to the repository root.
    pub async fn integrate_changes(
        self,
        mut copy_changes: ChangeSet,
        outside_paths: Vec<RepoPath>,
    ) -> Result<ChangeSummary> {
        let to_failure = map_storage_failure("apply the worker's changes", self.checkpoint.state_directory());
        let is_held = self.claim.is_held();
        if is_held {
            self.exclude_tool_directories(&mut copy_changes);
        }

        let rejected_paths = self.list_rejected_paths(&copy_changes, &outside_paths);
        let mut outcome = ChangeSet { rejected_paths, warnings: copy_changes.warnings, ..ChangeSet::default() };
        let PartitionedChanges { in_scope, mut rejected, unstored_paths } = PartitionedChanges::new(copy_changes.files);
        let directories = copy_changes.directories.into_iter().filter(|change| change.is_attributed_to_job).collect();

        let mut assessment = ApplyAssessment::default();
        let mut conflicts = Vec::new();
        if is_held {
            outcome.files = in_scope.into_iter().map(|change| (change, Attribution::InScope)).collect();
            outcome.directories = directories;
        } else {
            let plan = PlannedChanges { files: in_scope.clone(), directories, hard_links: Vec::new() };
            let root = self.claim.root.clone();
            let pack = self.checkpoint.changes_pack();
            assessment = run_blocking(move || apply::assess_changes(&root, &pack, plan)).await.map_err(&to_failure)?;
            conflicts = mem::take(&mut assessment.conflicts);
            if self.has_bridge_died || !conflicts.is_empty() {
                assessment = ApplyAssessment::default();
                rejected.extend(in_scope);
            }
        }

        let patch_path = self.checkpoint.rejected_patch_path();
        if !rejected.is_empty() || !outside_paths.is_empty() {
            self.write_rejected_patch(rejected, outside_paths).await?;
            if self.has_bridge_died && !is_held {
                outcome
                    .warnings
                    .push(format!("Nothing was applied. The worker's changes are in {}.", patch_path.display()));
            }
        }
        if !unstored_paths.is_empty() {
            outcome.warnings.push(format!(
                "These files could not be stored or applied, and remain in {}: {}.",
                self.copy_paths.project_root.display(),
                format_path_list(&unstored_paths)
            ));
        }
        let conflict =
            (!conflicts.is_empty()).then(|| IsolationError::Conflict { paths: conflicts, patch_path }.into());

        run_blocking(move || {
            let outcome = self.commit_outcome(assessment, outcome).map_err(|source| IsolationError::CommitFailed {
                copy_root: self.copy_paths.project_root.clone(),
                source,
            })?;
            if unstored_paths.is_empty() {
                store::discard_checkout(&self.copy_paths.work_tree_root);
            }
            Ok(ChangeSummary { conflict, ..self.checkpoint.summarize_changes(&self.claim, &outcome) })
        })
        .await
    }

    /// Lists the changed paths outside the scope, relative to the project.
    fn list_rejected_paths(&self, copy_changes: &ChangeSet, outside_paths: &[RepoPath]) -> Vec<String> {
        let PrivateCopyPaths { work_tree_root, project_root } = &self.copy_paths;
        outside_paths
            .iter()
            .map(|path| {
                repo_path::format_relative_path(project_root, &repo_path::to_absolute_path(work_tree_root, path))
            })
            .chain(copy_changes.list_paths_with(&[Attribution::ScopeViolation]))
            .collect()
    }

    /// Saves `outcome`. Unless the change is held, also writes `assessment` to the project and adds it to `outcome`.
    fn commit_outcome(&self, assessment: ApplyAssessment, outcome: ChangeSet) -> io::Result<ChangeSet> {
        if self.claim.is_held() {
            self.checkpoint.save_outcome(&outcome)?;
            return Ok(outcome);
        }
        apply::commit_changes(&self.checkpoint, &self.claim.root, &self.checkpoint.changes_pack(), assessment, outcome)
    }

    /// Removes the output of test runs from `changes`, even if the project does not ignore it.
    fn exclude_tool_directories(&self, changes: &mut ChangeSet) {
        let project_root = &self.copy_paths.project_root;
        let tool_directories: Vec<_> = changes
            .directories
            .iter()
            .filter(|change| change.mode_before.is_none())
            .filter(|change| ignored::is_tool_directory(&repo_path::to_absolute_path(project_root, &change.path)))
            .map(|change| change.path.clone())
            .collect();

        changes
            .files
            .retain(|(change, _)| !is_within_any(&change.path, &tool_directories) && !is_bytecode(&change.path));
        changes.directories.retain(|change| !is_within_any(&change.path, &tool_directories));
    }

    async fn write_rejected_patch(&self, changes: Vec<PathChange>, outside_paths: Vec<RepoPath>) -> Result<()> {
        let state_directory = self.checkpoint.state_directory();
        let to_failure = map_io_failure("save the worker's changes as a patch", state_directory);
        let trees =
            PatchTrees::extract(&self.claim.root, self.checkpoint.changes_pack(), changes, state_directory).await?;

        // Files outside the project are not in the pack, so both versions are copied from the work trees.
        let work_tree_roots = [self.claim.find_repository_root(), self.copy_paths.work_tree_root.clone()];
        let side_roots = trees.side_roots();
        run_blocking(move || {
            for (work_tree_root, side_root) in work_tree_roots.iter().zip(&side_roots) {
                for path in &outside_paths {
                    copy_file(work_tree_root, side_root, &repo_path::to_path(path))?;
                }
            }
            Ok(())
        })
        .await
        .map_err(&to_failure)?;

        let patch = trees.create_patch(PatchAudience::User).await?;
        let patch_path = self.checkpoint.rejected_patch_path();
        run_blocking(move || state::write_atomically(&patch_path, &patch)).await.map_err(to_failure)
    }
}

fn is_within_any(path: &[u8], directories: &[RepoPath]) -> bool {
    directories.iter().any(|directory| repo_path::is_within(path, directory))
}

fn is_bytecode(path: &[u8]) -> bool {
    repo_path::to_path(repo_path::get_parent(path)).ends_with("__pycache__")
}
