//! Writes changes to a project atomically, for an undo or an apply.
//!
//! The changes are first saved in a journal, from which another bridge completes them if this one crashes.

mod assess;
mod write;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

pub use self::assess::{ApplyAssessment, PlannedChanges, assess_changes, count_existing_ancestors};
use super::change::{Attribution, ChangeSet, DirectoryChange, PathChange};
use super::checkpoint::Checkpoint;
use super::merge::MergedFile;
use super::pack::{ContentPack, StoredContent};
use super::storage_error::CorruptionError;
use super::store;
use crate::base::text::format_path_list;
use crate::project::repo_path::RepoPath;

#[derive(Debug, thiserror::Error)]
enum CommitError {
    #[error("{write_error}, so nothing was changed")]
    RolledBack { write_error: io::Error },
    #[error(
        "{write_error}. The rollback also failed ({rollback_error}), so the project is partly changed, and the next job \
         retries the write"
    )]
    RollbackFailed { write_error: io::Error, rollback_error: io::Error },
}

impl From<CommitError> for io::Error {
    fn from(error: CommitError) -> Self {
        let (CommitError::RolledBack { write_error } | CommitError::RollbackFailed { write_error, .. }) = &error;
        Self::new(write_error.kind(), error)
    }
}

/// Writes `assessment`, whose contents are in `source_pack`, to `root`. Returns `outcome` with those changes added, as
/// saved in `checkpoint`.
pub fn commit_changes(
    checkpoint: &Checkpoint,
    root: &Path,
    source_pack: &ContentPack,
    assessment: ApplyAssessment,
    mut outcome: ChangeSet,
) -> io::Result<ChangeSet> {
    let ApplyAssessment { mut pending, merged_files, .. } = assessment;
    import_contents(&mut pending.files, &merged_files, source_pack, &checkpoint.changes_pack())?;

    outcome.files = pending.files.iter().map(|change| (change.clone(), Attribution::InScope)).collect();
    outcome.directories.clone_from(&pending.directories);
    outcome.hard_links.clone_from(&pending.hard_links);
    checkpoint.write_journal(&outcome)?;

    write_or_roll_back(checkpoint, root, &pending, &outcome)?;
    Ok(outcome)
}

/// Stores both versions of each of `changes` in `destination_pack`, and updates their entries to refer to it.
fn import_contents(
    changes: &mut [PathChange],
    merged_files: &BTreeMap<RepoPath, MergedFile>,
    source_pack: &ContentPack,
    destination_pack: &ContentPack,
) -> io::Result<()> {
    destination_pack.open_writer()?.run_transaction(|writer| {
        for PathChange { path, before, after } in changes {
            let merged = merged_files.get(path);
            for (version, merged_content) in
                [(before, merged.map(|file| &file.content_before)), (after, merged.map(|file| &file.content_after))]
            {
                let Some(entry) = &mut version.entry else { continue };
                if let Some(content) = merged_content {
                    entry.stored_content = writer.append_from_reader(&content[..])?;
                } else if source_pack != destination_pack {
                    entry.stored_content = writer.copy_from_pack(source_pack, entry.stored_content)?;
                    if entry.stored_content == StoredContent::Damaged {
                        return Err(CorruptionError::DamagedPack { path: source_pack.path.clone() }.into());
                    }
                }
            }
        }
        Ok(())
    })?;
    Ok(())
}

/// Completes the `journal` of a crashed bridge, and returns the outcome. Files edited after the crash are preserved.
pub fn recover_journal(checkpoint: &Checkpoint, root: &Path, mut journal: ChangeSet) -> io::Result<ChangeSet> {
    let remaining = assess_remaining_changes(checkpoint, root, plan_from_journal(&journal))?;

    if !remaining.conflicts.is_empty() {
        let paths = format_path_list(&remaining.conflicts);
        journal
            .warnings
            .push(format!("These files were edited after the bridge crashed, and were not overwritten: {paths}."));
        checkpoint.write_journal(&journal)?;
    }
    write_or_roll_back(checkpoint, root, &remaining.pending, &journal)?;
    Ok(journal)
}

/// Writes `pending` and commits the journal. If the write fails, reverts every change in `journal`.
fn write_or_roll_back(
    checkpoint: &Checkpoint,
    root: &Path,
    pending: &PlannedChanges,
    journal: &ChangeSet,
) -> io::Result<()> {
    let Err(write_error) = write::write_changes(root, &checkpoint.changes_pack(), pending) else {
        return checkpoint.commit_journal();
    };

    match roll_back_journal(checkpoint, root, journal) {
        Ok(()) => Err(CommitError::RolledBack { write_error }.into()),
        Err(rollback_error) => Err(CommitError::RollbackFailed { write_error, rollback_error }.into()),
    }
}

fn roll_back_journal(checkpoint: &Checkpoint, root: &Path, journal: &ChangeSet) -> io::Result<()> {
    let PlannedChanges { files, directories, .. } = plan_from_journal(journal);
    let reversed_plan = PlannedChanges {
        files: files.into_iter().map(PathChange::into_reversed).collect(),
        directories: directories.into_iter().map(DirectoryChange::into_reversed).collect(),
        hard_links: Vec::new(),
    };

    let remaining = assess_remaining_changes(checkpoint, root, reversed_plan)?;
    write::write_changes(root, &checkpoint.changes_pack(), &remaining.pending)?;
    store::remove_file_if_exists(&checkpoint.journal_path())
}

fn plan_from_journal(journal: &ChangeSet) -> PlannedChanges {
    let files = journal.files.iter().map(|(change, _)| change.clone()).collect();
    PlannedChanges { files, directories: journal.directories.clone(), hard_links: journal.hard_links.clone() }
}

/// Assesses `plan` after an interrupted write. A file that was edited since counts as a conflict, even if it could be merged.
fn assess_remaining_changes(
    checkpoint: &Checkpoint,
    root: &Path,
    mut plan: PlannedChanges,
) -> io::Result<ApplyAssessment> {
    write::clean_up_staged_files(root, &plan.files)?;

    // A directory that was created or made writable may not have its final mode yet.
    for change in &mut plan.directories {
        change.mode_before = assess::read_directory_mode(root, &change.path);
    }
    plan.directories.retain(|change| change.mode_before != change.mode_after);

    let ApplyAssessment { mut pending, merged_files, mut conflicts } =
        assess_changes(root, &checkpoint.changes_pack(), plan)?;
    let edited_files = pending.files.extract_if(.., |change| merged_files.contains_key(&change.path));
    conflicts.extend(edited_files.map(|change| change.display_path()));
    Ok(ApplyAssessment { pending, merged_files: BTreeMap::new(), conflicts })
}
