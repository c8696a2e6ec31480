//! Compares planned changes with the project's current files to find what must be written, merged or refused.
//! Nothing is written here.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::Path;

use crate::base::not_found::ignore_not_found;
use crate::changes::change::{DirectoryChange, FileVersion, PathChange, SnapshotEntry};
use crate::changes::merge::{self, MergedFile};
use crate::changes::pack::ContentPack;
use crate::changes::{store, warnings};
use crate::project::file_stat::{self, FileStat};
use crate::project::repo_path::{self, RepoPath};

/// Changes for which the contents of both versions are stored.
#[derive(Clone, Debug, Default)]
pub struct PlannedChanges {
    pub files: Vec<PathChange>,
    pub directories: Vec<DirectoryChange>,
    /// Groups of paths that should share an inode afterwards.
    pub hard_links: Vec<Vec<RepoPath>>,
}

#[derive(Debug, Default)]
pub struct ApplyAssessment {
    /// The changes that are not yet in effect, with `before` updated to the current metadata. Each directory precedes
    /// its subdirectories.
    pub pending: PlannedChanges,
    /// The files in `pending` that also have later, non-overlapping edits.
    pub merged_files: BTreeMap<RepoPath, MergedFile>,
    /// The paths that match neither version of their change, and cannot be merged.
    pub conflicts: Vec<String>,
}

/// The current state of a path.
#[derive(Clone, Copy)]
enum PathState {
    Absent,
    /// No file exists, and none can be created, because of an ancestor that is not a directory or an entry of another type.
    Obstructed,
    File(FileStat),
}

impl PathState {
    fn matches_version(self, absolute_path: &Path, version: &FileVersion) -> bool {
        match (self, &version.entry) {
            (Self::File(stat), Some(entry)) => entry.matches_file(absolute_path, stat),
            (Self::Absent | Self::Obstructed, None) => true,
            _ => false,
        }
    }
}

pub fn assess_changes(root: &Path, pack: &ContentPack, plan: PlannedChanges) -> io::Result<ApplyAssessment> {
    let deleted_paths: HashSet<_> =
        plan.files.iter().filter(|change| change.is_deletion()).map(|change| &change.path[..]).collect();
    let deleted_by_lowercase_path: HashMap<_, _> =
        deleted_paths.iter().map(|path| (repo_path::to_string_lossy(path).to_lowercase(), *path)).collect();

    let mut assessment = ApplyAssessment::default();
    for change in &plan.files {
        let mut state = read_path_state(root, &change.path, &deleted_paths)?;
        // On a case-insensitive file system, a rename from `A` to `a` finds the old file under its new path.
        if let PathState::File(stat) = state
            && let Some(deleted_path) = deleted_by_lowercase_path.get(&change.display_path().to_lowercase())
            && change.is_creation()
            && FileStat::from_path(&repo_path::to_absolute_path(root, deleted_path)) == Some(stat)
        {
            state = PathState::Absent;
        }
        assessment.assess_change(root, pack, change.clone(), state)?;
    }

    assessment.pending.directories = plan_directory_changes(root, plan.directories, &assessment.pending.files);
    assessment.pending.hard_links = plan.hard_links;
    Ok(assessment)
}

impl ApplyAssessment {
    fn assess_change(
        &mut self,
        root: &Path,
        pack: &ContentPack,
        mut change: PathChange,
        state: PathState,
    ) -> io::Result<()> {
        let absolute_path = repo_path::to_absolute_path(root, &change.path);
        if state.matches_version(&absolute_path, &change.after) {
            return Ok(());
        }

        if state.matches_version(&absolute_path, &change.before) && !matches!(state, PathState::Obstructed) {
            // Verify the hashes now, so that a damaged pack fails before any file is written.
            for content in change.entries().filter_map(SnapshotEntry::content) {
                pack.copy_content_to(content, io::sink())?;
            }
        } else if let PathState::File(stat) = state
            && let Some(merged) = merge::merge_onto_file(pack, &change, stat, || fs_err::read(&absolute_path))?
            && let Some(new_entry) = &mut change.after.entry
        {
            if merged.file_type == stat.file_type && merged.content_after == merged.content_before {
                return Ok(());
            }
            merged.update_stat(&mut new_entry.file.stat);
            self.merged_files.insert(change.path.clone(), merged);
        } else {
            self.conflicts.push(change.display_path());
            return Ok(());
        }

        if let PathState::File(stat) = state
            && let Some(old_entry) = &mut change.before.entry
        {
            old_entry.file.stat = stat;
        }
        change.before.existing_ancestor_count = count_existing_ancestors(root, &change.path);
        self.pending.files.push(change);
        Ok(())
    }

