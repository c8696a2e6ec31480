//! Writes assessed changes to the project.
//!
//! Every new version is staged and synced before the first one is installed, and no write follows a symbolic link.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use fs_err::File;

use super::assess::{PlannedChanges, count_existing_ancestors, has_all_ancestors, read_directory_mode};
use crate::base::state;
use crate::changes::change::{DirectoryChange, PathChange, SnapshotEntry};
use crate::changes::pack::{self, ContentPack};
use crate::changes::store;
use crate::project::file_stat::{self, FileStat, FileType};
use crate::project::repo_path::{self, RepoPath};

/// The extension of a staged file while it is being copied into its target's inode.
const COPYING_EXTENSION: &str = "copying";

const OWNER_PERMISSIONS: u32 = 0o700;

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error("{path}: {source}")]
    AtPath { path: String, source: io::Error },
    #[error("another program modified the file during the write")]
    ConcurrentModification,
    #[error("the file's content is not in the checkpoint")]
    ContentNotStored,
}

/// A new version of a file, written to a temporary path near its target.
struct StagedFile<'a> {
    target: &'a RepoPath,
    entry: &'a SnapshotEntry,
    staging_path: PathBuf,
}

pub fn write_changes(root: &Path, pack: &ContentPack, plan: &PlannedChanges) -> io::Result<()> {
    make_directories_writable(root, &plan.directories)?;

    let mut staged_files = Vec::new();
    for change in &plan.files {
        staged_files.extend(stage_file(root, pack, change).map_err(prefix_error_with_path(&change.path))?);
    }
    let staging_paths = staged_files.iter().map(|file| &file.staging_path);
    sync_paths(root, &staging_paths.filter(|path| !path.is_symlink()).cloned().collect::<Vec<_>>())?;
    for change in &plan.files {
        ensure_unmodified(root, change).map_err(prefix_error_with_path(&change.path))?;
    }

    // Deletions come first, because a file may replace a directory, or the reverse.
    for change in plan.files.iter().filter(|change| change.is_deletion()) {
        remove_file(&repo_path::to_absolute_path(root, &change.path)).map_err(prefix_error_with_path(&change.path))?;
    }
    for file in &staged_files {
        install_staged_file(root, file).map_err(prefix_error_with_path(file.target))?;
    }

    let written_entries = staged_files.iter().map(|file| (file.target, file.entry)).collect();
    for linked_paths in &plan.hard_links {
        restore_hard_links(root, linked_paths, &written_entries);
    }
    apply_directory_changes(root, &plan.directories)?;
    sync_ancestors(root, plan)
}

fn prefix_error_with_path(path: &[u8]) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        io::Error::new(error.kind(), WriteError::AtPath { path: repo_path::to_string_lossy(path), source: error })
    }
}

/// The files in a directory that the job made read-only cannot be restored until it is writable.
fn make_directories_writable(root: &Path, changes: &[DirectoryChange]) -> io::Result<()> {
    for change in changes {
        if let Some(mode) = change.mode_before
            && mode & OWNER_PERMISSIONS != OWNER_PERMISSIONS
        {
            pack::set_mode(&repo_path::to_absolute_path(root, &change.path), mode | OWNER_PERMISSIONS)?;
        }
    }
    Ok(())
}

/// The file name depends only on `target`, so that another bridge can find the file after a crash.
fn build_staging_path(root: &Path, directory: &[u8], target: &[u8]) -> PathBuf {
    let file_name = format!(".acp-bridge-{}", state::hash_path(&repo_path::to_path(target)));
    repo_path::to_absolute_path(root, directory).join(file_name)
}

/// Writes the new version to the target's nearest existing ancestor. Returns `None` for a deletion.
fn stage_file<'a>(root: &Path, pack: &ContentPack, change: &'a PathChange) -> io::Result<Option<StagedFile<'a>>> {
    let Some(entry) = &change.after.entry else { return Ok(None) };
    let content =
        entry.content().ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, WriteError::ContentNotStored))?;

    let nearest_ancestor =
        repo_path::iter_ancestors(&change.path).take(change.before.existing_ancestor_count).last().unwrap_or_default();
    let staging_path = build_staging_path(root, nearest_ancestor, &change.path);
    pack.extract_to_new_file(content, entry.file_type(), &staging_path)?;
    Ok(Some(StagedFile { target: &change.path, entry, staging_path }))
}

