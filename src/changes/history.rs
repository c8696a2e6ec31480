//! The ordered changes that rescans observed in a project since its baseline.
//!
//! Repeated scans bound the time of a deletion, and separate the worker's edits to a file from the user's.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::change::{FileVersion, PathChange, SnapshotEntry};
use super::pack::{ContentPack, PackWriter, StoredContent};
use super::protection;
use super::scan::{self, FileListing};
use super::snapshot::ProjectSnapshot;
use super::worker_activity::{ChangeAuthor, ChangeInterval, WorkerActivity};
use crate::base::state::StateDirectory;
use crate::base::timestamp::{self, TimestampNanos};
use crate::job::timeline::ToolCallTimeline;
use crate::project::file_stat::{self, CLOCK_TICK_NANOS, FileStat, ScannedFile};
use crate::project::repo_path::{self, RepoPath};

/// A larger file is deferred to the final scan, and is stored only if the worker may have changed it.
const MAX_SMALL_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObservedChange {
    pub change: PathChange,
    #[serde(rename = "when")]
    pub interval: ChangeInterval,
    /// Whether the file was created before the job and moved to this path.
    #[serde(rename = "moved_in")]
    pub is_moved_in: bool,
}

impl ObservedChange {
    /// Wraps a change to a path that no rescan covers, and that was last verified at `last_unchanged_at`.
    pub fn from_unscanned(change: PathChange, last_unchanged_at: TimestampNanos) -> Self {
        let interval = change
            .after
            .entry
            .as_ref()
            .and_then(|entry| ChangeInterval::from_stat(entry.file.stat, last_unchanged_at))
            .unwrap_or_else(|| ChangeInterval::between(last_unchanged_at, timestamp::get_current_timestamp()));
        Self { change, interval, is_moved_in: false }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ChangeHistory {
    #[serde(rename = "steps")]
    pub changes: Vec<ObservedChange>,
    /// The start time of the latest rescan.
    #[serde(rename = "looked")]
    pub last_scan_at: TimestampNanos,
    /// The tool calls that the worker had reported at the latest rescan.
    pub timeline: ToolCallTimeline,
    /// The initial metadata of the protected files, if no sandbox enforces their protection.
    #[serde(rename = "unguarded")]
    pub unsandboxed_files: Vec<ScannedFile>,
    /// Files with new metadata but unchanged content, cached so that each rescan does not hash them again.
    #[serde(skip)]
    verified_unchanged: HashMap<RepoPath, FileStat>,
}

impl ChangeHistory {
    /// Appends the changes since the previous rescan, and stores their old and new contents in `pack`.
    pub fn record_rescan(&mut self, rescan: &Rescan<'_>, pack: &ContentPack) -> io::Result<()> {
        let (new_changes, _) = pack.open_writer()?.run_transaction(|writer| self.find_new_changes(rescan, writer))?;
        self.changes.extend(new_changes);
        self.last_scan_at = rescan.started_at;
        Ok(())
    }

    fn find_new_changes(&mut self, rescan: &Rescan<'_>, writer: &mut PackWriter) -> io::Result<Vec<ObservedChange>> {
        let Rescan { baseline, listing, .. } = rescan;
        let previous_scan_at = self.last_scan_at.max(baseline.started_at);
        let is_skipped = scan::build_skipped_predicate(&baseline.skipped_directories, &listing.skipped_directories);
        let latest_versions: BTreeMap<_, _> =
            self.changes.iter().map(|observed| (&observed.change.path, &observed.change.after)).collect();
        // Files that were created and then deleted are in neither the baseline nor the listing.
        let transient_files = latest_versions
            .keys()
            .filter(|path| !listing.has_file(path) && !baseline.has_file(path))
            .map(|path| (*path, None, None));

        let mut new_changes = Vec::new();
        for (path, baseline_entry, current_file) in
            file_stat::merge_join_by_path(&baseline.files, &listing.files).chain(transient_files)
        {
            let latest_version = latest_versions.get(path);
            let previous_entry = latest_version.map_or(baseline_entry, |version| version.entry.as_ref());
            let is_unchanged = match (previous_entry, current_file) {
                (Some(entry), Some(file)) => {
                    rescan.is_unchanged(entry, file, previous_scan_at, &mut self.verified_unchanged)
                }
                (None, None) => true,
                _ => false,
            };
            if is_unchanged || is_skipped(path) {
                continue;
            }

            let changed_file = ChangedFile {
                path,
                previous_entry,
                is_previous_in_changes_pack: latest_version.is_some(),
                current_file,
            };
            new_changes.extend(rescan.observe_change(changed_file, previous_scan_at, writer)?);
        }
        Ok(new_changes)
    }

    /// Lists the changes to `unsandboxed_files`, which no rescan covers.
    pub fn list_unsandboxed_changes(
        &self,
        rescan: &Rescan<'_>,
        state_directory: &StateDirectory,
    ) -> Vec<ObservedChange> {
        if self.unsandboxed_files.is_empty() {
            return Vec::new();
        }

        let current_files = protection::list_unscanned_protected_files(rescan.root, rescan.baseline, state_directory);
        file_stat::merge_join_by_path(&self.unsandboxed_files, &current_files)
            .filter(|(_, old_file, new_file)| old_file != new_file)
            .map(|(path, old_file, new_file)| PathChange::from_metadata_only(path, old_file, new_file))
            .map(|change| ObservedChange::from_unscanned(change, rescan.baseline.started_at))
            .collect()
    }
}

/// A file that differs from its last recorded version.
struct ChangedFile<'a> {
    path: &'a RepoPath,
    previous_entry: Option<&'a SnapshotEntry>,
    /// If false, the content of `previous_entry` is in the baseline pack.
    is_previous_in_changes_pack: bool,
    current_file: Option<&'a ScannedFile>,
}

/// One comparison of a project's current files with their last recorded versions.
pub struct Rescan<'a> {
    pub root: &'a Path,
    pub baseline: &'a ProjectSnapshot,
    pub baseline_pack: &'a ContentPack,
    pub listing: &'a FileListing,
    pub started_at: TimestampNanos,
    /// `Some` only for the final scan, after the worker has exited.
    pub worker_activity: Option<&'a WorkerActivity>,
}

