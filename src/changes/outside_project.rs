//! Detects changes in the rest of the repository when the project is a subdirectory of it.
//!
//! A worker must not write there, so changes are reported. The files are not the project's, so only metadata is read.

use serde::{Deserialize, Serialize};

use super::change::PathChange;
use super::scan::{self, ScanOptions};
use crate::base::failure::Result;
use crate::git::GitRunner;
use crate::project::contains_home_directory;
use crate::project::file_stat::{self, ScannedFile};
use crate::project::repo_path::{self, RepoPath};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct OutsideProjectListing {
    /// Sorted by path, which is relative to the repository root.
    files: Vec<ScannedFile>,
    #[serde(rename = "skipped")]
    skipped_directories: Vec<RepoPath>,
}

impl OutsideProjectListing {
    /// Like [`Self::capture`], but a failed scan is added to `warnings`, because the project itself can still be tracked.
    pub async fn capture_or_warn(git: &GitRunner, warnings: &mut Vec<String>) -> Option<Self> {
        Self::capture(git).await.unwrap_or_else(|failure| {
            warnings.push(format!("Changes outside the project were not checked, because the scan failed. {failure}"));
            None
        })
    }

    /// Returns `None` if the project is the whole repository, or if the repository contains the home directory, whose
    /// files change constantly.
    async fn capture(git: &GitRunner) -> Result<Option<Self>> {
        let repository_root = &git.layout.work_tree_root;
        let project_path = repo_path::to_relative_string(&git.directory, repository_root).unwrap_or_default();
        if project_path.is_empty() || contains_home_directory(repository_root) {
            return Ok(None);
        }

        let options = ScanOptions { excluded_directories: [project_path.into()].into(), ..ScanOptions::default() };
        let Some(repository_git) = git.for_directory(repository_root) else { return Ok(None) };
        let listing = scan::scan_project(&repository_git, options).await?;
        Ok(listing.map(|listing| Self { files: listing.files, skipped_directories: listing.skipped_directories }))
    }

    /// Ignored files are excluded, because the builds and servers of other packages write them.
    pub fn list_changes_to(&self, after: &Self) -> Vec<PathChange> {
        let is_skipped = scan::build_skipped_predicate(&self.skipped_directories, &after.skipped_directories);
        let mut changes = Vec::new();
        for (path, old_file, new_file) in file_stat::merge_join_by_path(&self.files, &after.files) {
            let has_changed = old_file.map(|file| file.stat) != new_file.map(|file| file.stat);
            let is_ignored = old_file.or(new_file).is_none_or(|file| file.is_ignored);
            if has_changed && !is_ignored && !is_skipped(path) {
                changes.push(PathChange::from_metadata_only(path, old_file, new_file));
            }
        }
        changes
    }
}