/// Fails if the target was modified after the assessment, which is possible because staging takes time.
fn ensure_unmodified(root: &Path, change: &PathChange) -> io::Result<()> {
    let Some(old_entry) = &change.before.entry else { return Ok(()) };
    if FileStat::from_path(&repo_path::to_absolute_path(root, &change.path)) == Some(old_entry.file.stat) {
        return Ok(());
    }
    Err(io::Error::other(WriteError::ConcurrentModification))
}

fn install_staged_file(root: &Path, StagedFile { target, entry, staging_path }: &StagedFile<'_>) -> io::Result<()> {
    let target_path = repo_path::to_absolute_path(root, target);
    let target_metadata = target_path.symlink_metadata();
    if target_metadata.as_ref().is_ok_and(|metadata| metadata.is_dir()) {
        remove_empty_directories(&target_path)?;
    }

    // An in-place edit changed the file under all its hard links, so it is also restored in place.
    if entry.file_type() != FileType::Symlink
        && target_metadata.is_ok_and(|metadata| FileStat::from_metadata(&metadata).inode == entry.file.stat.inode)
        && file_stat::has_multiple_hard_links(&target_path)
    {
        let copying_path = staging_path.with_extension(COPYING_EXTENSION);
        fs_err::rename(staging_path, &copying_path)?;
        store::sync_path(copying_path.parent().unwrap_or(&copying_path))?;
        return overwrite_in_place(&copying_path, &target_path);
    }

    fs_err::create_dir_all(target_path.parent().unwrap_or(&target_path))?;
    with_read_only_cleared(&target_path, || fs_err::rename(staging_path, &target_path))
}

/// Also removes a file that is marked read-only on Windows.
fn remove_file(path: &Path) -> io::Result<()> {
    with_read_only_cleared(path, || fs_err::remove_file(path))
}

/// Windows cannot replace or delete a read-only file, so the attribute of `path` is cleared for `operation`.
fn with_read_only_cleared(path: &Path, operation: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let has_read_only_attribute = cfg!(windows)
        && path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().readonly());
    if !has_read_only_attribute {
        return operation();
    }

    pack::set_mode(path, 0o644)?;
    let result = operation();
    // The error of `operation` is the one to return.
    if result.is_err()
        && let Err(error) = pack::set_mode(path, 0o444)
    {
        tracing::warn!(%error, "failed to restore the read-only attribute");
    }
    result
}

/// Moves the content and mode of `copying_path` to `target_path`, preserving the target's inode if it has hard links.
fn overwrite_in_place(copying_path: &Path, target_path: &Path) -> io::Result<()> {
    if !file_stat::has_multiple_hard_links(target_path) {
        return fs_err::rename(copying_path, target_path);
    }

    pack::set_mode(target_path, 0o600)?;
    let mut target_file = File::create(target_path)?;
    io::copy(&mut File::open(copying_path)?, &mut target_file)?;
    target_file.set_permissions(fs_err::metadata(copying_path)?.permissions())?;
    target_file.sync_all()?;
    fs_err::remove_file(copying_path)
}

/// Relinks each of `linked_paths` that is in `written_entries` to the rest of the group, if the contents are equal.
/// Otherwise it remains a separate file with the correct content.
fn restore_hard_links(root: &Path, linked_paths: &[RepoPath], written_entries: &HashMap<&RepoPath, &SnapshotEntry>) {
    // Prefer a path that was not written, because it still has the original inode.
    let preferred_source = linked_paths
        .iter()
        .filter(|path| has_all_ancestors(root, path))
        .map(|path| (written_entries.contains_key(path), repo_path::to_absolute_path(root, path)))
        .filter(|(_, absolute_path)| absolute_path.is_file())
        .min();
    let Some((_, source_path)) = preferred_source else { return };

    for path in linked_paths {
        let Some(entry) = written_entries.get(path) else { continue };
        let Some(source_stat) = FileStat::from_path(&source_path) else { continue };
        let link_path = repo_path::to_absolute_path(root, path);
        if FileStat::from_path(&link_path) != Some(source_stat) && entry.matches_file(&source_path, source_stat) {
            let staging_path = build_staging_path(root, repo_path::get_parent(path), path);
            // After a failure the file still has the correct content.
            if let Err(error) = replace_with_hard_link(&source_path, &staging_path, &link_path) {
                tracing::warn!(%error, "failed to restore a hard link");
            }
        }
    }
}

