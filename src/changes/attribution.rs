//! Attributes each observed change to this job, a concurrent job or an external editor.
//!
//! The file system does not record who wrote a file, so attribution depends on who could have written it at that time
//! and on which job had reserved its path.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use super::change::{AttributedChange, Attribution, ChangeSet, FileVersion, JobStage, PathChange};
use super::checkpoint::{Checkpoint, LoadedOverlap};
use super::claim::PathClaim;
use super::history::ObservedChange;
use super::merge;
use super::pack::ContentPack;
use super::store::CheckpointStore;
use super::worker_activity::{ChangeAuthor, WorkerActivity};
use crate::base::timestamp::{self, TimestampNanos};
use crate::project::repo_path::{self, RepoPath};
use crate::project::secrets::has_secret_name;

/// Another job whose run overlapped this job's.
pub struct ConcurrentJob {
    claim: PathClaim,
    started_at: TimestampNanos,
    /// `None` if the job has no final outcome, in which case it may still write any of its paths.
    completion: Option<JobCompletion>,
}

struct JobCompletion {
    ended_at: TimestampNanos,
    /// The last version of each file that the job may have changed, by absolute path.
    final_versions: HashMap<PathBuf, FileVersion>,
}

/// The jobs whose runs overlapped this job's.
#[derive(Default)]
pub struct ConcurrentJobs {
    pub jobs: Vec<ConcurrentJob>,
    /// Whether an overlap record is unreadable, so that an unknown job may have written any unreserved path.
    pub is_incomplete: bool,
    pub warnings: Vec<String>,
}

impl ConcurrentJobs {
    /// An unreadable record is a warning, because a failure would leave the job without an outcome to undo.
    pub fn load(checkpoint: &Checkpoint) -> Self {
        let mut concurrent_jobs = Self::default();
        let overlaps = checkpoint.load_overlaps().unwrap_or_else(|error| {
            concurrent_jobs.mark_incomplete("the list of concurrent jobs", &error);
            Vec::new()
        });

        for LoadedOverlap { job_id, record } in overlaps {
            match record {
                Ok(record) => {
                    let job = ConcurrentJob::load(&checkpoint.store, record.claim, &mut concurrent_jobs.warnings);
                    concurrent_jobs.jobs.push(job);
                }
                Err(error) => {
                    concurrent_jobs.mark_incomplete(&format!("the record of concurrent job {job_id}"), &error)
                }
            }
        }
        concurrent_jobs
    }

    fn mark_incomplete(&mut self, record_description: &str, error: &io::Error) {
        self.is_incomplete = true;
        self.warnings.push(format!(
            "Failed to load {record_description}: {error}. Changes outside the scope are reported as ambiguous."
        ));
    }
}

impl ConcurrentJob {
    fn load(store: &CheckpointStore, claim: PathClaim, warnings: &mut Vec<String>) -> Self {
        let checkpoint = Checkpoint::new(store, &claim.job_id);
        let started_at = checkpoint.read_start_time().map_or(0, timestamp::to_timestamp_nanos);
        let ended_at = checkpoint.read_end_time().map_or(0, timestamp::to_timestamp_nanos);

        // A claim for checks never gets an outcome, because their changes are recorded in the worker's checkpoint.
        let is_running = checkpoint.needs_finalization() || (checkpoint.is_live() && !checkpoint.has_ended());
        if is_running || claim.is_for_checks() {
            return Self { claim, started_at, completion: None };
        }

        let outcome = match checkpoint.load_outcome() {
            Ok(outcome) => outcome,
            // A job that ends without writing anything, such as a dry run, stores no outcome.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !checkpoint.is_stored() => ChangeSet::default(),
            Err(error) => {
                warnings.push(format!("Failed to load the outcome of concurrent job {}: {error}. Changes in its scope are attributed to it.", claim.job_id));
                return Self { claim, started_at, completion: None };
            }
        };
        let final_versions = outcome
            .files
            .into_iter()
            .filter(|(_, attribution)| attribution.is_attributable_to_job())
            .map(|(change, _)| (repo_path::to_absolute_path(&claim.root, &change.path), change.after))
            .collect();
        Self { claim, started_at, completion: Some(JobCompletion { ended_at, final_versions }) }
    }

    pub fn is_running_checks(&self) -> bool {
        self.claim.is_for_checks()
    }

    fn could_have_changed(&self, path: &Path, observed: &ObservedChange) -> bool {
        let Some(completion) = &self.completion else { return self.started_at <= observed.interval.latest };
        completion.final_versions.get(path).is_some_and(|final_version| {
            observed.interval.latest <= completion.ended_at || final_version.is_same_as(&observed.change.after)
        })
    }
}

pub struct ChangeAttributor<'a> {
    pub claim: &'a PathClaim,
    pub stage: JobStage,
    pub worker_activity: &'a WorkerActivity,
    pub concurrent_jobs: &'a ConcurrentJobs,
    /// Whether the worker's recorded tool calls were lost, so that no change is certainly the worker's.
    pub is_history_lost: bool,
    /// After a bridge crash, the time by which the worker had certainly terminated. The final scan ran later than this.
    pub worker_dead_by: Option<TimestampNanos>,
}

