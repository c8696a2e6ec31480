//! Prevents two jobs from writing the same files, across bridge processes.
//!
//! A reservation is a locked file, so it ends with its process. Each new job exchanges claims with the running jobs, so
//! overlap detection does not depend on clocks.

use std::io;
use std::time::Duration;

use itertools::Itertools;
use tokio_util::task::AbortOnDropHandle;

use super::checkpoint::{Checkpoint, OverlapRecord};
use super::claim::{PathClaim, PatternOverlap, WriteSet};
use super::scope::WriteScope;
use super::store::CheckpointStore;
use crate::base::blocking::run_blocking;
use crate::base::failure::{Failure, FailureKind, Result, map_io_failure};
use crate::base::state::{self, FileLock};
use crate::project::Project;
use crate::report::status::ActiveJob;

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum ReservationError {
    #[error(
        "{:?} overlaps {:?}, which job {job_id} has reserved. Wait for that job, or choose other paths.",
        .overlap.requested_pattern,
        .overlap.reserved_pattern
    )]
    ScopeConflict { job_id: String, overlap: PatternOverlap },
    #[error("Failed to list the running jobs: {source}. Check the permissions of that directory.")]
    UnreadableMarkers { source: io::Error },
    #[error(
        "Failed to load the paths that running job {job_id} has reserved: {source}. Wait for that job, or cancel it."
    )]
    UnreadableClaim { job_id: String, source: io::Error },
}

impl From<ReservationError> for Failure {
    fn from(error: ReservationError) -> Self {
        let message = error.to_string();
        match error {
            ReservationError::ScopeConflict { job_id, overlap } => Self::new(FailureKind::ScopeConflict, message)
                .with_detail("job_id", job_id)
                .with_detail("paths", [overlap.requested_pattern, overlap.reserved_pattern]),
            ReservationError::UnreadableMarkers { .. } | ReservationError::UnreadableClaim { .. } => {
                Self::internal(message)
            }
        }
    }
}

/// Releases its paths on drop.
#[derive(Debug)]
pub struct PathReservation {
    pub(super) project: Project,
    pub(super) claim: PathClaim,
    pub(super) checkpoint: Checkpoint,
    locks: Vec<FileLock>,
    _heartbeat: AbortOnDropHandle<()>,
}

impl PathReservation {
    pub async fn acquire_for_scope(project: &Project, job_id: &str, scope: WriteScope) -> Result<Self> {
        Self::acquire(project, job_id, WriteSet::Scope(scope)).await
    }

    /// For a job whose change will be held. No path is reserved.
    pub async fn acquire_for_held_change(project: &Project, job_id: &str, scope: WriteScope) -> Result<Self> {
        Self::acquire(project, job_id, WriteSet::Held(scope)).await
    }

    /// Waits until no other job's checks are running in `project`. While the reservation exists, other jobs know that
    /// an out-of-scope file may be the output of these checks.
    pub async fn acquire_for_checks(project: &Project) -> Result<Self> {
        let store = CheckpointStore::open(&project.state_directory)?;
        let lock_path = store.locks_directory().join(format!("checks-{}", state::hash_path(&project.root)));
        let checks_lock = FileLock::acquire(&lock_path)
            .await
            .map_err(map_io_failure("wait for other jobs' checks", &project.state_directory))?;

        let mut reservation = Self::acquire(project, &state::generate_id(), WriteSet::Checks).await?;
        reservation.locks.push(checks_lock);
        Ok(reservation)
    }

    /// Returns the sorted ids of the other jobs that were editing the project at any time during this reservation.
    pub fn list_concurrent_editors(&self) -> Vec<String> {
        // The list only helps to explain a failed check, and finalization reports the same error as a warning.
        let overlaps = self
            .checkpoint
            .load_overlaps()
            .inspect_err(|error| tracing::warn!(%error, "failed to list the concurrent jobs"))
            .unwrap_or_default();

        // A job whose record is unreadable may have been editing.
        overlaps
            .into_iter()
            .filter(|overlap| overlap.record.as_ref().map_or(true, |record| record.was_editing))
            .map(|overlap| overlap.job_id)
            .sorted()
            .collect()
    }

