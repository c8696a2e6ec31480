//! Three-way merges a change into a version of the file that has other, non-overlapping edits.

use std::io;

use super::change::{FileVersion, PathChange, SnapshotEntry};
use super::pack::{ContentPack, ContentRef};
use crate::git::merge::resolve_trivial_merge;
use crate::project::file_stat::{FileStat, FileType};

/// The time of a line diff can be quadratic in the line count.
const MAX_MERGE_FILE_BYTES: u64 = 4 << 20;

#[derive(Debug)]
pub struct MergedFile {
    /// The file type, including the mode, after the merge.
    pub file_type: FileType,
    pub content_before: Vec<u8>,
    pub content_after: Vec<u8>,
}

impl MergedFile {
    /// Sets the file type and the size in `stat` to those after the merge.
    pub fn update_stat(&self, stat: &mut FileStat) {
        stat.file_type = self.file_type;
        stat.len = self.content_after.len() as u64;
    }
}

/// Applies `change` to the version of the file that has `target_stat` and the content from `read_target`. Returns
/// `None` if the edits overlap, or if a line merge is needed and a version is not text.
pub fn merge_onto_file(
    pack: &ContentPack,
    change: &PathChange,
    target_stat: FileStat,
    read_target: impl FnOnce() -> io::Result<Vec<u8>>,
) -> io::Result<Option<MergedFile>> {
    let Some((base_ref, base_type)) = get_mergeable_content(&change.before) else { return Ok(None) };
    let Some((changed_ref, changed_type)) = get_mergeable_content(&change.after) else { return Ok(None) };
    if !is_mergeable(target_stat) {
        return Ok(None);
    }
    let Some(file_type) = resolve_trivial_merge(base_type, target_stat.file_type, changed_type) else {
        return Ok(None);
    };

    let base = pack.read_content(base_ref)?;
    let target = read_target()?;
    let changed = pack.read_content(changed_ref)?;
    let merged = merge_contents(&base, &target, &changed);
    Ok(merged.map(|content_after| MergedFile { file_type, content_before: target, content_after }))
}

/// Like [`merge_onto_file`] for a `target` whose content is in `pack`. The merged content is appended to `pack`.
pub fn merge_onto_version(
    pack: &ContentPack,
    change: &PathChange,
    target: &FileVersion,
) -> io::Result<Option<FileVersion>> {
    let Some(entry) = &target.entry else { return Ok(None) };
    let Some(content) = entry.content() else { return Ok(None) };
    let Some(merged) = merge_onto_file(pack, change, entry.file.stat, || pack.read_content(content))? else {
        return Ok(None);
    };

    let (stored_content, _) =
        pack.open_writer()?.run_transaction(|writer| writer.append_from_reader(&merged.content_after[..]))?;
    let mut merged_entry = SnapshotEntry { stored_content, ..entry.clone() };
    merged.update_stat(&mut merged_entry.file.stat);
    Ok(Some(FileVersion { entry: Some(merged_entry), existing_ancestor_count: target.existing_ancestor_count }))
}

fn is_mergeable(stat: FileStat) -> bool {
    stat.file_type != FileType::Symlink && stat.len <= MAX_MERGE_FILE_BYTES
}

fn get_mergeable_content(version: &FileVersion) -> Option<(ContentRef, FileType)> {
    if is_mergeable(version.entry.as_ref()?.file.stat) { version.content_and_type() } else { None }
}

fn merge_contents(base: &[u8], target: &[u8], changed: &[u8]) -> Option<Vec<u8>> {
    if let Some(content) = resolve_trivial_merge(base, target, changed) {
        return Some(content.to_vec());
    }

    let is_binary = [base, target, changed].iter().any(|content| content.contains(&0));
    if is_binary { None } else { diffy::merge_bytes(base, target, changed).ok() }
}
