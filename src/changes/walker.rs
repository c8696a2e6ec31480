//! The parallel, breadth-first directory walk of a scan.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io, panic, thread};

use super::ignored;
use super::scan::{FileListing, ScanOptions, ScannedDirectory};
use crate::base::failure::{Failure, FailureKind, Result};
use crate::base::not_found::ignore_not_found;
use crate::project::contains_home_directory;
use crate::project::file_stat::{self, FileStat, ScannedFile};
use crate::project::repo_path::{self, RepoPath};

const MAX_FILES: usize = 2_000_000;
const MAX_THREADS: usize = 8;
const MIN_DIRECTORIES_PER_THREAD: usize = 8;

#[derive(Debug, thiserror::Error)]
enum WalkError {
    #[error("{root} has more than {MAX_FILES} files. Add its generated directories to `.gitignore`.")]
    TooManyFiles { root: PathBuf },
}

impl From<WalkError> for Failure {
    fn from(error: WalkError) -> Self {
        Self::new(FailureKind::OutputTooLarge, error.to_string())
    }
}

pub struct DirectoryWalker {
    pub root: PathBuf,
    /// Never scanned. It is inside the project if the project is the home directory.
    pub state_directory: Option<PathBuf>,
    /// Normalized with [`normalize_for_platform`].
    pub ignored_paths: HashSet<RepoPath>,
    /// The directories at which the walk starts, relative to `root`.
    pub repository_roots: Vec<RepoPath>,
    pub options: Arc<ScanOptions>,
}

#[derive(Default)]
struct PendingDirectory {
    path: RepoPath,
    is_ignored: bool,
    /// Whether this directory or an ancestor is build output.
    is_build_output: bool,
    /// Whether this directory or an ancestor passed [`ignored::is_small_directory`].
    is_small: bool,
}

impl PendingDirectory {
    fn new(path: RepoPath) -> Self {
        Self { path, ..Self::default() }
    }
}

/// What one thread found in its share of one depth level.
#[derive(Default)]
struct LevelResult {
    listing: FileListing,
    subdirectories: Vec<PendingDirectory>,
}

impl DirectoryWalker {
    /// Adds everything under `repository_roots` to `listing`, stopping at nested repositories.
    pub fn walk(&self, mut listing: FileListing) -> Result<FileListing> {
        let max_thread_count = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let mut level: Vec<_> = self.repository_roots.iter().cloned().map(PendingDirectory::new).collect();

        while !level.is_empty() {
            let results = self.read_level(&level, max_thread_count.min(level.len() / MIN_DIRECTORIES_PER_THREAD));
            level.clear();
            for result in results {
                listing.append(result.listing);
                level.extend(result.subdirectories);
            }
            if listing.files.len() > MAX_FILES {
                return Err(WalkError::TooManyFiles { root: self.root.clone() }.into());
            }

            // Reading directories in order produces long sorted runs, which the final sort only has to merge.
            level.sort_by(|left, right| left.path.cmp(&right.path));
        }
        listing.files.sort_by(|left, right| left.path.cmp(&right.path));
        Ok(listing)
    }

