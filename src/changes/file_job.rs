//! The steps common to undo and apply: locating the project, selecting paths, and writing files as an undoable job.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::slice;

use super::apply::{self, ApplyAssessment, PlannedChanges};
use super::change::{AttributedChange, ChangeSet, PathChange};
use super::checkpoint::Checkpoint;
use super::claim::WriteSet;
use super::pack::ContentPack;
use super::recovery;
use super::reservation::PathReservation;
use super::storage_error::map_storage_failure;
use crate::base::blocking::run_blocking;
use crate::base::failure::{Failure, FailureKind, Result, map_io_failure};
use crate::base::text::format_path_list;
use crate::project::patterns::PathPatterns;
use crate::project::{Project, repo_path, resolve_or_keep};

#[derive(Debug, thiserror::Error)]
enum FileJobError {
    #[error(
        "Nothing was changed: the job's project is no longer at {root}. Retry from the project's new directory, or move \
         the project back."
    )]
    ProjectMoved { root: PathBuf },
    #[error("names {requested_path:?}, but the job changed {}.", format_changed_paths(.changed_paths))]
    UnmatchedPath { requested_path: String, changed_paths: Vec<String> },
}

impl From<FileJobError> for Failure {
    fn from(error: FileJobError) -> Self {
        match error {
            FileJobError::ProjectMoved { .. } => Self::new(FailureKind::Conflict, error.to_string()),
            FileJobError::UnmatchedPath { .. } => Self::invalid_argument("paths", error.to_string()),
        }
    }
}

fn format_changed_paths(paths: &[String]) -> String {
    if paths.is_empty() { "no files".into() } else { format!("only {}", format_path_list(paths)) }
}

/// A job that writes a fixed set of files.
pub struct FileJob<'a> {
    pub project: Project,
    pub job_id: &'a str,
    /// Holds the contents that `plan` refers to.
    pub source_pack: ContentPack,
    pub plan: PlannedChanges,
    pub is_dry_run: bool,
}

impl FileJob<'_> {
    /// Reserves the files and writes them. `build_result` is called first, with the assessment and the job's
    /// warnings, and its failure prevents any write.
    pub async fn run<T: Send + 'static>(
        self,
        build_result: impl FnOnce(&ApplyAssessment, Vec<String>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Self { project, job_id, source_pack, plan, is_dry_run } = self;
        let to_failure = map_storage_failure("change the project's files", &project.state_directory);

        let write_set = WriteSet::Files(plan.files.iter().map(PathChange::display_path).collect());
        let reservation = PathReservation::acquire(&project, job_id, write_set).await?;
        let warnings = recovery::finalize_orphaned_jobs(&reservation.checkpoint.store, &project).await;

        run_blocking(move || {
            let assessment = apply::assess_changes(&project.root, &source_pack, plan).map_err(&to_failure)?;
            let result = build_result(&assessment, warnings)?;
            if !is_dry_run {
                let checkpoint = &reservation.checkpoint;
                apply::commit_changes(checkpoint, &project.root, &source_pack, assessment, ChangeSet::default())
                    .map_err(to_failure)?;
            }
            Ok(result)
        })
        .await
    }
}

/// Returns the project of `checkpoint`. If it has moved to or near `caller_root`, the stored claim is updated.
pub fn locate_job_project(checkpoint: &Checkpoint, caller_root: &Path) -> Result<Project> {
    let to_failure = map_io_failure("record the project's new path", checkpoint.state_directory());
    let mut claim = checkpoint.require_claim()?;
    if let Some(moved_root) = claim.find_moved_root(caller_root) {
        claim.root = resolve_or_keep(&moved_root);
        checkpoint.save_claim(&claim).map_err(to_failure)?;
    }

    if !claim.root.is_dir() {
        return Err(FileJobError::ProjectMoved { root: claim.root }.into());
    }
    Ok(Project::from_root(&claim.root, checkpoint.state_directory()))
}

/// Returns the indexes of the `changes` that match `requested_paths`. Fails if a requested path matches none.
///
/// An exact path matches any change. A directory or a glob never matches another author's.
pub fn match_changed_paths(
    requested_paths: &[String],
    changes: &[AttributedChange],
    project: &Project,
) -> Result<HashSet<usize>> {
    let changed_paths: Vec<_> = changes.iter().map(|(change, _)| change.display_path()).collect();
    let mut selected_indexes = HashSet::new();

    for requested_path in requested_paths {
        // Compare lexically first, because the job may have replaced this path with a link that leaves the project.
        let lexical_path = repo_path::to_relative_string(&project.root.join(requested_path), &project.root);
        if let Some(index) = changed_paths.iter().position(|path| Some(path) == lexical_path.as_ref()) {
            selected_indexes.insert(index);
            continue;
        }

        let pattern = PathPatterns::new(project, "paths", slice::from_ref(requested_path))?;
        let mut matching_indexes = (0..changes.len())
            .filter(|&index| changes[index].1.is_attributable_to_job() && pattern.is_match(&changed_paths[index]))
            .peekable();
        if matching_indexes.peek().is_none() {
            return Err(FileJobError::UnmatchedPath {
                requested_path: requested_path.clone(),
                changed_paths: changed_paths.clone(),
            }
            .into());
        }
        selected_indexes.extend(matching_indexes);
    }
    Ok(selected_indexes)
}
