//! Computes and saves the changes of one job stage after its processes have exited.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use super::attribution::{ChangeAttributor, ConcurrentJobs};
use super::baseline::StageBaseline;
use super::change::{AttributedChange, Attribution, ChangeSet, DirectoryChange, JobStage, PathChange};
use super::checkpoint::{ChangeSummary, Checkpoint};
use super::claim::PathClaim;
use super::history::{ChangeHistory, ObservedChange, Rescan};
use super::isolation::FinishedIsolatedJob;
use super::outside_project::OutsideProjectListing;
use super::pack::StoredContent;
use super::reservation::HEARTBEAT_INTERVAL;
use super::snapshot::ProjectScan;
use super::worker_activity::{ChangeAuthor, WorkerActivity};
use super::{cache, overlay, scan, warnings};
use crate::base::blocking::run_blocking;
use crate::base::failure::{Failure, Result, map_io_failure};
use crate::base::timestamp::{self, TimestampNanos};
use crate::git::GitRunner;
use crate::job::timeline::ToolCallTimeline;
use crate::project::file_stat::CLOCK_TICK_NANOS;
use crate::project::{Project, repo_path};

/// How long a worker can outlive its bridge: the grace period before SIGKILL, plus a margin.
const WORKER_TERMINATION_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
enum FinalizeError {
    #[error(
        "Failed to compute the job's changes: git no longer tracks {root}. The files from before the job are stored: \
         run `git init` there, then undo the job."
    )]
    MissingRepository { root: PathBuf },
}

impl From<FinalizeError> for Failure {
    fn from(error: FinalizeError) -> Self {
        Self::internal(error.to_string())
    }
}

/// A stage whose processes have all exited.
pub struct EndedStage {
    pub checkpoint: Checkpoint,
    pub claim: PathClaim,
    pub baseline: Arc<StageBaseline>,
    pub history: ChangeHistory,
    pub has_bridge_died: bool,
    /// Whether `history` is empty because the stored one is unreadable.
    pub is_history_lost: bool,
    /// Warnings to store in the outcome.
    pub warnings: Vec<String>,
}

impl EndedStage {
    /// Scans the project or its private copy a final time, attributes the changes and saves the job's outcome.
    pub async fn finalize_changes(mut self) -> Result<ChangeSummary> {
        let to_failure = map_io_failure("write the job's checkpoint", self.checkpoint.state_directory());
        let private_copy = self.baseline.private_copy.clone();
        let root = private_copy.as_ref().map_or(&self.claim.root, |paths| &paths.project_root).clone();
        let scan_options = self.baseline.snapshot.build_rescan_options(&self.claim.scope());

        let overlay_paths = private_copy.clone().filter(overlay::is_overlay);
        let is_overlay = overlay_paths.is_some();
        let mut deleted_outside_project = Vec::new();
        if let Some(copy_paths) = overlay_paths {
            let baseline = self.baseline.clone();
            let baseline_pack = self.checkpoint.baseline_pack(&baseline);
            let repository_root = self.claim.find_repository_root();
            let contents = run_blocking(move || {
                overlay::prepare_for_scan(&copy_paths, &repository_root, &baseline, &baseline_pack)
            })
            .await
            .map_err(&to_failure)?;
            self.baseline = Arc::new(contents.baseline);
            deleted_outside_project = contents.deleted_outside_project;
        }

        let git = GitRunner::for_project(&Project::from_root(&root, self.checkpoint.state_directory()))
            .ok_or_else(|| FinalizeError::MissingRepository { root: root.clone() })?;
        let scan = ProjectScan::capture(&git, scan_options)
            .await?
            .ok_or_else(|| FinalizeError::MissingRepository { root: root.clone() })?;
        let outside_changes = self.list_changes_outside_project(&git).await;

        let Some(copy_paths) = private_copy else {
            return run_blocking(move || {
                let outcome = self.compute_change_set(&root, &scan, outside_changes)?;
                self.checkpoint.save_outcome(&outcome)?;
                Ok(self.checkpoint.summarize_changes(&self.claim, &outcome))
            })
            .await
            .map_err(to_failure);
        };

        let job = FinishedIsolatedJob {
            checkpoint: self.checkpoint.clone(),
            claim: self.claim.clone(),
            copy_paths,
            has_bridge_died: self.has_bridge_died,
        };
        let copy_changes =
            run_blocking(move || self.compute_change_set(&root, &scan, Vec::new())).await.map_err(to_failure)?;

        let mut outside_paths: Vec<_> = outside_changes.into_iter().map(|change| change.path).collect();
        if is_overlay {
            let repository_root = job.claim.find_repository_root();
            outside_paths.retain(|path| overlay::differs_from_original(&job.copy_paths, &repository_root, path));
            outside_paths.extend(deleted_outside_project);
        }
        job.integrate_changes(copy_changes, outside_paths).await
    }