impl ChangeAttributor<'_> {
    /// `path` is absolute, and may be in the repository but outside the project. `is_last_change` is true if the file
    /// did not change again.
    pub fn attribute_change(&self, path: &Path, observed: &ObservedChange, is_last_change: bool) -> Attribution {
        let is_reserved = self.claim.has_reserved(path);
        if !is_reserved && self.iter_possible_writers(path, observed).any(|claim| claim.has_reserved(path)) {
            return Attribution::ConcurrentJob;
        }

        let author = self.worker_activity.infer_author(path, observed.interval, is_last_change);
        if author == ChangeAuthor::External {
            return Attribution::External;
        }

        let is_in_project = path.starts_with(&self.claim.root);
        let is_author_uncertain = author == ChangeAuthor::Ambiguous
            || self.is_history_lost
            || self.worker_dead_by.is_some_and(|dead_by| observed.interval.earliest > dead_by || !is_in_project);
        if is_reserved {
            return if is_author_uncertain { Attribution::Ambiguous } else { Attribution::InScope };
        }
        if is_in_project && let Some(attribution) = self.classify_test_output(&observed.change) {
            return attribution;
        }

        let has_other_possible_writer = self
            .iter_possible_writers(path, observed)
            .any(|claim| claim.could_write_unreserved(if is_in_project { path } else { &claim.root }));
        if is_author_uncertain || has_other_possible_writer || self.concurrent_jobs.is_incomplete {
            Attribution::Ambiguous
        } else {
            Attribution::ScopeViolation
        }
    }

    /// Yields the claims of the concurrent jobs that could have made `observed`.
    fn iter_possible_writers(&self, path: &Path, observed: &ObservedChange) -> impl Iterator<Item = &PathClaim> {
        self.concurrent_jobs.jobs.iter().filter(move |job| job.could_have_changed(path, observed)).map(|job| &job.claim)
    }

    /// Recognizes the output of a test run outside the scope, which is not a scope violation.
    fn classify_test_output(&self, change: &PathChange) -> Option<Attribution> {
        let new_file = &change.after.entry.as_ref()?.file;
        let display_path = change.display_path();
        if self.claim.is_forbidden(&display_path)
            || has_secret_name(&repo_path::to_path(&change.path))
            || display_path.contains(".git/")
        {
            return None;
        }

        let old_entry = change.before.entry.as_ref();
        let is_new_file = old_entry.is_none();
        let is_appended_log =
            change.path.ends_with(b".log") && old_entry.is_some_and(|entry| entry.file.stat.len < new_file.stat.len);
        let is_checks_stage = self.stage == JobStage::Checks;
        let is_restorable_check_write = is_checks_stage && change.find_unstored_reason().is_none();

        if new_file.is_ignored && (is_new_file || is_appended_log || is_restorable_check_write) {
            Some(Attribution::IgnoredOutput)
        } else {
            (is_checks_stage && is_new_file).then_some(Attribution::CheckOutput)
        }
    }

    /// Folds `observed_changes` into `previous_changes`, and returns one change per file, sorted by path. Each covers
    /// only this job's edits to the file, so that an undo reverts no other author's.
    pub fn combine_changes(
        &self,
        previous_changes: Vec<AttributedChange>,
        observed_changes: &[ObservedChange],
        pack: &ContentPack,
    ) -> io::Result<Vec<AttributedChange>> {
        let last_index_by_path: HashMap<_, _> =
            observed_changes.iter().enumerate().map(|(index, observed)| (&observed.change.path, index)).collect();
        let mut changes_by_path: BTreeMap<RepoPath, _> =
            previous_changes.into_iter().map(|attributed| (attributed.0.path.clone(), attributed)).collect();

        for (index, observed) in observed_changes.iter().enumerate() {
            let path = &observed.change.path;
            let absolute_path = repo_path::to_absolute_path(&self.claim.root, path);
            let attribution = self.attribute_change(&absolute_path, observed, last_index_by_path[path] == index);

            let next = (observed.change.clone(), attribution);
            let (change, attribution) = match changes_by_path.remove(path) {
                Some(previous) => merge_attributed_changes(previous, next, pack)?,
                None => next,
            };
            if !change.before.is_same_as(&change.after) {
                changes_by_path.insert(path.clone(), (change, attribution));
            }
        }
        Ok(changes_by_path.into_values().collect())
    }
}

/// Merges two consecutive changes to one file.
fn merge_attributed_changes(
    (first, first_attribution): AttributedChange,
    (second, second_attribution): AttributedChange,
    pack: &ContentPack,
) -> io::Result<AttributedChange> {
    match (first_attribution.is_attributable_to_job(), second_attribution.is_attributable_to_job()) {
        (true, false) => return Ok((first, first_attribution)),
        (false, true) => return Ok((second, second_attribution)),
        (false, false) => return Ok((PathChange { before: first.before, ..second }, second_attribution)),
        (true, true) => {}
    }

    if first.after.is_same_as(&second.before) {
        let attribution = match (first_attribution, second_attribution) {
            (_, Attribution::Ambiguous) if first_attribution != Attribution::IgnoredOutput => second_attribution,
            // A log that was first appended to may since have been truncated.
            (Attribution::IgnoredOutput, _) if first.before.entry.is_some() => second_attribution,
            _ => first_attribution,
        };
        return Ok((PathChange { before: first.before, ..second }, attribution));
    }

    // Another author edited the file between the job's two changes. Add that edit to `before`, so an undo preserves it.
    let intervening_change = PathChange { path: first.path, before: first.after, after: second.before.clone() };
    let Some(before) = merge::merge_onto_version(pack, &intervening_change, &first.before)? else {
        // The intervening change overwrote the job's lines, so there is nothing left of `first` to revert.
        return Ok((second, second_attribution));
    };
    let attribution = if second_attribution == Attribution::Ambiguous { second_attribution } else { first_attribution };
    Ok((PathChange { before, ..second }, attribution))
}
