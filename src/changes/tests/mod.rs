//! Tests of whole jobs, from reservation to undo, in real repositories.

mod concurrent_edits;
mod damaged_state;
mod format;
mod isolation;
mod jobs;
mod model;
mod store;
mod undo;
mod undo_fidelity;

use super::undo::UndoOutcome;
use super::{ChangeSummary, ChangeTracker, PathReservation, PrivateCopyRequest, UndoRequest, WriteScope};
use crate::base::failure::Result;
use crate::base::state::{StateDirectory, generate_id};
use crate::git::fixture::{TestRepository, to_strings};
use crate::job::JobContext;
use crate::project::Project;

struct TestJob {
    id: String,
    tracker: ChangeTracker,
    job_context: JobContext,
    reservation: PathReservation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Isolation {
    InPlace,
    PrivateCopy,
}

impl TestJob {
    async fn begin(project: &Project, allowed_paths: &[&str], no_touch: &[&str], isolation: Isolation) -> Result<Self> {
        let id = generate_id();
        let scope = WriteScope::new(project, &to_strings(allowed_paths), &to_strings(no_touch))?;
        let reservation = PathReservation::acquire_for_scope(project, &id, scope).await?;

        let copy_request = (isolation == Isolation::PrivateCopy).then_some(PrivateCopyRequest {
            directory_name: &id,
            sandbox_tool: None,
            resumed_change: None,
        });
        let tracker = ChangeTracker::begin_worker_stage(&reservation, copy_request).await?;
        let job_context = JobContext::new(Default::default(), project.state_directory.clone());
        Ok(Self { id, tracker, job_context, reservation })
    }

    async fn begin_in_place(project: &Project, allowed_paths: &[&str]) -> Self {
        Self::begin(project, allowed_paths, &[], Isolation::InPlace).await.unwrap()
    }

    async fn begin_isolated(project: &Project, allowed_paths: &[&str]) -> Self {
        Self::begin(project, allowed_paths, &[], Isolation::PrivateCopy).await.unwrap()
    }

    /// Returns the job id and the summary.
    async fn finish(self) -> (String, ChangeSummary) {
        (self.id, self.tracker.finish(&self.job_context).await.unwrap())
    }

    /// Drops the job without finalizing it, which leaves the same state as a crash of its bridge.
    fn simulate_bridge_crash(self) -> String {
        self.id
    }
}

async fn run_undo(job_id: &str, paths: &[&str], state_directory: &StateDirectory) -> Result<UndoOutcome> {
    run_undo_with_id(&generate_id(), job_id, paths, state_directory).await
}

async fn run_undo_with_id(
    undo_job_id: &str,
    job_id: &str,
    paths: &[&str],
    state_directory: &StateDirectory,
) -> Result<UndoOutcome> {
    let request = UndoRequest { job_id: job_id.into(), paths: to_strings(paths), dry_run: false };
    super::undo_job(request, undo_job_id, &std::env::temp_dir(), state_directory).await
}

async fn run_job_writing_files(repo: &TestRepository, allowed_paths: &[&str], paths: &[&str]) -> String {
    let job = TestJob::begin_in_place(&repo.project, allowed_paths).await;
    for path in paths {
        repo.write_file(path, "worker");
    }
    job.finish().await.0
}
