//! One job's checkpoint directory: its claim, overlap records, baseline, journal and outcome.

use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::baseline::StageBaseline;
use super::change::{Attribution, ChangeSet};
use super::claim::PathClaim;
use super::format_v1;
use super::pack::{ContentPack, PACK_FILE_NAME};
use super::storage_error::CheckpointError;
use super::store::{self, CheckpointStore};
use crate::base::failure::{Failure, Result};
use crate::base::not_found::ignore_not_found;
use crate::base::state::{self, FileLock, StateDirectory};

const APPLY_JOB_FILE_NAME: &str = "applied.json";
const BASELINE_FILE_NAME: &str = "start";
const BASELINE_PACK_FILE_NAME: &str = "start.bytes";
const CLAIM_FILE_NAME: &str = "claim.json";
const HISTORY_FILE_NAME: &str = "trail";
const JOURNAL_FILE_NAME: &str = "journal";
const OUTCOME_FILE_NAME: &str = "outcome";
const OVERLAPS_DIRECTORY_NAME: &str = "met";

/// The paths that changed during a job, grouped by attribution.
#[derive(Clone, Debug, Default)]
pub struct ChangeSummary {
    /// Whether changes were tracked. False outside a git repository.
    pub is_checked: bool,
    /// Whether the changes are held instead of applied to the project.
    pub is_held: bool,
    pub files_changed: Vec<String>,
    pub scope_violations: Vec<String>,
    pub ambiguous_changes: Vec<String>,
    /// The paths that changed during the job, at a time when it could not have written them.
    pub other_changes: Vec<String>,
    pub rejected_patch_path: Option<PathBuf>,
    /// The conflict that prevented an isolated job's changes from being applied.
    pub conflict: Option<Failure>,
    pub warnings: Vec<String>,
}

/// Records that another job was running at the same time.
#[derive(Debug, Serialize, Deserialize)]
pub struct OverlapRecord {
    pub claim: PathClaim,
    /// Whether that job could still edit files when the overlap began.
    #[serde(rename = "editing")]
    pub was_editing: bool,
}

/// The record of the overlap with job `job_id`, or the error from loading it.
pub struct LoadedOverlap {
    pub job_id: String,
    pub record: io::Result<OverlapRecord>,
}

#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub store: CheckpointStore,
    pub job_id: String,
    directory: PathBuf,
    /// The job's bridge keeps this file locked while the job runs.
    pub live_marker_path: PathBuf,
}

/// Whether anything is stored for `job_id`, even if it is damaged.
pub fn has_checkpoint(job_id: &str, state_directory: &StateDirectory) -> Result<bool> {
    let checkpoint = Checkpoint::from_requested_id(job_id, state_directory)?;
    Ok(checkpoint.is_some_and(|checkpoint| checkpoint.is_live() || checkpoint.is_stored()))
}

impl Checkpoint {
    pub fn new(store: &CheckpointStore, job_id: &str) -> Self {
        Self {
            store: store.clone(),
            job_id: job_id.to_owned(),
            directory: store.checkpoints_directory().join(job_id),
            live_marker_path: store.live_markers_directory().join(job_id),
        }
    }

    /// Returns `None` if `job_id`, which comes from a caller, is not a valid id.
    fn from_requested_id(job_id: &str, state_directory: &StateDirectory) -> Result<Option<Self>> {
        let store = CheckpointStore::open(state_directory)?;
        Ok(state::parse_id(job_id).map(|job_id| Self::new(&store, &job_id)))
    }

    /// Finds the checkpoint of `job_id`. Fails if the job is still running.
    pub fn find_ended(job_id: &str, state_directory: &StateDirectory) -> Result<Self> {
        match Self::from_requested_id(job_id, state_directory)? {
            Some(checkpoint) if checkpoint.is_live() => {
                Err(CheckpointError::JobRunning { job_id: job_id.to_owned() }.into())
            }
            Some(checkpoint) if checkpoint.is_stored() => Ok(checkpoint),
            _ => Err(CheckpointError::NotFound { job_id: job_id.to_owned() }.into()),
        }
    }

    /// Lists the running jobs, and the orphaned jobs that have not been finalized.
    pub fn list_with_live_marker(store: &CheckpointStore) -> io::Result<Vec<Self>> {
        let marker_paths = store::try_list_directory(&store.live_markers_directory())?;
        let job_ids = marker_paths.iter().filter_map(|path| path.file_name());
        Ok(job_ids.map(|job_id| Self::new(store, &job_id.to_string_lossy())).collect())
    }

