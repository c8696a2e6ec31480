//! The file metadata with which a change is detected without reading the file.

use std::fs::Metadata;
#[cfg(unix)]
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use itertools::{EitherOrBoth, Itertools};
use serde::{Deserialize, Serialize};

use super::repo_path::RepoPath;
use crate::base::timestamp::{NANOS_PER_MILLISECOND, NANOS_PER_SECOND, TimestampNanos, to_timestamp_nanos};

/// File timestamps lag the clock by up to one kernel tick, which is shorter than this.
pub const CLOCK_TICK_NANOS: TimestampNanos = 20 * NANOS_PER_MILLISECOND;

/// The least age at which a file's timestamp is trusted to change with the next write.
const MIN_TRUSTED_AGE_NANOS: TimestampNanos = 50 * NANOS_PER_MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileType {
    File {
        mode: u32,
    },
    #[serde(rename = "Link")]
    Symlink,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStat {
    #[serde(rename = "form")]
    pub file_type: FileType,
    pub len: u64,
    /// On Unix the ctime, which no program can set to an earlier value. Elsewhere the mtime.
    #[serde(rename = "changed")]
    pub changed_at: TimestampNanos,
    /// 0 on a platform that has no inodes.
    pub inode: u64,
}

impl FileStat {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        cfg_select! {
            unix => {
                let mode = metadata.mode() & 0o777;
                let changed_at = metadata.ctime().saturating_mul(NANOS_PER_SECOND).saturating_add(metadata.ctime_nsec());
                let inode = metadata.ino();
            }
            _ => {
                let mode = if metadata.permissions().readonly() { 0o444 } else { 0o644 };
                let changed_at = metadata.modified().map_or(0, to_timestamp_nanos);
                let inode = 0;
            }
        }

        let file_type = if metadata.is_symlink() { FileType::Symlink } else { FileType::File { mode } };
        Self { file_type, len: metadata.len(), changed_at, inode }
    }

    /// Does not follow a symlink. Returns `None` if the metadata of `path` cannot be read.
    pub fn from_path(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().map(|metadata| Self::from_metadata(&metadata))
    }

    /// Returns how long after `changed_at` the change may have occurred. A file system whose timestamps have no
    /// fractional part may have a resolution of two seconds.
    pub fn timestamp_granularity(&self) -> TimestampNanos {
        if self.changed_at % NANOS_PER_SECOND == 0 { 2 * NANOS_PER_SECOND } else { CLOCK_TICK_NANOS }
    }

    /// Whether every write after `timestamp` is certain to change `changed_at`.
    pub fn can_detect_write_after(&self, timestamp: TimestampNanos) -> bool {
        self.changed_at.saturating_add(self.timestamp_granularity().max(MIN_TRUSTED_AGE_NANOS)) < timestamp
    }
}

/// A regular file or a symlink.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScannedFile {
    #[serde(rename = "name")]
    pub path: RepoPath,
    pub stat: FileStat,
    #[serde(rename = "ignored")]
    pub is_ignored: bool,
}

impl AsRef<ScannedFile> for ScannedFile {
    fn as_ref(&self) -> &ScannedFile {
        self
    }
}

/// Joins two lists that are sorted by path. Yields each path with its entry in `left` and its entry in `right`.
pub fn merge_join_by_path<'a, Left, Right>(
    left: &'a [Left],
    right: &'a [Right],
) -> impl Iterator<Item = (&'a RepoPath, Option<&'a Left>, Option<&'a Right>)>
where
    Left: AsRef<ScannedFile>,
    Right: AsRef<ScannedFile>,
{
    let joined = left.iter().merge_join_by(right, |left, right| left.as_ref().path.cmp(&right.as_ref().path));
    joined.map(|entries| match entries {
        EitherOrBoth::Both(left, right) => (&left.as_ref().path, Some(left), Some(right)),
        EitherOrBoth::Left(left) => (&left.as_ref().path, Some(left), None),
        EitherOrBoth::Right(right) => (&right.as_ref().path, None, Some(right)),
    })
}

/// Returns the permission bits of a directory, including setuid, setgid and sticky, which affect the files in it.
pub fn get_directory_mode(metadata: &Metadata) -> u32 {
    cfg_select! {
        unix => { metadata.mode() & 0o7777 }
        _ => { if metadata.permissions().readonly() { 0o555 } else { 0o755 } }
    }
}

#[cfg(unix)]
pub fn has_multiple_hard_links(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.nlink() > 1)
}

#[cfg(not(unix))]
pub fn has_multiple_hard_links(_path: &Path) -> bool {
    false
}

/// Returns the creation time of the file or directory at `path`, which a rename does not change.
pub fn read_creation_time(path: &Path) -> Option<TimestampNanos> {
    path.symlink_metadata().and_then(|metadata| metadata.created()).ok().map(to_timestamp_nanos)
}