    /// Whether there is nothing to write, apart from removing directories that are not attributed to the job.
    pub fn is_empty(&self) -> bool {
        self.pending.files.is_empty()
            && self.pending.directories.iter().all(|change| change.mode_after.is_none() && !change.is_attributed_to_job)
    }

    pub fn list_merged_paths(&self) -> Vec<String> {
        warnings::to_display_paths(self.merged_files.keys())
    }
}

/// Counts the ancestors of `path`, from `root` down, until one is missing or is not a real directory.
pub fn count_existing_ancestors(root: &Path, path: &[u8]) -> usize {
    repo_path::iter_ancestors(path)
        .take_while(|ancestor| store::is_real_directory(&repo_path::to_absolute_path(root, ancestor)))
        .count()
}

/// Whether every ancestor of `path` is a real directory, so that accessing `path` follows no symbolic link.
pub fn has_all_ancestors(root: &Path, path: &[u8]) -> bool {
    count_existing_ancestors(root, path) == repo_path::iter_ancestors(path).count()
}

/// Returns the mode of `path` if it is a directory that is reached without following a symbolic link.
pub fn read_directory_mode(root: &Path, path: &[u8]) -> Option<u32> {
    let metadata = repo_path::to_absolute_path(root, path).symlink_metadata().ok()?;
    (metadata.is_dir() && has_all_ancestors(root, path)).then(|| file_stat::get_directory_mode(&metadata))
}

/// Returns the `planned_changes` that still apply, plus the removal of each directory that was created for a file that
/// `file_changes` deletes.
fn plan_directory_changes(
    root: &Path,
    planned_changes: Vec<DirectoryChange>,
    file_changes: &[PathChange],
) -> Vec<DirectoryChange> {
    let removable_directories: HashSet<_> = file_changes
        .iter()
        .filter(|change| change.is_deletion())
        .flat_map(|change| repo_path::iter_ancestors(&change.path).skip(change.after.existing_ancestor_count))
        .collect();

    let mut changes_by_path = BTreeMap::new();
    for path in removable_directories {
        let Some(mode) = read_directory_mode(root, path) else { continue };
        let removal = DirectoryChange {
            path: path.into(),
            mode_before: Some(mode),
            mode_after: None,
            is_attributed_to_job: false,
        };
        changes_by_path.insert(removal.path.clone(), removal);
    }
    for change in planned_changes {
        if read_directory_mode(root, &change.path) == change.mode_before {
            changes_by_path.insert(change.path.clone(), change);
        }
    }
    changes_by_path.into_values().collect()
}

/// `deleted_paths` are the files that will be deleted before any file is written.
fn read_path_state(root: &Path, path: &[u8], deleted_paths: &HashSet<&[u8]>) -> io::Result<PathState> {
    for ancestor in repo_path::iter_ancestors(path) {
        match read_metadata(root, ancestor)? {
            Some(metadata) if metadata.is_dir() => {}
            Some(_) if !deleted_paths.contains(ancestor) => return Ok(PathState::Obstructed),
            _ => return Ok(PathState::Absent),
        }
    }

    Ok(match read_metadata(root, path)? {
        None => PathState::Absent,
        Some(metadata) if metadata.is_file() || metadata.is_symlink() => {
            PathState::File(FileStat::from_metadata(&metadata))
        }
        Some(metadata) if metadata.is_dir() && will_be_empty(root, path, deleted_paths)? => PathState::Absent,
        Some(_) => PathState::Obstructed,
    })
}

fn read_metadata(root: &Path, path: &[u8]) -> io::Result<Option<std::fs::Metadata>> {
    ignore_not_found(fs_err::symlink_metadata(repo_path::to_absolute_path(root, path)))
}

/// Whether every file under `directory` is in `deleted_paths`.
fn will_be_empty(root: &Path, directory: &[u8], deleted_paths: &HashSet<&[u8]>) -> io::Result<bool> {
    for entry in fs_err::read_dir(repo_path::to_absolute_path(root, directory))? {
        let entry = entry?;
        let path = repo_path::join_child(directory, entry.file_name().as_encoded_bytes());
        let will_be_removed = if entry.file_type()?.is_dir() {
            will_be_empty(root, &path, deleted_paths)?
        } else {
            deleted_paths.contains(&path[..])
        };
        if !will_be_removed {
            return Ok(false);
        }
    }
    Ok(true)
}
