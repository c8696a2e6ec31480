//! A per-project cache of file contents, so that a job does not read unchanged files again.
//!
//! Only running jobs need the contents, and each has a hard link to the pack, so the cache can be deleted at any time.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::change::SnapshotEntry;
use super::pack::{ContentPack, PACK_FILE_NAME};
use super::scan::ScanOptions;
use super::scope::WriteScope;
use super::snapshot::{ProjectScan, ProjectSnapshot};
use super::store::{self, CheckpointStore};
use crate::base::blocking::run_blocking;
use crate::base::failure::{Result, map_io_failure};
use crate::base::state::{self, FileLock};
use crate::git::GitRunner;

/// Holds the size and modification time that the pack had after the bridge's last write.
const FINGERPRINT_FILE_NAME: &str = "seal";
const SNAPSHOT_FILE_NAME: &str = "latest";

/// The cached snapshot is rewritten only above one of these thresholds. Below them, rewriting it costs more than
/// reading and storing the changed files again in the next job.
const MIN_ADDED_BYTES_TO_SAVE: u64 = 64 * 1024;
const MIN_READ_BYTES_PER_FILE_TO_SAVE: u64 = 100;

/// Exclusive access to one project's cache, until the last clone is dropped.
#[derive(Clone)]
pub struct SnapshotCache {
    directory: PathBuf,
    _lock: Arc<FileLock>,
}

pub fn get_lock_path(store: &CheckpointStore, cache_directory: &Path) -> PathBuf {
    store.locks_directory().join(cache_directory.file_name().unwrap_or_default())
}

fn get_cache_directory(store: &CheckpointStore, project_root: &Path) -> PathBuf {
    store.caches_directory().join(state::hash_path(project_root))
}

/// Forces the next job in `project_root` to read every file again.
pub fn invalidate_cache(store: &CheckpointStore, project_root: &Path) -> io::Result<()> {
    store::remove_file_if_exists(&get_cache_directory(store, project_root).join(FINGERPRINT_FILE_NAME))
}

impl SnapshotCache {
    pub async fn open(store: &CheckpointStore, project_root: &Path) -> io::Result<Self> {
        let directory = get_cache_directory(store, project_root);
        let lock = FileLock::acquire(&get_lock_path(store, &directory)).await?;
        Ok(Self { directory: state::create_private_directory(directory)?, _lock: Arc::new(lock) })
    }

    /// Takes a snapshot of `git.directory`, or returns `None` if git ignores that whole directory. For a private copy,
    /// `source_snapshot` is the snapshot of the project that was copied.
    pub async fn capture_snapshot(
        &self,
        git: &GitRunner,
        scope: &WriteScope,
        source_snapshot: Option<Arc<ProjectSnapshot>>,
    ) -> Result<Option<Arc<ProjectSnapshot>>> {
        let to_failure = map_io_failure("store the project's files", &git.state_directory);
        let is_private_copy = source_snapshot.is_some();
        let scan_options = match &source_snapshot {
            Some(snapshot) => snapshot.build_rescan_options(scope),
            None => ScanOptions::from_scope(scope),
        };

        let cache = self.clone();
        let load_previous = run_blocking(move || match source_snapshot {
            Some(snapshot) => Ok(snapshot),
            None => cache.load_latest_snapshot().map(Arc::new),
        });
        let (scan, previous) = tokio::join!(ProjectScan::capture(git, scan_options), load_previous);
        let scan = scan?;
        let previous = previous.map_err(&to_failure)?;
        let Some(scan) = scan else { return Ok(None) };

        let cache = self.clone();
        let root = git.directory.clone();
        let scope = scope.clone();
        run_blocking(move || {
            let writer = cache.pack().open_writer()?;
            let ((snapshot, bytes_read), bytes_added) =
                writer.run_transaction(|writer| ProjectSnapshot::capture(&root, scan, &scope, &previous, writer))?;
            cache.save_pack_fingerprint()?;

            let is_worth_saving = bytes_added > MIN_ADDED_BYTES_TO_SAVE
                || bytes_read > MIN_READ_BYTES_PER_FILE_TO_SAVE * snapshot.files.len() as u64;
            if is_worth_saving
                && !is_private_copy
                && let Err(error) = cache.save_latest_snapshot(&snapshot)
            {
                // The cached snapshot only saves time, so the job can continue without it.
                tracing::warn!(%error, "failed to cache the snapshot");
            }
            Ok(Some(Arc::new(snapshot)))
        })
        .await
        .map_err(to_failure)
    }

    /// Hard-links the cache's pack to `destination`, or copies it if the file system has no hard links.
    pub fn link_pack_to(&self, destination: &ContentPack) -> io::Result<()> {
        let source = self.pack();
        store::remove_file_if_exists(&destination.path)?;
        if fs_err::hard_link(&source.path, &destination.path).is_err() {
            fs_err::copy(&source.path, &destination.path)?;
        }
        Ok(())
    }

    fn pack(&self) -> ContentPack {
        ContentPack::new(self.directory.join(PACK_FILE_NAME))
    }

    /// Returns a value that changes whenever the pack is written to, truncated or deleted.
    fn compute_pack_fingerprint(&self) -> String {
        let size_and_mtime =
            self.pack().path.metadata().and_then(|metadata| Ok((metadata.len(), metadata.modified()?)));
        format!("{:?}", size_and_mtime.ok())
    }

    fn save_pack_fingerprint(&self) -> io::Result<()> {
        state::write_atomically(&self.directory.join(FINGERPRINT_FILE_NAME), self.compute_pack_fingerprint().as_bytes())
    }

    fn save_latest_snapshot(&self, snapshot: &ProjectSnapshot) -> io::Result<()> {
        state::write_atomically(&self.directory.join(SNAPSHOT_FILE_NAME), &store::encode_record(snapshot)?)
    }

    /// Returns a recent snapshot whose contents are in the pack. If the pack was modified externally or is largely
    /// unreferenced, resets the cache and returns an empty snapshot.
    fn load_latest_snapshot(&self) -> io::Result<ProjectSnapshot> {
        let snapshot_path = self.directory.join(SNAPSHOT_FILE_NAME);
        let is_pack_intact = fs_err::read_to_string(self.directory.join(FINGERPRINT_FILE_NAME))
            .is_ok_and(|fingerprint| fingerprint == self.compute_pack_fingerprint());
        // Without the cached snapshot, every file is read from the project again.
        let snapshot: ProjectSnapshot = store::load_record(&snapshot_path)
            .inspect_err(|error| tracing::debug!(%error, "no usable cached snapshot"))
            .unwrap_or_default();
        if is_pack_intact && self.pack().size_bytes() <= compute_max_pack_bytes(&snapshot) {
            return Ok(snapshot);
        }

        store::remove_file_if_exists(&snapshot_path)?;
        store::sync_path(&self.directory)?;
        store::remove_file_if_exists(&self.pack().path)?;
        Ok(ProjectSnapshot::default())
    }
}

/// Returns the pack size above which the cache is rebuilt. A rebuild costs time per file, so the limit also grows with
/// the file count.
fn compute_max_pack_bytes(snapshot: &ProjectSnapshot) -> u64 {
    let referenced_bytes: u64 =
        snapshot.files.iter().filter_map(SnapshotEntry::content).map(|content| content.len).sum();
    referenced_bytes + referenced_bytes / 2 + 1024 * snapshot.files.len() as u64 + (1 << 20)
}