fn replace_with_hard_link(source_path: &Path, staging_path: &Path, link_path: &Path) -> io::Result<()> {
    fs_err::hard_link(source_path, staging_path)?;
    let result = fs_err::rename(staging_path, link_path);
    if result.is_err() {
        fs_err::remove_file(staging_path)?;
    }
    result
}

fn apply_directory_changes(root: &Path, changes: &[DirectoryChange]) -> io::Result<()> {
    for change in changes {
        if change.mode_before.is_none() && has_all_ancestors(root, &change.path) {
            match fs_err::create_dir(repo_path::to_absolute_path(root, &change.path)) {
                // A file was written into the directory, or a file has replaced it.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                result => result?,
            }
        }
    }

    for change in changes.iter().rev() {
        let Some(current_mode) = read_directory_mode(root, &change.path) else { continue };
        let path = repo_path::to_absolute_path(root, &change.path);
        let final_mode = match change.mode_after {
            Some(mode) => Some(mode),
            None if fs_err::remove_dir(&path).is_ok() => None,
            // A directory that cannot be removed, usually because it is not empty, remains, with its previous mode.
            None => change.mode_before,
        };
        if let Some(mode) = final_mode
            && mode != current_mode
        {
            pack::set_mode(&path, mode).map_err(prefix_error_with_path(&change.path))?;
        }
    }
    Ok(())
}

/// Syncs every directory that contains a path of `plan`, directly or indirectly.
fn sync_ancestors(root: &Path, plan: &PlannedChanges) -> io::Result<()> {
    let changed_paths =
        plan.files.iter().map(|change| &change.path).chain(plan.directories.iter().map(|change| &change.path));
    let ancestors: BTreeSet<_> =
        changed_paths.flat_map(|path| repo_path::iter_ancestors(path).chain([&b""[..]])).collect();
    let directories: Vec<_> = ancestors
        .into_iter()
        .map(|path| repo_path::to_absolute_path(root, path))
        .filter(|path| path.is_dir())
        .collect();
    sync_paths(root, &directories)
}

#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn sync_paths(root: &Path, paths: &[PathBuf]) -> io::Result<()> {
    // `syncfs` also waits for the writes of other processes, so it is faster only for many paths.
    #[cfg(target_os = "linux")]
    if paths.len() > 2_000 {
        return Ok(rustix::fs::syncfs(File::open(root)?.file())?);
    }
    paths.iter().try_for_each(|path| store::sync_path(path))
}

/// Deletes the staged files of an interrupted write, after completing any in-place copy that it had started.
pub fn clean_up_staged_files(root: &Path, changes: &[PathChange]) -> io::Result<()> {
    for PathChange { path, .. } in changes {
        let existing_ancestors = repo_path::iter_ancestors(path).take(count_existing_ancestors(root, path));
        for directory in existing_ancestors.chain([&b""[..]]) {
            let staging_path = build_staging_path(root, directory, path);
            let copying_path = staging_path.with_extension(COPYING_EXTENSION);
            if copying_path.exists() {
                overwrite_in_place(&copying_path, &repo_path::to_absolute_path(root, path))?;
            }
            if staging_path.symlink_metadata().is_ok() {
                remove_file(&staging_path)?;
            }
        }
    }
    Ok(())
}

/// Removes `directory`, which must contain no files at any depth.
fn remove_empty_directories(directory: &Path) -> io::Result<()> {
    for entry in fs_err::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_empty_directories(&entry.path())?;
        }
    }
    fs_err::remove_dir(directory)
}
