//! The stored types that describe a job's changes: file versions, their attribution and the complete [`ChangeSet`].

use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::pack::{ContentRef, StoredContent};
use crate::project::file_stat::{FileStat, FileType, ScannedFile};
use crate::project::repo_path::{self, RepoPath};

/// A file's metadata and the location of its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotEntry {
    #[serde(rename = "found")]
    pub file: ScannedFile,
    #[serde(rename = "bytes")]
    pub stored_content: StoredContent,
}

impl AsRef<ScannedFile> for SnapshotEntry {
    fn as_ref(&self) -> &ScannedFile {
        &self.file
    }
}

impl SnapshotEntry {
    /// `None` if the content is not stored.
    pub fn content(&self) -> Option<ContentRef> {
        if let StoredContent::Stored(content) = self.stored_content { Some(content) } else { None }
    }

    pub fn file_type(&self) -> FileType {
        self.file.stat.file_type
    }

    /// Whether the file at `path`, whose metadata is `stat`, has this entry's type and content.
    pub fn matches_file(&self, path: &Path, stat: FileStat) -> bool {
        stat.file_type == self.file_type() && self.content().is_some_and(|content| content.matches_file(path, stat))
    }
}

/// The state of one path at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    /// `None` if no file existed at the path.
    pub entry: Option<SnapshotEntry>,
    /// The number of ancestor directories that existed, so that an undo removes only those that the job created.
    #[serde(rename = "folders")]
    pub existing_ancestor_count: usize,
}

impl FileVersion {
    /// Compares content and file type if both contents are stored, and metadata otherwise.
    pub fn is_same_as(&self, other: &FileVersion) -> bool {
        let (Some(entry), Some(other_entry)) = (&self.entry, &other.entry) else {
            return self.entry.is_none() && other.entry.is_none();
        };
        match (entry.content(), other_entry.content()) {
            (Some(content), Some(other_content)) => {
                content.hash == other_content.hash && entry.file_type() == other_entry.file_type()
            }
            _ => entry.file.stat == other_entry.file.stat,
        }
    }

    /// `None` if the file did not exist or its content is not stored.
    pub fn content_and_type(&self) -> Option<(ContentRef, FileType)> {
        let entry = self.entry.as_ref()?;
        Some((entry.content()?, entry.file_type()))
    }

    fn from_metadata_only(file: Option<&ScannedFile>) -> Self {
        let entry = file.map(|file| SnapshotEntry { file: file.clone(), stored_content: StoredContent::NotScanned });
        Self { entry, existing_ancestor_count: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathChange {
    #[serde(rename = "name")]
    pub path: RepoPath,
    pub before: FileVersion,
    pub after: FileVersion,
}

impl PathChange {
    /// A change to a file whose content the bridge does not read.
    pub fn from_metadata_only(path: &RepoPath, before: Option<&ScannedFile>, after: Option<&ScannedFile>) -> Self {
        Self {
            path: path.clone(),
            before: FileVersion::from_metadata_only(before),
            after: FileVersion::from_metadata_only(after),
        }
    }

    pub fn display_path(&self) -> String {
        repo_path::to_string_lossy(&self.path)
    }

    pub fn is_creation(&self) -> bool {
        self.before.entry.is_none()
    }

    pub fn is_deletion(&self) -> bool {
        self.after.entry.is_none()
    }

    pub fn into_reversed(self) -> Self {
        Self { path: self.path, before: self.after, after: self.before }
    }

    /// The entries of `before` and `after`, where the file exists.
    pub fn entries(&self) -> impl Iterator<Item = &SnapshotEntry> {
        self.before.entry.iter().chain(&self.after.entry)
    }

    /// If either version's content is not stored, returns [`StoredContent::describe_unstored_reason`] for it.
    pub fn find_unstored_reason(&self) -> Option<&'static str> {
        self.entries().find_map(|entry| entry.stored_content.describe_unstored_reason())
    }
}

/// A directory's mode before and after. `None` means that the directory did not exist.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirectoryChange {
    #[serde(rename = "name")]
    pub path: RepoPath,
    #[serde(rename = "before")]
    pub mode_before: Option<u32>,
    #[serde(rename = "after")]
    pub mode_after: Option<u32>,
    /// If true, an undo reverts this change by default. Otherwise only together with a file in the directory.
    #[serde(rename = "is_own")]
    pub is_attributed_to_job: bool,
}

impl DirectoryChange {
    pub fn into_reversed(self) -> Self {
        Self { mode_before: self.mode_after, mode_after: self.mode_before, ..self }
    }
}

/// Who made a change. Serialized by variant index, so add new variants at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Attribution {
    /// Made by this job, within its scope.
    #[serde(rename = "Own")]
    InScope,
    /// Outside the scope, and no other job could have made it.
    #[serde(rename = "Violation")]
    ScopeViolation,
    /// Made either by this job or by another author.
    Ambiguous,
    /// Made by another job that ran at the same time.
    #[serde(rename = "Neighbours")]
    ConcurrentJob,
    /// An ignored file outside the scope, such as the output of a test run.
    #[serde(rename = "Litter")]
    IgnoredOutput,
    /// Made at a time when this job could not have written the file.
    #[serde(rename = "Others")]
    External,
    /// A new file that the checks created outside the scope.
    CheckOutput,
}