    /// Wraps the error from loading one of this checkpoint's files.
    pub fn wrap_load_error(&self, source: io::Error) -> CheckpointError {
        CheckpointError::Unreadable { job_id: self.job_id.clone(), directory: self.directory.clone(), source }
    }

    pub fn state_directory(&self) -> &StateDirectory {
        &self.store.state_directory
    }

    /// Whether a bridge is running the job.
    pub fn is_live(&self) -> bool {
        FileLock::is_held(&self.live_marker_path)
    }

    /// Whether the job may have made changes that its outcome does not include.
    pub fn needs_finalization(&self) -> bool {
        self.contains_file(BASELINE_FILE_NAME) || self.has_journal()
    }

    pub fn has_journal(&self) -> bool {
        self.contains_file(JOURNAL_FILE_NAME)
    }

    pub fn has_ended(&self) -> bool {
        self.contains_file(OUTCOME_FILE_NAME)
    }

    /// Whether the job stored a baseline, a journal or an outcome. A pack without a live marker means that the outcome
    /// was written and has since been deleted.
    pub fn is_stored(&self) -> bool {
        self.needs_finalization()
            || self.has_ended()
            || (self.contains_file(PACK_FILE_NAME) && !store::may_exist(&self.live_marker_path))
    }

    fn contains_file(&self, file_name: &str) -> bool {
        store::may_exist(&self.directory.join(file_name))
    }

    pub fn read_last_heartbeat(&self) -> Option<SystemTime> {
        store::read_modification_time(&self.live_marker_path)
    }

    pub fn write_heartbeat(&self) -> io::Result<()> {
        fs_err::File::options().write(true).open(&self.live_marker_path)?.set_modified(SystemTime::now())
    }

    /// Returns the time at which the job reserved its paths.
    pub fn read_start_time(&self) -> Option<SystemTime> {
        store::read_modification_time(&self.directory.join(CLAIM_FILE_NAME))
    }

    /// Returns the time at which the job last saved its outcome.
    pub fn read_end_time(&self) -> Option<SystemTime> {
        store::read_modification_time(&self.directory.join(OUTCOME_FILE_NAME))
    }

    pub fn rejected_patch_path(&self) -> PathBuf {
        self.directory.join("rejected.patch")
    }

    pub fn find_rejected_patch(&self) -> Option<PathBuf> {
        Some(self.rejected_patch_path()).filter(|path| store::may_exist(path))
    }

    /// Waits until no other process is finalizing this job.
    pub async fn lock(&self) -> io::Result<FileLock> {
        FileLock::acquire(&self.directory.join("lock")).await
    }

    /// Also creates the checkpoint's directories.
    pub fn save_claim(&self, claim: &PathClaim) -> io::Result<()> {
        state::create_private_directory(self.directory.join(OVERLAPS_DIRECTORY_NAME))?;
        state::save_record(&self.directory.join(CLAIM_FILE_NAME), claim)
    }

    pub fn load_claim(&self) -> io::Result<PathClaim> {
        state::load_record(&self.directory.join(CLAIM_FILE_NAME))
    }

    /// [`Self::load_claim`] for an operation that cannot continue without the claim.
    pub fn require_claim(&self) -> Result<PathClaim, CheckpointError> {
        self.load_claim().map_err(|source| self.wrap_load_error(source))
    }

    pub fn apply_record_path(&self) -> PathBuf {
        self.directory.join(APPLY_JOB_FILE_NAME)
    }

    /// Returns the id of the last job that applied this job's held change, or `None` if it was never applied.
    pub fn load_apply_job_id(&self) -> Result<Option<String>, CheckpointError> {
        let path = self.apply_record_path();
        ignore_not_found(state::load_record(&path)).map_err(|source| CheckpointError::UnreadableApplyRecord {
            job_id: self.job_id.clone(),
            path,
            source,
        })
    }

    pub fn save_apply_job_id(&self, apply_job_id: &str) -> io::Result<()> {
        state::save_record(&self.apply_record_path(), &apply_job_id)
    }

    pub fn save_overlap(&self, overlap: &OverlapRecord) -> io::Result<()> {
        let file_name = format!("{}.json", overlap.claim.job_id);
        state::save_record(&self.directory.join(OVERLAPS_DIRECTORY_NAME).join(file_name), overlap)
    }