    pub(super) async fn acquire(project: &Project, job_id: &str, write_set: WriteSet) -> Result<Self> {
        let to_failure = map_io_failure("reserve the job's paths", &project.state_directory);
        let store = CheckpointStore::open(&project.state_directory)?;
        let store_lock = FileLock::acquire(&store.locks_directory().join("reserve")).await.map_err(&to_failure)?;

        let claim = PathClaim::new(job_id, &project.root, write_set);
        let checkpoint = Checkpoint::new(&store, job_id);
        let project = project.clone();
        run_blocking(move || {
            // The lock moves into the closure, so that it stays held if the caller's future is dropped.
            let _store_lock = store_lock;
            let running_jobs = if claim.is_held() { Vec::new() } else { list_running_jobs(&store, &project)? };
            for running_job in &running_jobs {
                if let Some(overlap) = claim.find_overlap(&running_job.claim) {
                    return Err(
                        ReservationError::ScopeConflict { job_id: running_job.claim.job_id.clone(), overlap }.into()
                    );
                }
            }

            let marker_lock = publish_claim(&checkpoint, &claim, running_jobs).map_err(to_failure)?;
            let heartbeat = AbortOnDropHandle::new(tokio::spawn(run_heartbeat(checkpoint.clone())));
            Ok(Self { project, claim, checkpoint, locks: vec![marker_lock], _heartbeat: heartbeat })
        })
        .await
    }
}

impl Drop for PathReservation {
    fn drop(&mut self) {
        self.checkpoint.release_live_marker();
    }
}

struct RunningJob {
    checkpoint: Checkpoint,
    claim: PathClaim,
}

/// Lists the workers that have reserved paths in `project`, in any bridge process.
pub fn list_active_jobs(project: &Project) -> Vec<ActiveJob> {
    // This list only adds scopes to the status. Acquiring a reservation reports the same failure.
    let running_jobs = CheckpointStore::open(&project.state_directory)
        .and_then(|store| Ok(list_running_jobs(&store, project)?))
        .inspect_err(|failure| tracing::warn!(%failure, "failed to list the reserved paths"))
        .unwrap_or_default();

    let mut active_jobs = Vec::new();
    for RunningJob { claim, .. } in running_jobs {
        if claim.shares_files_with(&project.root)
            && let WriteSet::Scope(scope) = claim.write_set
        {
            active_jobs.push(ActiveJob {
                job_id: claim.job_id,
                allowed_paths: scope.allowed_paths().to_vec(),
                no_touch: scope.no_touch().to_vec(),
            });
        }
    }
    active_jobs
}

/// Lists the running jobs that could change a file that a job in `project` scans.
fn list_running_jobs(store: &CheckpointStore, project: &Project) -> Result<Vec<RunningJob>, ReservationError> {
    let checkpoints =
        Checkpoint::list_with_live_marker(store).map_err(|source| ReservationError::UnreadableMarkers { source })?;

    let mut running_jobs = Vec::new();
    for checkpoint in checkpoints.into_iter().filter(Checkpoint::is_live) {
        let claim = match checkpoint.load_claim() {
            Ok(claim) => claim,
            // The job has just ended and removed its checkpoint.
            Err(_) if !checkpoint.is_live() => continue,
            Err(source) => return Err(ReservationError::UnreadableClaim { job_id: checkpoint.job_id, source }),
        };
        if !claim.is_held() && claim.is_visible_from(&project.root) {
            running_jobs.push(RunningJob { checkpoint, claim });
        }
    }
    Ok(running_jobs)
}

/// Saves `claim`, and exchanges overlap records with `running_jobs`. Returns the lock on the live marker.
fn publish_claim(checkpoint: &Checkpoint, claim: &PathClaim, running_jobs: Vec<RunningJob>) -> io::Result<FileLock> {
    checkpoint.save_claim(claim)?;
    let marker_lock = create_locked_marker(checkpoint)?;

    for running_job in running_jobs {
        checkpoint.save_overlap(&build_overlap_record(&running_job.checkpoint, running_job.claim))?;
        match running_job.checkpoint.save_overlap(&build_overlap_record(checkpoint, claim.clone())) {
            // The job has just ended and removed its checkpoint.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => result?,
        }
    }
    Ok(marker_lock)
}

fn build_overlap_record(checkpoint: &Checkpoint, claim: PathClaim) -> OverlapRecord {
    let was_editing = !claim.is_for_checks() && !checkpoint.has_ended();
    OverlapRecord { claim, was_editing }
}

/// Locks the marker before renaming it to its final path, because an unlocked marker denotes an orphaned job.
fn create_locked_marker(checkpoint: &Checkpoint) -> io::Result<FileLock> {
    let temporary_path = checkpoint.store.locks_directory().join(state::generate_id());
    let lock = FileLock::try_acquire(&temporary_path)?.ok_or(io::ErrorKind::WouldBlock)?;
    fs_err::rename(temporary_path, &checkpoint.live_marker_path)?;
    Ok(lock)
}

/// Updates the live marker's mtime periodically. After a crash, it separates the worker's edits from later user edits.
async fn run_heartbeat(checkpoint: Checkpoint) {
    loop {
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        // A missed heartbeat only makes changes ambiguous after a crash, so that an undo requires explicit paths.
        if let Err(error) = checkpoint.write_heartbeat() {
            tracing::debug!(%error, "failed to write a heartbeat");
        }
    }
}