    async fn list_changes_outside_project(&mut self, git: &GitRunner) -> Vec<PathChange> {
        let Some(before) = &self.baseline.outside_project else { return Vec::new() };
        let after = OutsideProjectListing::capture_or_warn(git, &mut self.warnings).await;
        after.map_or_default(|after| before.list_changes_to(&after))
    }

    /// Computes the job's changes under `root`, in this stage and the previous one.
    fn compute_change_set(
        &mut self,
        root: &Path,
        scan: &ProjectScan,
        outside_changes: Vec<PathChange>,
    ) -> io::Result<ChangeSet> {
        let stage = self.baseline.stage;
        let snapshot = &*self.baseline.snapshot;
        let pack = self.checkpoint.changes_pack();
        let worker_activity = self.build_worker_activity();
        let concurrent_jobs = self.load_concurrent_jobs();
        let attributor = ChangeAttributor {
            claim: &self.claim,
            stage,
            worker_activity: &worker_activity,
            concurrent_jobs: &concurrent_jobs,
            is_history_lost: self.is_history_lost && !self.is_isolated(),
            worker_dead_by: self.estimate_worker_termination_time(),
        };

        let rescan = Rescan {
            root,
            baseline: snapshot,
            baseline_pack: &self.checkpoint.baseline_pack(&self.baseline),
            listing: &scan.listing,
            started_at: scan.started_at,
            worker_activity: Some(&worker_activity),
        };
        self.history.record_rescan(&rescan, &pack)?;
        let mut observed_changes = mem::take(&mut self.history.changes);
        observed_changes.extend(self.history.list_unsandboxed_changes(&rescan, self.checkpoint.state_directory()));
        if has_damaged_content(&observed_changes) {
            cache::invalidate_cache(&self.checkpoint.store, &self.claim.root)?;
        }

        let outside_project = attribute_outside_changes(&attributor, outside_changes, snapshot.started_at);
        let files = attributor.combine_changes(Vec::new(), &observed_changes, &pack)?;
        let old_entries = files.iter().filter_map(|(change, _)| change.before.entry.as_ref());
        let moved_files = observed_changes.iter().filter(|observed| observed.is_moved_in);
        let mut stage_changes = ChangeSet {
            stage,
            directories: compute_directory_changes(&rescan, &attributor, &files),
            hard_links: snapshot.find_hard_link_groups(old_entries),
            moved_in: moved_files.map(|observed| observed.change.path.clone()).collect(),
            files,
            outside_project,
            ..ChangeSet::default()
        };
        stage_changes.warnings = if self.is_isolated() {
            warnings::collect_private_copy_warnings(&self.claim, snapshot, scan)
        } else {
            warnings::collect_stage_warnings(&stage_changes, &self.claim, snapshot, scan)
        };
        stage_changes.warnings.append(&mut self.warnings);
        stage_changes.warnings.extend_from_slice(&concurrent_jobs.warnings);
        if stage == JobStage::Worker {
            return Ok(stage_changes);
        }

        let mut worker_changes = self.checkpoint.load_outcome()?;
        stage_changes.files =
            attributor.combine_changes(mem::take(&mut worker_changes.files), &observed_changes, &pack)?;
        Ok(merge_stage_changes(worker_changes, stage_changes))
    }

    /// Whether the stage ran in a private copy, where the worker is the only possible author.
    fn is_isolated(&self) -> bool {
        self.baseline.private_copy.is_some()
    }

    fn build_worker_activity(&self) -> WorkerActivity {
        if self.is_isolated() {
            return WorkerActivity::new(&ToolCallTimeline::default(), None);
        }
        let known_until = self.has_bridge_died.then_some(self.history.last_scan_at + CLOCK_TICK_NANOS);
        WorkerActivity::new(&self.history.timeline, known_until)
    }

    fn load_concurrent_jobs(&self) -> ConcurrentJobs {
        if self.is_isolated() {
            return ConcurrentJobs::default();
        }

        let mut concurrent_jobs = ConcurrentJobs::load(&self.checkpoint);
        if self.baseline.stage == JobStage::Checks {
            // A lock serializes checks, so no other job's checks ran during this stage.
            concurrent_jobs.jobs.retain(|job| !job.is_running_checks());
        }
        concurrent_jobs
    }