impl Attribution {
    /// The attributions that are included in a job's `files_changed` and in its patch.
    pub const REPORTED: [Self; 3] = [Self::InScope, Self::ScopeViolation, Self::CheckOutput];

    pub fn is_attributable_to_job(self) -> bool {
        !matches!(self, Self::ConcurrentJob | Self::External)
    }
}

pub type AttributedChange = (PathChange, Attribution);

/// The stages of a job that can change files, in execution order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum JobStage {
    #[default]
    Worker,
    Checks,
}

/// Everything that an undo needs. The contents of both versions of each file are in the job's changes pack.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChangeSet {
    /// The last stage whose changes are included.
    pub stage: JobStage,
    /// Only in format 1: the name of the pack, shared between jobs, that holds the contents.
    pub shared_pack: Option<String>,
    /// Sorted by path.
    pub files: Vec<AttributedChange>,
    #[serde(rename = "folders")]
    pub directories: Vec<DirectoryChange>,
    /// Groups of paths that shared an inode before the job, and of which at least one changed.
    pub hard_links: Vec<Vec<RepoPath>>,
    /// The destinations of moved files that were created before the job.
    pub moved_in: Vec<RepoPath>,
    /// Changed paths in the repository but outside the project. Their contents are not stored.
    #[serde(rename = "surroundings")]
    pub outside_project: Vec<(String, Attribution)>,
    /// The paths that an isolated worker changed outside its scope. They were not applied to the project.
    #[serde(rename = "rejected")]
    pub rejected_paths: Vec<String>,
    pub warnings: Vec<String>,
}

impl ChangeSet {
    /// Lists the paths that have one of `attributions`, starting with those outside the project.
    pub fn list_paths_with(&self, attributions: &[Attribution]) -> Vec<String> {
        let outside_paths = self
            .outside_project
            .iter()
            .filter(|(_, attribution)| attributions.contains(attribution))
            .map(|(path, _)| path.clone());
        let project_changes =
            self.files.iter().filter(|(_, attribution)| attributions.contains(attribution)).map(|(change, _)| change);
        outside_paths.chain(list_reported_paths(project_changes)).collect()
    }
}

/// Lists the paths of the sorted `changes`. The files of a nested git directory are collapsed into one path.
pub fn list_reported_paths<'a>(changes: impl Iterator<Item = &'a PathChange>) -> Vec<String> {
    changes.map(PathChange::display_path).map(collapse_git_directory).dedup().collect()
}

fn collapse_git_directory(path: String) -> String {
    match path.split_once("/.git/") {
        Some((repository_root, _)) => format!("{repository_root}/.git"),
        None => path,
    }
}