impl Rescan<'_> {
    fn is_final(&self) -> bool {
        self.worker_activity.is_some()
    }

    fn is_unchanged(
        &self,
        previous_entry: &SnapshotEntry,
        current_file: &ScannedFile,
        previous_scan_at: TimestampNanos,
        verified_unchanged: &mut HashMap<RepoPath, FileStat>,
    ) -> bool {
        let ScannedFile { path, stat, .. } = current_file;
        let has_same_stat = previous_entry.file.stat == *stat || verified_unchanged.get(path) == Some(stat);
        if previous_entry.content().is_none() {
            return has_same_stat;
        }
        if has_same_stat && stat.can_detect_write_after(previous_scan_at) {
            return true;
        }

        let should_hash = has_same_stat || self.is_final() || stat.len <= MAX_SMALL_FILE_BYTES;
        let is_unchanged =
            should_hash && previous_entry.matches_file(&repo_path::to_absolute_path(self.root, path), *stat);
        if is_unchanged {
            verified_unchanged.insert(path.clone(), *stat);
        }
        is_unchanged
    }

    /// Estimates when `path` changed. `stat` is its current metadata, or `None` if it was deleted. Without a usable
    /// timestamp of its own, the change is no later than the last change to its ancestor directories.
    pub fn estimate_change_interval(
        &self,
        path: &[u8],
        stat: Option<FileStat>,
        last_unchanged_at: TimestampNanos,
    ) -> ChangeInterval {
        if let Some(interval) = stat.and_then(|stat| ChangeInterval::from_stat(stat, last_unchanged_at)) {
            return interval;
        }

        let mut ancestor_change_times = repo_path::iter_ancestors(path)
            .rev()
            .chain([&b""[..]])
            .filter_map(|ancestor| self.listing.directories.get(ancestor))
            .filter_map(|directory| ChangeInterval::from_stat(directory.stat, last_unchanged_at))
            .map(|interval| interval.latest);
        // A deletion updates the nearest remaining ancestor. An existing file may have moved with any ancestor.
        let latest = if stat.is_none() { ancestor_change_times.next() } else { ancestor_change_times.max() };
        ChangeInterval::between(last_unchanged_at, latest.unwrap_or_else(timestamp::get_current_timestamp))
    }

    /// Stores both versions of `changed_file` through `writer`. Returns `None` to defer the file to a later rescan.
    fn observe_change(
        &self,
        changed_file: ChangedFile<'_>,
        previous_scan_at: TimestampNanos,
        writer: &mut PackWriter,
    ) -> io::Result<Option<ObservedChange>> {
        let ChangedFile { path, previous_entry, is_previous_in_changes_pack, current_file } = changed_file;
        let absolute_path = repo_path::to_absolute_path(self.root, path);
        let previous_stat = previous_entry.map(|entry| entry.file.stat);
        let current_stat = current_file.map(|file| file.stat);

        let is_large = previous_stat.iter().chain(&current_stat).any(|stat| stat.len > MAX_SMALL_FILE_BYTES);
        let last_unchanged_at = if is_large { self.baseline.started_at } else { previous_scan_at };
        let interval = self.estimate_change_interval(path, current_stat, last_unchanged_at);
        let should_store = match self.worker_activity {
            _ if !is_large => true,
            Some(activity) => activity.infer_author(&absolute_path, interval, true) != ChangeAuthor::External,
            None => return Ok(None),
        };

        let mut new_entry = None;
        if let Some(file) = current_file {
            let is_within_budget = file.stat.len <= MAX_SMALL_FILE_BYTES
                || writer.size_bytes() + file.stat.len <= writer.compute_budget_bytes();
            let stored_content = if should_store && is_within_budget {
                writer.append_file(&absolute_path, file.stat)?
            } else {
                StoredContent::TooLarge
            };
            // If the file changed after it was listed, its content is newer than `interval` and could be misattributed.
            if !self.is_final() && FileStat::from_path(&absolute_path) != current_stat {
                return Ok(None);
            }
            new_entry = Some(SnapshotEntry { file: file.clone(), stored_content });
        }

        let mut old_entry = previous_entry.cloned();
        if !is_previous_in_changes_pack && let Some(entry) = &mut old_entry {
            entry.stored_content = if should_store {
                writer.copy_from_pack(self.baseline_pack, entry.stored_content)?
            } else {
                StoredContent::TooLarge
            };
        }

        let before = FileVersion {
            entry: old_entry,
            existing_ancestor_count: repo_path::iter_ancestors(path)
                .take_while(|ancestor| self.baseline.has_directory(ancestor))
                .count(),
        };
        let after = FileVersion {
            entry: new_entry,
            existing_ancestor_count: repo_path::iter_ancestors(path)
                .take_while(|ancestor| self.listing.directories.contains_key(*ancestor))
                .count(),
        };
        let is_moved_in = current_stat.is_some_and(|stat| self.is_moved_in(&absolute_path, previous_stat, stat));
        Ok(Some(ObservedChange { change: PathChange { path: path.clone(), before, after }, interval, is_moved_in }))
    }

    /// Whether the file at `absolute_path` was created before the job, at another path.
    fn is_moved_in(&self, absolute_path: &Path, previous_stat: Option<FileStat>, current_stat: FileStat) -> bool {
        let is_different_file = previous_stat.is_none_or(|previous_stat| match current_stat.inode {
            // Without inode numbers (Windows), a replacement has a different timestamp that still predates the job.
            0 => current_stat.changed_at != previous_stat.changed_at && self.predates_baseline(current_stat.changed_at),
            inode => inode != previous_stat.inode,
        });
        is_different_file
            && file_stat::read_creation_time(absolute_path).is_some_and(|created_at| self.predates_baseline(created_at))
            && !file_stat::has_multiple_hard_links(absolute_path)
    }

    fn predates_baseline(&self, time: TimestampNanos) -> bool {
        time + CLOCK_TICK_NANOS < self.baseline.started_at
    }
}
