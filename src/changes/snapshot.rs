//! A snapshot: the metadata of a project's files at one time, with their contents stored in a pack.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::change::SnapshotEntry;
use super::pack::{PackWriter, StoredContent};
use super::protection;
use super::scan::{self, FileListing, ScanOptions};
use super::scope::WriteScope;
use crate::base::failure::Result;
use crate::base::timestamp::{self, TimestampNanos};
use crate::git::GitRunner;
use crate::project::file_stat::{self, ScannedFile};
use crate::project::repo_path::{self, RepoPath};

/// Files are stored smallest first: ignored files within these limits, and others within the pack's budget.
const MAX_IGNORED_TOTAL_BYTES: u64 = 256 << 20;
const MAX_IGNORED_FILE_BYTES: u64 = 8 << 20;

/// Opening a file costs about as much as reading one page of it.
const OPEN_COST_BYTES: u64 = 4096;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeadState {
    pub commit: Option<String>,
    pub branch: Option<String>,
}

/// A project's HEAD and file metadata, before any content is read.
pub struct ProjectScan {
    pub started_at: TimestampNanos,
    pub head: HeadState,
    pub listing: FileListing,
}

impl ProjectScan {
    /// Returns `None` if git ignores all of `git.directory`.
    pub async fn capture(git: &GitRunner, options: ScanOptions) -> Result<Option<Self>> {
        let started_at = timestamp::get_current_timestamp();
        let (listing, commit, branch) = tokio::join!(
            scan::scan_project(git, options),
            git.resolve_commit("HEAD"),
            git.run_query(&["symbolic-ref", "--quiet", "--short", "HEAD"]),
        );

        let listing = listing?;
        let head = HeadState { commit: commit?, branch: branch? };
        Ok(listing.map(|listing| Self { started_at, head, listing }))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ProjectSnapshot {
    #[serde(rename = "began")]
    pub started_at: TimestampNanos,
    pub head: HeadState,
    /// Sorted by path.
    pub files: Vec<SnapshotEntry>,
    /// Sorted by path. The mode is `None` in format 1, which did not record it.
    #[serde(rename = "folders")]
    pub directories: Vec<(RepoPath, Option<u32>)>,
    #[serde(rename = "skipped")]
    pub skipped_directories: Vec<RepoPath>,
    /// The paths whose contents are not stored and cannot be regenerated.
    #[serde(rename = "protected")]
    pub protected_paths: Vec<RepoPath>,
}

impl ProjectSnapshot {
    /// Stores the files of `scan`, reusing the unchanged contents of `previous`, which must be in the pack of `writer`.
    /// Also returns the number of bytes read, including [`OPEN_COST_BYTES`] per file.
    pub fn capture(
        root: &Path,
        scan: ProjectScan,
        scope: &WriteScope,
        previous: &Self,
        writer: &mut PackWriter,
    ) -> io::Result<(Self, u64)> {
        let ProjectScan { started_at, head, listing } = scan;
        let (files, bytes_read) = store_files(root, listing.files, previous, writer)?;
        let protected_paths =
            protection::select_protected_paths(listing.irreplaceable_paths, &files, &listing.directories, scope);

        let snapshot = Self {
            started_at,
            head,
            files,
            directories: listing
                .directories
                .into_iter()
                .map(|(path, directory)| (path, Some(directory.mode)))
                .collect(),
            skipped_directories: listing.skipped_directories,
            protected_paths,
        };
        Ok((snapshot, bytes_read))
    }

    pub fn find_file(&self, path: &[u8]) -> Option<&SnapshotEntry> {
        let index = self.files.binary_search_by(|entry| entry.file.path[..].cmp(path)).ok()?;
        Some(&self.files[index])
    }

    pub fn has_file(&self, path: &[u8]) -> bool {
        self.find_file(path).is_some()
    }

    pub fn has_directory(&self, path: &[u8]) -> bool {
        self.directories.binary_search_by(|(directory, _)| directory[..].cmp(path)).is_ok()
    }

    /// Returns the options with which a later scan reads and skips the same directories as this snapshot.
    pub fn build_rescan_options(&self, scope: &WriteScope) -> ScanOptions {
        ScanOptions {
            known_directories: self.directories.iter().map(|(path, _)| path.clone()).collect(),
            excluded_directories: self.skipped_directories.iter().cloned().collect(),
            ..ScanOptions::from_scope(scope)
        }
    }

    /// Returns the groups of hard-linked paths that include one of `changed_entries`.
    pub fn find_hard_link_groups<'a>(
        &self,
        changed_entries: impl Iterator<Item = &'a SnapshotEntry>,
    ) -> Vec<Vec<RepoPath>> {
        let mut groups: HashMap<_, _> = changed_entries.map(|entry| (get_file_identity(entry), Vec::new())).collect();
        for entry in self.files.iter().filter(|entry| entry.file.stat.inode != 0) {
            if let Some(paths) = groups.get_mut(&get_file_identity(entry)) {
                paths.push(entry.file.path.clone());
            }
        }
        groups.into_values().filter(|paths| paths.len() > 1).collect()
    }
}

/// The timestamp distinguishes files that have the same inode number on different devices.
fn get_file_identity(entry: &SnapshotEntry) -> (u64, TimestampNanos) {
    (entry.file.stat.inode, entry.file.stat.changed_at)
}

/// Returns an entry for each of `files`, and the number of bytes read.
fn store_files(
    root: &Path,
    files: Vec<ScannedFile>,
    previous: &ProjectSnapshot,
    writer: &mut PackWriter,
) -> io::Result<(Vec<SnapshotEntry>, u64)> {
    let unignored_sizes = files.iter().filter(|file| !file.is_ignored).map(|file| file.stat.len).collect();
    let ignored_sizes = files.iter().filter(|file| file.is_ignored).map(|file| file.stat.len).collect();
    let max_unignored_bytes = compute_file_size_limit(unignored_sizes, writer.compute_budget_bytes());
    let max_ignored_bytes = compute_file_size_limit(ignored_sizes, MAX_IGNORED_TOTAL_BYTES).min(MAX_IGNORED_FILE_BYTES);

    let mut bytes_read = 0;
    let mut stored_contents = Vec::with_capacity(files.len());
    for (path, previous_entry, file) in file_stat::merge_join_by_path(&previous.files, &files) {
        let Some(&ScannedFile { stat, is_ignored, .. }) = file else { continue };
        let max_bytes = if is_ignored { max_ignored_bytes } else { max_unignored_bytes };
        let is_unmodified = previous_entry.is_some_and(|entry| entry.file.stat == stat)
            && stat.can_detect_write_after(previous.started_at);

        stored_contents.push(match previous_entry.and_then(SnapshotEntry::content) {
            Some(content) if is_unmodified => StoredContent::Stored(content),
            _ if stat.len > max_bytes => StoredContent::TooLarge,
            previous_content => {
                bytes_read += stat.len + OPEN_COST_BYTES;
                let absolute_path = repo_path::to_absolute_path(root, path);
                match previous_content {
                    Some(content) if content.matches_file(&absolute_path, stat) => StoredContent::Stored(content),
                    _ => writer.append_file(&absolute_path, stat)?,
                }
            }
        });
    }

    let entries = files
        .into_iter()
        .zip(stored_contents)
        .map(|(file, stored_content)| SnapshotEntry { file, stored_content })
        .collect();
    Ok((entries, bytes_read))
}

/// Returns the largest limit for which the `sizes` at or below it sum to at most `budget_bytes`.
fn compute_file_size_limit(mut sizes: Vec<u64>, budget_bytes: u64) -> u64 {
    if sizes.iter().copied().fold(0, u64::saturating_add) <= budget_bytes {
        return u64::MAX;
    }

    sizes.sort_unstable();
    let mut total_bytes = 0u64;
    for size in sizes {
        total_bytes = total_bytes.saturating_add(size);
        if total_bytes > budget_bytes {
            return size - 1;
        }
    }
    u64::MAX
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changes::pack::compute_pack_budget;

    #[test]
    fn low_disk_space_excludes_large_files_but_not_small_ones() {
        let sizes = vec![1 << 20, 3 << 30];
        assert_eq!(compute_file_size_limit(sizes.clone(), compute_pack_budget(100 << 30)), u64::MAX);

        for available_bytes in [4 << 30, 0] {
            let limit = compute_file_size_limit(sizes.clone(), compute_pack_budget(available_bytes));
            assert!((sizes[0]..sizes[1]).contains(&limit));
        }
    }

    #[test]
    fn the_smallest_files_are_stored_first() {
        assert_eq!(compute_file_size_limit(vec![50, 1, 20, 20], 91), u64::MAX);
        assert_eq!(compute_file_size_limit(vec![50, 1, 20, 20], 90), 49);
        assert_eq!(compute_file_size_limit(vec![50, 1, 20, 20], 30), 19);
    }
}
