//! Limits the number of prestarted agents across all of a user's bridges.
//!
//! Each slot has a lock file and a holder file. A prestarted agent holds the lock, and releases it when another
//! writes its own id to the holder file.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tokio::time::{sleep, timeout};

use crate::base::state::{self, FileLock, StateDirectory};

const SLOTS_DIRECTORY: &str = "spares";
const SLOT_COUNT: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A holder that takes longer to release its lock is assumed to be suspended, and keeps the slot.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

/// What to do if every slot is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotPriority {
    /// Do not prestart.
    FreeSlotOnly,
    /// Take the slot of the oldest prestarted agent. For a bridge that has just run a consultation.
    PreemptOldest,
}

pub struct PrestartSlot {
    holder_path: PathBuf,
    holder_id: String,
    _lock: FileLock,
}

impl PrestartSlot {
    /// Returns `None` if no slot is available at `priority`.
    pub async fn acquire(priority: SlotPriority, state_directory: &StateDirectory) -> Option<Self> {
        // Without a slot nothing is prestarted, which costs only a cold start.
        Self::try_acquire(priority, state_directory).await.unwrap_or_else(|error| {
            tracing::debug!(%error, "failed to acquire a prestart slot");
            None
        })
    }

    async fn try_acquire(priority: SlotPriority, state_directory: &StateDirectory) -> io::Result<Option<Self>> {
        let directory = state_directory.create_state_subdirectory(SLOTS_DIRECTORY)?;
        let mut holder_paths: Vec<_> = (0..SLOT_COUNT).map(|index| directory.join(index.to_string())).collect();
        // Oldest first. A slot that was never used has no file, and sorts before the others.
        holder_paths.sort_by_cached_key(|path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok());

        let holder_id = state::generate_id();
        for holder_path in &holder_paths {
            if let Some(lock) = FileLock::try_acquire(&get_lock_path(holder_path))? {
                fs_err::write(holder_path, &holder_id)?;
                return Ok(Some(Self { holder_path: holder_path.clone(), holder_id, _lock: lock }));
            }
        }
        if priority == SlotPriority::FreeSlotOnly {
            return Ok(None);
        }

        let holder_path = holder_paths.swap_remove(0);
        fs_err::write(&holder_path, &holder_id)?;
        let lock = timeout(HANDOVER_TIMEOUT, FileLock::acquire(&get_lock_path(&holder_path))).await??;
        Ok(Some(Self { holder_path, holder_id, _lock: lock }))
    }

    /// An unreadable holder file counts as preemption, since no request for the slot could be seen in it.
    pub async fn wait_until_preempted(&self) {
        while fs::read(&self.holder_path).is_ok_and(|holder_id| holder_id == self.holder_id.as_bytes()) {
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn get_lock_path(holder_path: &Path) -> PathBuf {
    holder_path.with_extension("lock")
}