    /// Returns the value of [`ChangeAttributor::worker_dead_by`].
    fn estimate_worker_termination_time(&self) -> Option<TimestampNanos> {
        if self.is_isolated() || !self.has_bridge_died {
            return None;
        }
        let last_heartbeat = self.checkpoint.read_last_heartbeat()?;
        Some(timestamp::to_timestamp_nanos(last_heartbeat + HEARTBEAT_INTERVAL + WORKER_TERMINATION_TIMEOUT))
    }
}

fn has_damaged_content(observed_changes: &[ObservedChange]) -> bool {
    let mut entries = observed_changes.iter().flat_map(|observed| observed.change.entries());
    entries.any(|entry| entry.stored_content == StoredContent::Damaged)
}

/// The paths of `changes` are relative to the repository root. The returned paths are relative to the project.
fn attribute_outside_changes(
    attributor: &ChangeAttributor<'_>,
    changes: Vec<PathChange>,
    stage_started_at: TimestampNanos,
) -> Vec<(String, Attribution)> {
    let repository_root = attributor.claim.find_repository_root();
    let mut attributed_paths = Vec::new();
    for change in changes {
        let path = repo_path::to_absolute_path(&repository_root, &change.path);
        let observed = ObservedChange::from_unscanned(change, stage_started_at);
        let attribution = attributor.attribute_change(&path, &observed, true);
        attributed_paths.push((repo_path::format_relative_path(&attributor.claim.root, &path), attribution));
    }
    attributed_paths
}

/// Merges the change sets of the two stages. `check_changes.files` must already cover both.
fn merge_stage_changes(worker_changes: ChangeSet, check_changes: ChangeSet) -> ChangeSet {
    let mut directories: BTreeMap<_, _> =
        worker_changes.directories.into_iter().map(|change| (change.path.clone(), change)).collect();
    for change in check_changes.directories {
        directories
            .entry(change.path.clone())
            .and_modify(|worker_change| worker_change.mode_after = change.mode_after)
            .or_insert(change);
    }

    ChangeSet {
        directories: directories.into_values().filter(|change| change.mode_before != change.mode_after).collect(),
        hard_links: [worker_changes.hard_links, check_changes.hard_links].concat(),
        moved_in: [worker_changes.moved_in, check_changes.moved_in].concat(),
        outside_project: [worker_changes.outside_project, check_changes.outside_project].concat(),
        rejected_paths: worker_changes.rejected_paths,
        warnings: [worker_changes.warnings, check_changes.warnings].concat(),
        ..check_changes
    }
}

/// Lists the directories that were created, deleted or given another mode.
fn compute_directory_changes(
    rescan: &Rescan<'_>,
    attributor: &ChangeAttributor<'_>,
    files: &[AttributedChange],
) -> Vec<DirectoryChange> {
    let Rescan { baseline, listing, .. } = rescan;
    let is_skipped = scan::build_skipped_predicate(&baseline.skipped_directories, &listing.skipped_directories);
    // The creation or deletion of these directories may be the work of another author.
    let shared_directories: HashSet<_> = files
        .iter()
        .filter(|(_, attribution)| *attribution != Attribution::InScope)
        .flat_map(|(change, _)| repo_path::iter_ancestors(&change.path))
        .collect();

    let old_directories =
        baseline.directories.iter().filter(|(_, mode)| mode.is_some()).map(|(path, mode)| (path, *mode));
    let new_directories =
        listing.directories.keys().filter(|path| !baseline.has_directory(path)).map(|path| (path, None));
    let mut changes = Vec::new();
    for (path, mode_before) in old_directories.chain(new_directories) {
        let current = listing.directories.get(path);
        let mode_after = current.map(|directory| directory.mode);
        if mode_before == mode_after || is_skipped(&repo_path::join_child(path, b"*")) {
            continue;
        }

        let absolute_path = repo_path::to_absolute_path(&attributor.claim.root, path);
        let interval =
            rescan.estimate_change_interval(path, current.map(|directory| directory.stat), baseline.started_at);
        let is_mode_change = mode_before.is_some() && mode_after.is_some();
        let is_attributed_to_job = !attributor.is_history_lost
            && attributor.claim.has_reserved(&absolute_path)
            && attributor.worker_activity.infer_author(&absolute_path, interval, true) == ChangeAuthor::Worker
            && (is_mode_change || !shared_directories.contains(&path[..]));
        changes.push(DirectoryChange { path: path.clone(), mode_before, mode_after, is_attributed_to_job });
    }
    changes
}
