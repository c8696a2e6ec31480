//! The warnings about a stage's changes, which cover what the result's path lists cannot express.

use std::collections::{BTreeSet, HashSet};

use super::change::{self, Attribution, ChangeSet, JobStage, PathChange};
use super::claim::PathClaim;
use super::snapshot::{HeadState, ProjectScan, ProjectSnapshot};
use crate::base::text::{format_path_list, take_first_chars};
use crate::project::repo_path::{self, RepoPath};

const ABBREVIATED_COMMIT_LENGTH: usize = 12;

/// Returns `description` followed by `paths`, or `None` if `paths` is empty.
pub fn format_path_warning(description: &str, paths: &[String]) -> Option<String> {
    (!paths.is_empty()).then(|| format!("{description}: {}.", format_path_list(paths)))
}

pub fn to_display_paths<'a>(paths: impl IntoIterator<Item = &'a RepoPath>) -> Vec<String> {
    paths.into_iter().map(|path| repo_path::to_string_lossy(path)).collect()
}

/// Returns one warning for each reason why the contents of some `changes` are not stored.
pub fn format_unstored_warnings<'a>(changes: impl Iterator<Item = &'a PathChange> + Clone) -> Vec<String> {
    let reasons: BTreeSet<_> = changes.clone().filter_map(PathChange::find_unstored_reason).collect();

    let mut warnings = Vec::new();
    for reason in reasons {
        let paths =
            change::list_reported_paths(changes.clone().filter(|change| change.find_unstored_reason() == Some(reason)));
        warnings.extend(format_path_warning(&format!("These files {reason}, so an undo cannot restore them"), &paths));
    }
    warnings
}

/// Returns the warnings for a stage that ran in a private copy.
pub fn collect_private_copy_warnings(claim: &PathClaim, before: &ProjectSnapshot, after: &ProjectScan) -> Vec<String> {
    let new_directories = list_new_skipped_directories(claim, before, after);
    let unreadable_directories = list_newly_unreadable_directories(before, after);
    [
        format_path_warning("Git ignores these directories, so they were not applied", &new_directories),
        format_path_warning(
            "These directories are no longer readable, so changes in them were not applied",
            &unreadable_directories,
        ),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Returns the warnings for a stage that ran in the project. `stage_changes` must not include an earlier stage.
pub fn collect_stage_warnings(
    stage_changes: &ChangeSet,
    claim: &PathClaim,
    before: &ProjectSnapshot,
    after: &ProjectScan,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if stage_changes.stage == JobStage::Checks {
        let paths = stage_changes.list_paths_with(&Attribution::REPORTED);
        warnings.extend(format_path_warning("These files changed while the checks ran", &paths));
    }

    let outside_paths: Vec<_> = stage_changes
        .outside_project
        .iter()
        .filter(|(_, attribution)| attribution.is_attributable_to_job())
        .map(|(path, _)| path.clone())
        .collect();
    warnings.extend(format_path_warning(
        "These paths are outside the project, so an undo cannot restore them",
        &outside_paths,
    ));

    if stage_changes.stage == JobStage::Worker {
        warnings.extend(format_path_warning(
            "Git ignores these new directories, so their files are neither listed nor undone",
            &list_new_skipped_directories(claim, before, after),
        ));
    }
    warnings.extend(format_path_warning(
        "Ignored files were written outside the scope",
        &stage_changes.list_paths_with(&[Attribution::IgnoredOutput]),
    ));
    warnings.extend(format_path_warning(
        "These directories were moved or deleted during the run, and an undo cannot restore them",
        &list_missing_unstored_directories(claim, before),
    ));
    warnings.extend(format_path_warning(
        "These directories are no longer readable, so their files were not checked",
        &list_newly_unreadable_directories(before, after),
    ));

    let undoable_changes = stage_changes
        .files
        .iter()
        .filter(|(_, attribution)| attribution.is_attributable_to_job() && *attribution != Attribution::IgnoredOutput)
        .map(|(change, _)| change);
    warnings.extend(format_unstored_warnings(undoable_changes));
    warnings.extend(collect_head_warnings(&before.head, &after.head));
    warnings
}

/// Lists the in-scope directories that were created during the stage and not scanned.
fn list_new_skipped_directories(claim: &PathClaim, before: &ProjectSnapshot, after: &ProjectScan) -> Vec<String> {
    let previously_skipped: HashSet<_> = before.skipped_directories.iter().collect();
    to_display_paths(after.listing.skipped_directories.iter().filter(|path| {
        !previously_skipped.contains(path)
            && !before.has_directory(path)
            && claim.has_reserved(&repo_path::to_absolute_path(&claim.root, path))
    }))
}

/// Lists the skipped directories and nested git directories of `before` that no longer exist.
fn list_missing_unstored_directories(claim: &PathClaim, before: &ProjectSnapshot) -> Vec<String> {
    let git_directories = before.protected_paths.iter().filter(|path| path.ends_with(b"/.git"));
    let unstored_directories = before.skipped_directories.iter().chain(git_directories);
    to_display_paths(
        unstored_directories.filter(|path| repo_path::to_absolute_path(&claim.root, path).symlink_metadata().is_err()),
    )
}

fn list_newly_unreadable_directories(before: &ProjectSnapshot, after: &ProjectScan) -> Vec<String> {
    to_display_paths(after.listing.skipped_directories.iter().filter(|path| before.has_directory(path)))
}

fn collect_head_warnings(before: &HeadState, after: &HeadState) -> Vec<String> {
    let mut warnings = Vec::new();
    if before.branch != after.branch {
        let [old_branch, new_branch] = [before, after].map(|head| head.branch.as_deref().unwrap_or("a detached HEAD"));
        warnings.push(format!(
            "The branch changed from {old_branch} to {new_branch} during the run. An undo does not switch back."
        ));
    }
    if before.commit != after.commit {
        let [old_commit, new_commit] = [before, after].map(format_commit);
        warnings.push(format!(
            "HEAD moved from {old_commit} to {new_commit} during the run. An undo restores files, not commits."
        ));
    }
    warnings
}

fn format_commit(head: &HeadState) -> &str {
    head.commit.as_deref().map_or("no commit", |commit| take_first_chars(commit, ABBREVIATED_COMMIT_LENGTH))
}
