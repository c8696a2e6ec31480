//! Stores the current turn of a host's session between hook invocations.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::{GateError, GateSubject, save_gate_record};
use crate::base::failure::Result;
use crate::base::not_found::ignore_not_found;
use crate::base::state;
use crate::git::diff::WorkTreeState;
use crate::project::{Project, resolve_or_keep};

const TURNS_DIRECTORY: &str = "turns";
const TURN_FILE: &str = "turn.json";
const PLAN_DIRECTORY: &str = "plan";
const PLAN_FILE: &str = "plan.md";
/// No hook reports the end of a session, so its directory expires after a period longer than any turn.
const SESSION_RETENTION: Duration = Duration::from_hours(3 * 24);
const MAX_BLOCKS_PER_TURN: usize = 2;

#[derive(Serialize, Deserialize)]
pub struct HostTurn {
    /// The root of the work tree in which the turn started.
    pub root: PathBuf,
    /// The host's working directory, inside `root`.
    pub cwd: PathBuf,
    #[serde(rename = "start")]
    pub start_state: WorkTreeState,
    #[serde(rename = "started")]
    pub started_at: SystemTime,
    pub progress: HostTurnProgress,
}

impl HostTurn {
    pub fn get_start_unix_seconds(&self) -> u64 {
        self.started_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HostTurnProgress {
    /// The host's id for the turn.
    pub id: Option<String>,
    /// How many times the gate has blocked the end of this turn.
    #[serde(rename = "times_sent_back")]
    pub block_count: usize,
    #[serde(rename = "was_plan_sent_back")]
    pub was_plan_blocked: bool,
    /// The findings for which this turn has been blocked.
    #[serde(rename = "raised")]
    pub blocking_finding_ids: BTreeSet<String>,
    /// Whether the gate has allowed the turn to end. Another hook may still block it.
    pub has_ended: bool,
}

impl HostTurnProgress {
    /// Whether the turn is still below its block limit for `subject`.
    pub fn can_block(&self, subject: GateSubject) -> bool {
        match subject {
            GateSubject::Change => self.block_count < MAX_BLOCKS_PER_TURN,
            GateSubject::Plan => !self.was_plan_blocked,
        }
    }
}

/// The directory of one session of one host. It holds the turn's record and the files that were dirty at its start.
pub struct HostSessionStore {
    pub directory: PathBuf,
}

impl HostSessionStore {
    pub fn new(host_agent_id: &str, session_id: &str, gate_directory: &Path) -> Self {
        let directory_name = state::hash_path(format!("{host_agent_id} {session_id}").as_ref());
        Self { directory: gate_directory.join(TURNS_DIRECTORY).join(directory_name) }
    }

    /// Returns `None` if no turn of this session is stored.
    pub fn load_turn(&self) -> Result<Option<HostTurn>, GateError> {
        ignore_not_found(state::load_record(&self.directory.join(TURN_FILE)))
            .map_err(|source| GateError::LoadTurn { directory: self.directory.clone(), source })
    }

    pub fn save_turn(&self, turn: &HostTurn) -> Result<(), GateError> {
        save_gate_record(self.directory.join(TURN_FILE), turn)
    }

    /// Saves `turn` as the current turn. Also stores its dirty files, unless those of `previous_turn` are the same.
    pub async fn begin_turn(&self, turn: &HostTurn, previous_turn: Option<&HostTurn>, project: &Project) -> Result<()> {
        let can_reuse_dirty_files = previous_turn.is_some_and(|previous_turn| {
            previous_turn.root == turn.root && previous_turn.start_state.has_same_dirty_files(&turn.start_state)
        });

        if !can_reuse_dirty_files {
            self.delete()?;
            state::create_private_directory(&self.directory)
                .map_err(|source| GateError::Write { path: self.directory.clone(), source })?;
            if let Some(turns_directory) = self.directory.parent() {
                state::prune_old_entries(turns_directory, SESSION_RETENTION, |_| false);
            }
            turn.start_state.store_dirty_files(project, &self.directory).await?;
        }
        Ok(self.save_turn(turn)?)
    }

    /// Writes a plan that the host passed as text, and returns its path. It is the only file in its directory, so a
    /// reviewer can be given read access to that directory.
    pub fn save_plan(&self, text: &str) -> Result<PathBuf, GateError> {
        let directory = self.directory.join(PLAN_DIRECTORY);
        state::create_private_directory(&directory)
            .map_err(|source| GateError::Write { path: directory.clone(), source })?;

        let path = resolve_or_keep(&directory).join(PLAN_FILE);
        state::write_atomically(&path, text.as_bytes())
            .map_err(|source| GateError::Write { path: path.clone(), source })?;
        Ok(path)
    }

    pub fn delete(&self) -> Result<(), GateError> {
        ignore_not_found(fs::remove_dir_all(&self.directory))
            .map_err(|source| GateError::DeleteTurn { directory: self.directory.clone(), source })?;
        Ok(())
    }

    /// Deletes the stored turn after a failure that the user is told about. An error is only logged, because the next
    /// turn's start deletes or replaces the record, and reports it if that fails.
    pub fn delete_after_failure(&self) {
        if let Err(error) = self.delete() {
            tracing::warn!(%error, "failed to delete a stored turn");
        }
    }
}
