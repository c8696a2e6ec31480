//! Selects and lists the protected paths: those that an undo could not restore, and that a worker must not write.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::change::SnapshotEntry;
use super::scan::{self, ScannedDirectory};
use super::scope::WriteScope;
use super::snapshot::ProjectSnapshot;
use crate::base::state::StateDirectory;
use crate::project::file_stat::{FileStat, FileType, ScannedFile};
use crate::project::repo_path::{self, RepoPath};

/// Each protected path costs a mount, so a directory with more unstored files than this is protected as a whole.
const MAX_PROTECTED_FILES_PER_DIRECTORY: usize = 100;

/// Returns `irreplaceable_paths` and the unstored `files`, sorted, except files that `scope` allows explicitly.
pub fn select_protected_paths(
    irreplaceable_paths: Vec<RepoPath>,
    files: &[SnapshotEntry],
    directories: &BTreeMap<RepoPath, ScannedDirectory>,
    scope: &WriteScope,
) -> Vec<RepoPath> {
    let mut unstored_paths_by_parent = BTreeMap::<_, Vec<_>>::new();
    for entry in files {
        let path = &entry.file.path;
        // A symbolic link cannot be protected, because a mount would follow it.
        let needs_protection = entry.content().is_none() && entry.file_type() != FileType::Symlink;
        if needs_protection && !is_explicitly_allowed(path, directories, scope) {
            unstored_paths_by_parent.entry(repo_path::get_parent(path)).or_default().push(path.clone());
        }
    }

    let mut protected_paths = irreplaceable_paths;
    for (parent, paths) in unstored_paths_by_parent {
        if paths.len() > MAX_PROTECTED_FILES_PER_DIRECTORY && !parent.is_empty() {
            protected_paths.push(parent.into());
        } else {
            protected_paths.extend(paths);
        }
    }
    protected_paths.sort();
    protected_paths
}

/// Whether `scope` contains `path`, and names it or an ignored ancestor of it without wildcards.
fn is_explicitly_allowed(path: &[u8], directories: &BTreeMap<RepoPath, ScannedDirectory>, scope: &WriteScope) -> bool {
    scope.contains(&repo_path::to_string_lossy(path))
        && scope.iter_literal_prefixes().map(str::as_bytes).any(|prefix| {
            prefix == path
                || (repo_path::is_within(path, prefix)
                    && directories.get(prefix).is_some_and(|directory| directory.is_ignored))
        })
}

/// Lists the files, sorted by path, under the protected paths that `snapshot` does not cover. Without a sandbox,
/// comparing two such lists is the only way to detect changes there.
pub fn list_unscanned_protected_files(
    root: &Path,
    snapshot: &ProjectSnapshot,
    state_directory: &StateDirectory,
) -> Vec<ScannedFile> {
    let state_path = scan::canonicalize_state_directory(state_directory);
    let mut pending_paths: Vec<_> = snapshot
        .protected_paths
        .iter()
        .filter(|path| !snapshot.has_file(path) && !snapshot.has_directory(path))
        .cloned()
        .collect();
    let mut files = Vec::new();

    // Being unreadable is one reason why a path is protected, so errors are expected here. A file that becomes
    // unreadable between two lists is reported as changed.
    while let Some(path) = pending_paths.pop() {
        let absolute_path = repo_path::to_absolute_path(root, &path);
        let Ok(metadata) = absolute_path.symlink_metadata() else { continue };

        // Other sessions write to linked worktrees, and the bridge writes to its state directory.
        if absolute_path.join(".git").is_file() || state_path.as_ref() == Some(&absolute_path) {
            continue;
        }
        if metadata.is_dir() {
            let entries = fs::read_dir(absolute_path).into_iter().flatten().flatten();
            pending_paths
                .extend(entries.map(|entry| repo_path::join_child(&path, entry.file_name().as_encoded_bytes())));
            continue;
        }

        // Any `git status` may rewrite the index.
        let is_git_index = path.ends_with(b"/index") && absolute_path.with_file_name("HEAD").exists();
        if !is_git_index {
            files.push(ScannedFile { path, stat: FileStat::from_metadata(&metadata), is_ignored: true });
        }
    }
    files.sort_by(|left, right| left.path.cmp(&right.path));
    files
}