    pub fn load_overlaps(&self) -> io::Result<Vec<LoadedOverlap>> {
        let mut overlaps = Vec::new();
        for path in store::try_list_directory(&self.directory.join(OVERLAPS_DIRECTORY_NAME))? {
            // A file with another name is the temporary file of an unfinished write.
            if let Some(job_id) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json")) {
                overlaps.push(LoadedOverlap { job_id: job_id.to_owned(), record: state::load_record(&path) });
            }
        }
        Ok(overlaps)
    }

    pub fn save_baseline(&self, baseline: &StageBaseline) -> io::Result<()> {
        store::save_record(&self.directory.join(BASELINE_FILE_NAME), baseline)
    }

    pub fn load_baseline(&self) -> io::Result<StageBaseline> {
        store::load_or_migrate_record(&self.directory.join(BASELINE_FILE_NAME), format_v1::decode_baseline)
    }

    /// Deletes the baseline, which lists every file, and the history. An undo needs only the much smaller outcome.
    pub fn remove_baseline(&self) -> io::Result<()> {
        for file_name in [BASELINE_FILE_NAME, BASELINE_PACK_FILE_NAME, HISTORY_FILE_NAME] {
            store::remove_file_if_exists(&self.directory.join(file_name))?;
        }
        Ok(())
    }

    /// The pack with the contents of the files in `baseline`.
    pub fn baseline_pack(&self, baseline: &StageBaseline) -> ContentPack {
        match &baseline.shared_pack {
            Some(pack_name) => self.store.shared_pack(pack_name),
            None => ContentPack::new(self.directory.join(BASELINE_PACK_FILE_NAME)),
        }
    }

    /// The pack with the old and new contents of the changed files.
    pub fn changes_pack(&self) -> ContentPack {
        ContentPack::new(self.directory.join(PACK_FILE_NAME))
    }

    pub fn select_outcome_pack(&self, outcome: &ChangeSet) -> ContentPack {
        match &outcome.shared_pack {
            Some(pack_name) => self.store.shared_pack(pack_name),
            None => self.changes_pack(),
        }
    }

    /// The file that holds the changes observed while the worker ran.
    pub fn history_path(&self) -> PathBuf {
        self.directory.join(HISTORY_FILE_NAME)
    }

    /// The file that lists the changes being written. [`Self::commit_journal`] turns it into the outcome.
    pub fn journal_path(&self) -> PathBuf {
        self.directory.join(JOURNAL_FILE_NAME)
    }

    /// Writes the journal durably, along with every path that another bridge needs to find it after a power loss.
    pub fn write_journal(&self, changes: &ChangeSet) -> io::Result<()> {
        store::sync_path(&self.directory.join(CLAIM_FILE_NAME))?;
        store::sync_path(&self.store.checkpoints_directory())?;
        store::sync_path(&self.store.live_markers_directory())?;
        store::save_record(&self.journal_path(), changes)
    }

    pub fn commit_journal(&self) -> io::Result<()> {
        fs_err::rename(self.journal_path(), self.directory.join(OUTCOME_FILE_NAME))?;
        store::sync_path(&self.directory)?;
        self.remove_baseline()
    }

    pub fn save_outcome(&self, outcome: &ChangeSet) -> io::Result<()> {
        store::save_record(&self.directory.join(OUTCOME_FILE_NAME), outcome)?;
        self.remove_baseline()
    }

    pub fn load_outcome(&self) -> io::Result<ChangeSet> {
        store::load_or_migrate_record(&self.directory.join(OUTCOME_FILE_NAME), format_v1::decode_outcome)
    }

    pub fn summarize_changes(&self, claim: &PathClaim, outcome: &ChangeSet) -> ChangeSummary {
        let mut scope_violations = outcome.list_paths_with(&[Attribution::ScopeViolation]);
        scope_violations.extend_from_slice(&outcome.rejected_paths);

        ChangeSummary {
            is_checked: true,
            is_held: claim.is_held(),
            files_changed: outcome.list_paths_with(&Attribution::REPORTED),
            scope_violations,
            ambiguous_changes: outcome.list_paths_with(&[Attribution::Ambiguous]),
            other_changes: outcome.list_paths_with(&[Attribution::External]),
            rejected_patch_path: self.find_rejected_patch(),
            conflict: None,
            warnings: outcome.warnings.clone(),
        }
    }

    /// Removes the live marker unless the job still needs finalization, and the checkpoint too if it has no outcome.
    pub fn release_live_marker(&self) {
        // Without a marker the job was already released. If its outcome is missing, the rest must stay for a repair.
        if self.needs_finalization() || !store::may_exist(&self.live_marker_path) {
            return;
        }

        // Pruning deletes whatever cannot be deleted now.
        if let Err(error) = store::remove_file_if_exists(&self.live_marker_path) {
            tracing::warn!(%error, "failed to remove a live marker");
        }
        if !self.has_ended()
            && let Err(error) = ignore_not_found(fs_err::remove_dir_all(&self.directory))
        {
            tracing::warn!(%error, "failed to remove an unused checkpoint");
        }
    }
}
