//! File locks, which coordinate the bridges that share a state directory.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::error::add_path_context;
use super::{StateDirectory, build_private_open_options};
use crate::base::not_found::ignore_not_found;

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The directory of one job or session, which one running bridge owns at a time.
pub struct LockedDirectory {
    pub path: PathBuf,
    _lock: FileLock,
}

impl LockedDirectory {
    const LOCK_FILE_NAME: &str = "lock";

    /// Creates and locks the subdirectory `name` of `state_directory`. Fails with `WouldBlock` if it is locked already.
    pub fn create(name: &str, state_directory: &StateDirectory) -> io::Result<Self> {
        let path = state_directory.create_state_subdirectory(name)?;
        Self::try_lock(path.clone())?
            .ok_or_else(|| add_path_context(io::ErrorKind::WouldBlock.into(), "lock directory", &path))
    }

    /// Returns `None` if another bridge holds the lock of the directory at `path`.
    pub fn try_lock(path: PathBuf) -> io::Result<Option<Self>> {
        let lock = FileLock::try_acquire(&path.join(Self::LOCK_FILE_NAME))?;
        Ok(lock.map(|lock| Self { path, _lock: lock }))
    }

    pub fn is_locked(directory: &Path) -> bool {
        FileLock::is_held(&directory.join(Self::LOCK_FILE_NAME))
    }
}

/// An exclusive lock between processes. The operating system releases it when its holder exits.
#[derive(Debug)]
pub struct FileLock(File);

impl FileLock {
    /// Returns `None` if the lock is held already.
    pub fn try_acquire(path: &Path) -> io::Result<Option<Self>> {
        let file = build_private_open_options()
            .truncate(false)
            .write(true)
            .open(path)
            .map_err(|error| add_path_context(error, "open lock file", path))?;

        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(add_path_context(error, "lock file", path)),
        }
    }

    /// Waits until the lock is free. It polls, because a thread that blocks on the lock could not be cancelled.
    pub async fn acquire(path: &Path) -> io::Result<Self> {
        loop {
            match Self::try_acquire(path)? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(LOCK_POLL_INTERVAL).await,
            }
        }
    }

    /// A lock file that cannot be checked is logged and counts as free. [`Self::try_acquire`] reports that error, and a
    /// lock that counted as held would make a damaged job appear to run forever.
    pub fn is_held(path: &Path) -> bool {
        Self::check_held(path).unwrap_or_else(|error| {
            tracing::debug!(%error, path = %path.display(), "failed to check a lock");
            false
        })
    }

    fn check_held(path: &Path) -> io::Result<bool> {
        let Some(file) = ignore_not_found(File::open(path))? else { return Ok(false) };
        match file.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing the file does not release the lock while a child between fork and exec shares the descriptor. If
        // unlocking fails, closing releases it once that child has called exec.
        let _ = self.0.unlock();
    }
}