    /// Reads `level` on `thread_count` threads, including the current one.
    fn read_level(&self, level: &[PendingDirectory], thread_count: usize) -> Vec<LevelResult> {
        let next_index = AtomicUsize::new(0);
        thread::scope(|scope| {
            let handles: Vec<_> =
                (1..thread_count).map(|_| scope.spawn(|| self.read_until_exhausted(level, &next_index))).collect();

            let mut results = vec![self.read_until_exhausted(level, &next_index)];
            for handle in handles {
                results.push(handle.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
            }
            results
        })
    }

    /// Takes directories from `level` through the shared `next_index` until none is left.
    fn read_until_exhausted(&self, level: &[PendingDirectory], next_index: &AtomicUsize) -> LevelResult {
        let mut result = LevelResult::default();
        while let Some(directory) = level.get(next_index.fetch_add(1, Ordering::Relaxed)) {
            // The contents of an unreadable directory cannot be stored, so it is protected instead.
            if ignore_not_found(self.read_directory(directory, &mut result)).is_err() {
                result.listing.skip_irreplaceable_directory(directory.path.clone());
            }
        }
        result
    }

    fn read_directory(&self, directory: &PendingDirectory, result: &mut LevelResult) -> io::Result<()> {
        let absolute_path = repo_path::to_absolute_path(&self.root, &directory.path);
        if self.state_directory.as_deref() == Some(absolute_path.as_path()) {
            result.listing.skipped_directories.push(directory.path.clone());
            return Ok(());
        }

        let mut entries = Vec::new();
        for entry in fs::read_dir(&absolute_path)? {
            let entry = entry?;
            entries.push((entry.file_name(), entry));
        }
        entries.sort_unstable_by(|(left_name, _), (right_name, _)| left_name.cmp(right_name));

        if let Some(dot_git_index) = entries.iter().position(|(file_name, _)| file_name == ".git") {
            entries.remove(dot_git_index);
            if !directory.is_ignored && !self.repository_roots.contains(&directory.path) {
                result.listing.nested_repositories.push(directory.path.clone());
                return Ok(());
            }
            if !directory.path.is_empty() && !directory.is_build_output {
                result.listing.irreplaceable_paths.push(repo_path::join_child(&directory.path, b".git"));
            }
        }

        for (file_name, entry) in entries {
            if let Some(metadata) = ignore_not_found(entry.metadata())? {
                let path = repo_path::join_child(&directory.path, file_name.as_encoded_bytes());
                self.record_entry(path, &metadata, directory, result);
            }
        }

        // The metadata is read last, so that its timestamp covers a file that was deleted during the listing.
        let metadata = fs::symlink_metadata(absolute_path)?;
        let scanned_directory = ScannedDirectory {
            stat: FileStat::from_metadata(&metadata),
            mode: file_stat::get_directory_mode(&metadata),
            is_ignored: directory.is_ignored,
        };
        result.listing.directories.insert(directory.path.clone(), scanned_directory);
        Ok(())
    }

    fn record_entry(
        &self,
        path: RepoPath,
        metadata: &fs::Metadata,
        parent: &PendingDirectory,
        result: &mut LevelResult,
    ) {
        let is_ignored = parent.is_ignored || self.ignored_paths.contains(&*normalize_for_platform(&path));
        if metadata.is_file() || metadata.is_symlink() {
            result.listing.files.push(ScannedFile { path, stat: FileStat::from_metadata(metadata), is_ignored });
            return;
        }
        if !metadata.is_dir() {
            return;
        }

        if self.options.excluded_directories.contains(&path) {
            result.listing.skipped_directories.push(path);
        } else if is_ignored {
            self.record_ignored_directory(path, parent, result);
        } else {
            result.subdirectories.push(PendingDirectory::new(path));
        }
    }

    fn record_ignored_directory(&self, path: RepoPath, parent: &PendingDirectory, result: &mut LevelResult) {
        let absolute_path = repo_path::to_absolute_path(&self.root, &path);
        let is_requested = self.should_scan_ignored(&path, parent);
        // Programs, including agents, must be able to write to their hidden directories in the home directory.
        let is_application_data =
            parent.path.is_empty() && path.starts_with(b".") && contains_home_directory(&self.root);
        let is_build_output =
            parent.is_build_output || is_application_data || ignored::is_build_directory(&absolute_path);
        let is_small = !is_requested
            && !is_build_output
            && self.options.includes_small_ignored
            && (parent.is_small || ignored::is_small_directory(&absolute_path));

        if is_requested || is_small {
            result.subdirectories.push(PendingDirectory { path, is_ignored: true, is_build_output, is_small });
        } else if is_build_output {
            result.listing.skipped_directories.push(path);
        } else {
            result.listing.skip_irreplaceable_directory(path);
        }
    }

    /// Whether the options select the ignored directory `path`. The pattern `dist` or `dist/app.js` selects `dist`, but
    /// the pattern `src` does not select `src/__pycache__`.
    fn should_scan_ignored(&self, path: &[u8], parent: &PendingDirectory) -> bool {
        if self.options.known_directories.contains(path) {
            return true;
        }
        if self.forbids_all_entries(path) && (parent.is_ignored || !self.forbids_all_entries(&parent.path)) {
            return true;
        }
        self.options.literal_paths.iter().any(|literal_path| {
            repo_path::is_within(literal_path, path)
                || (parent.is_ignored && !literal_path.is_empty() && repo_path::is_within(path, literal_path))
        })
    }

    fn forbids_all_entries(&self, directory: &[u8]) -> bool {
        self.options.scope.is_forbidden(&repo_path::to_string_lossy(&repo_path::join_child(directory, b"*")))
    }
}

/// Converts `path` to NFC if the file system ignores Unicode normalization.
pub fn normalize_for_platform(path: &[u8]) -> Cow<'_, [u8]> {
    repo_path::normalize_nfc(path, repo_path::IS_NORMALIZATION_INSENSITIVE)
}
