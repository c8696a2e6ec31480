//! Tracks one stage of a job (its worker or its checks): captures a baseline, then rescans until the stage ends.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{future, io, mem};

use tokio::sync::Mutex;

use super::baseline::StageBaseline;
use super::cache::SnapshotCache;
use super::change::JobStage;
use super::checkpoint::{ChangeSummary, Checkpoint};
use super::claim::PathClaim;
use super::finalize::EndedStage;
use super::full_copy::CopyError;
use super::held_change::HeldChange;
use super::history::{ChangeHistory, Rescan};
use super::outside_project::OutsideProjectListing;
use super::private_copy::PrivateCopy;
use super::reservation::PathReservation;
use super::{overlay, protection, prune, recovery, scan, store};
use crate::base::blocking::run_blocking;
use crate::base::failure::{Failure, Result, map_io_failure};
use crate::base::timestamp;
use crate::git::{self, GitRunner};
use crate::job::JobContext;
use crate::project::{Project, repo_path};
use crate::sandbox::SandboxProgram;

/// The interval between rescans is the larger of the minimum and the factor times the duration of one rescan.
const MIN_RESCAN_INTERVAL: Duration = Duration::from_millis(250);
const RESCAN_INTERVAL_FACTOR: u32 = 20;
const ESTIMATED_SCAN_TIME_PER_FILE: Duration = Duration::from_micros(3);

/// How often to check whether the worker has become idle.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Once the intermediate file versions reach this size, rescans stop and only the final scan follows.
const MAX_HISTORY_BYTES: u64 = 64 << 20;

const NOT_UNDER_GIT_WARNING: &str = "Nothing was checked, and this job cannot be undone: the project is not under git.";

#[derive(Debug, thiserror::Error)]
enum TrackerError {
    /// `argument` is the one that requested a private copy.
    #[error("is {value}, but the project is not under git. {advice} Or omit the argument.")]
    CopyRequiresGit { argument: &'static str, value: &'static str, advice: &'static str },
}

impl From<TrackerError> for Failure {
    fn from(error: TrackerError) -> Self {
        let TrackerError::CopyRequiresGit { argument, .. } = error;
        Self::invalid_argument(argument, error.to_string())
    }
}

/// The options for running a worker in a private copy.
pub struct PrivateCopyRequest<'a> {
    /// The name of the copy's directory, which is a job id.
    pub directory_name: &'a str,
    /// The sandbox program, if the worker can be started inside it.
    pub sandbox_tool: Option<SandboxProgram>,
    /// The held change of the job that this one resumes.
    pub resumed_change: Option<&'a HeldChange>,
}

#[derive(Debug)]
pub struct ChangeTracker {
    project: Project,
    claim: PathClaim,
    checkpoint: Checkpoint,
    /// `None` outside a git repository.
    baseline: Option<Arc<StageBaseline>>,
    history: Arc<Mutex<ChangeHistory>>,
    warnings: Vec<String>,
}

impl ChangeTracker {
    /// Captures the baseline for the worker, and creates its private copy if `copy_request` is `Some`.
    pub async fn begin_worker_stage(
        reservation: &PathReservation,
        copy_request: Option<PrivateCopyRequest<'_>>,
    ) -> Result<Self> {
        prune::prune_store(reservation.project.state_directory.clone()).await;
        let recovery_warnings =
            recovery::finalize_orphaned_jobs(&reservation.checkpoint.store, &reservation.project).await;

        let mut tracker = Self::begin_stage(JobStage::Worker, reservation, copy_request.as_ref()).await?;
        tracker.warnings.extend(recovery_warnings);
        if copy_request.is_some() && tracker.baseline.is_none() {
            let (argument, value) =
                if tracker.claim.is_held() { ("apply", "false") } else { ("isolation", "\"worktree\"") };
            let advice = git::suggest_git_setup(&reservation.project);
            return Err(TrackerError::CopyRequiresGit { argument, value, advice }.into());
        }
        Ok(tracker)
    }

    /// Captures the baseline for the checks, after the worker stage has finished. Their changes are added to the job's.
    pub async fn begin_checks_stage(reservation: &PathReservation) -> Result<Self> {
        Self::begin_stage(JobStage::Checks, reservation, None).await
    }

    async fn begin_stage(
        stage: JobStage,
        reservation: &PathReservation,
        copy_request: Option<&PrivateCopyRequest<'_>>,
    ) -> Result<Self> {
        let mut tracker = Self {
            project: reservation.project.clone(),
            claim: reservation.claim.clone(),
            checkpoint: reservation.checkpoint.clone(),
            baseline: None,
            history: Arc::default(),
            warnings: Vec::new(),
        };
        tracker.capture_baseline(stage, copy_request).await?;

        // A mounted private copy already includes its protected paths.
        let project = &mut tracker.project;
        if project.private_copy_mounts.is_none()
            && let Some(baseline) = &tracker.baseline
        {
            let protected_paths = baseline.snapshot.protected_paths.iter();
            project
                .protected_paths
                .extend(protected_paths.map(|path| repo_path::to_absolute_path(&project.root, path)));
        }
        Ok(tracker)
    }

    /// Saves the baseline, and replaces `self.project` with the private copy if one is requested. Does nothing if git
    /// does not track the project.
    async fn capture_baseline(&mut self, stage: JobStage, copy_request: Option<&PrivateCopyRequest<'_>>) -> Result<()> {
        let to_failure = map_io_failure("write the job's checkpoint", &self.project.state_directory);
        let Some(git) = GitRunner::for_project(&self.project) else { return Ok(()) };
        let cache = SnapshotCache::open(&self.checkpoint.store, &self.project.root).await.map_err(&to_failure)?;
        let Some(snapshot) = cache.capture_snapshot(&git, &self.claim.scope(), None).await? else { return Ok(()) };

        let mut baseline = StageBaseline { stage, snapshot, ..StageBaseline::default() };
        if let Some(request) = copy_request {
            let copy = self.create_private_copy(request, &git, &cache, &mut baseline).await?;
            self.project = copy.project;
            self.warnings.extend(copy.warnings);
        } else {
            baseline.outside_project = OutsideProjectListing::capture_or_warn(&git, &mut self.warnings).await;
        }

        let checkpoint = self.checkpoint.clone();
        let baseline = run_blocking(move || {
            cache.link_pack_to(&checkpoint.baseline_pack(&baseline))?;
            checkpoint.save_baseline(&baseline)?;
            Ok(baseline)
        });
        self.baseline = Some(Arc::new(baseline.await.map_err(to_failure)?));
        Ok(())
    }

    /// Creates the private copy, and updates `baseline` to describe it instead of the project.
    async fn create_private_copy(
        &mut self,
        request: &PrivateCopyRequest<'_>,
        git: &GitRunner,
        cache: &SnapshotCache,
        baseline: &mut StageBaseline,
    ) -> Result<PrivateCopy> {
        let copy = PrivateCopy::create(
            git,
            &self.project,
            self.checkpoint.store.checkouts_directory().join(request.directory_name),
            request.sandbox_tool.as_ref(),
            &baseline.snapshot.protected_paths,
            future::ready(Ok(baseline.snapshot.clone())),
        )
        .await?;
        baseline.private_copy = Some(copy.paths.clone());

        // An overlay's upper layer starts empty, so there is nothing in it to scan.
        if !overlay::is_overlay(&copy.paths) {
            let copy_git = git
                .for_directory(&copy.paths.project_root)
                .ok_or_else(|| CopyError::NotARepository { copy_root: copy.paths.project_root.clone() })?;
            baseline.snapshot = cache
                .capture_snapshot(&copy_git, &self.claim.scope(), Some(baseline.snapshot.clone()))
                .await?
                .ok_or_else(|| CopyError::NotARepository { copy_root: copy.paths.project_root.clone() })?;
            baseline.outside_project = OutsideProjectListing::capture_or_warn(&copy_git, &mut self.warnings).await;
        }

        // The resumed change is applied after the baseline is captured, so that it becomes part of this job's change.
        if let Some(resumed_change) = request.resumed_change {
            resumed_change
                .apply_to_resumed_copy(&copy, &self.project.root)
                .await
                .inspect_err(|_| store::discard_checkout(&copy.paths.work_tree_root))?;
        }
        Ok(copy)
    }

    /// The project or private copy in which the stage runs, with its protected paths.
    pub fn project(&self) -> &Project {
        &self.project
    }

    /// `None` in a private copy, where the worker is the only author and rescans are unnecessary.
    fn in_place_baseline(&self) -> Option<&Arc<StageBaseline>> {
        self.baseline.as_ref().filter(|baseline| baseline.private_copy.is_none())
    }

    /// Awaits `work`, rescanning whenever the worker is idle. Unless `is_sandboxed`, changes to the protected paths are
    /// detected too.
    pub async fn track_during<T>(
        &self,
        job_context: &JobContext,
        is_sandboxed: bool,
        work: impl Future<Output = T>,
    ) -> T {
        if !is_sandboxed {
            self.record_protected_files().await;
        }
        tokio::select! {
            output = work => output,
            never = self.poll_for_changes(job_context) => never,
        }
    }

    async fn record_protected_files(&self) {
        let Some(baseline) = self.in_place_baseline().cloned() else { return };
        let root = self.project.root.clone();
        let state_directory = self.project.state_directory.clone();
        let files = run_blocking(move || {
            protection::list_unscanned_protected_files(&root, &baseline.snapshot, &state_directory)
        })
        .await;

        let mut history = self.history.lock().await;
        history.unsandboxed_files = files;
        if !history.unsandboxed_files.is_empty()
            && let Err(error) = store::save_record(&self.checkpoint.history_path(), &*history)
        {
            // The stored history is read only after a crash of this bridge.
            tracing::warn!(%error, "failed to save the change history");
        }
    }

    async fn poll_for_changes(&self, job_context: &JobContext) -> ! {
        if let Some(baseline) = self.in_place_baseline() {
            let mut scan_duration = ESTIMATED_SCAN_TIME_PER_FILE * baseline.snapshot.files.len() as u32;
            while self.checkpoint.changes_pack().size_bytes() < MAX_HISTORY_BYTES {
                tokio::time::sleep(MIN_RESCAN_INTERVAL.max(scan_duration * RESCAN_INTERVAL_FACTOR)).await;
                while job_context.lock_timeline().is_busy() {
                    tokio::time::sleep(IDLE_POLL_INTERVAL).await;
                }

                let started_at = Instant::now();
                // If this rescan fails, the final scan finds the same changes or reports the error.
                self.rescan_project(job_context).await;
                // Limit the growth, so that one slow rescan on a busy machine does not suspend tracking for long.
                scan_duration = started_at.elapsed().min(scan_duration * 2 + Duration::from_millis(5));
            }
        }
        future::pending().await
    }

    pub(super) async fn rescan_project(&self, job_context: &JobContext) -> Option<()> {
        let baseline = self.in_place_baseline()?.clone();
        let git = GitRunner::for_project(&self.project)?;
        let mut history = self.history.clone().lock_owned().await;

        let started_at = timestamp::get_current_timestamp();
        let options = baseline.snapshot.build_rescan_options(&self.claim.scope());
        let listing = scan::scan_project(&git, options)
            .await
            .inspect_err(|failure| tracing::debug!(%failure, "a rescan failed"))
            .ok()??;

        let timeline = job_context.lock_timeline().clone();
        let has_new_tool_calls = timeline.last_update_at != history.timeline.last_update_at;
        history.timeline = timeline;

        let checkpoint = self.checkpoint.clone();
        run_blocking(move || {
            let previous_change_count = history.changes.len();
            let rescan = Rescan {
                root: &git.directory,
                baseline: &baseline.snapshot,
                baseline_pack: &checkpoint.baseline_pack(&baseline),
                listing: &listing,
                started_at,
                worker_activity: None,
            };
            history.record_rescan(&rescan, &checkpoint.changes_pack())?;

            if has_new_tool_calls || history.changes.len() > previous_change_count {
                store::save_record(&checkpoint.history_path(), &*history)?;
            }
            io::Result::Ok(())
        })
        .await
        .inspect_err(|error| tracing::warn!(%error, "failed to record a rescan"))
        .ok()
    }

    /// Finalizes the stage. Call this after its processes have exited, whether or not they succeeded.
    pub async fn finish(self, job_context: &JobContext) -> Result<ChangeSummary> {
        let Self { project, claim, checkpoint, baseline, history, warnings } = self;
        let Some(baseline) = baseline else {
            let warning = format!("{NOT_UNDER_GIT_WARNING} {}", git::suggest_git_setup(&project));
            return Ok(ChangeSummary { warnings: vec![warning], ..ChangeSummary::default() });
        };

        let mut history = mem::take(&mut *history.lock().await);
        history.timeline = mem::take(&mut job_context.lock_timeline());

        let stage = EndedStage {
            checkpoint,
            claim,
            baseline,
            history,
            has_bridge_died: false,
            is_history_lost: false,
            warnings: Vec::new(),
        };
        let mut summary = stage.finalize_changes().await?;
        summary.warnings.extend(warnings);
        Ok(summary)
    }
}
