//! Loads the outcome of an ended job, after finalizing the job if it is orphaned (its bridge crashed).

use std::sync::Arc;

use super::change::{ChangeSet, JobStage};
use super::checkpoint::{ChangeSummary, Checkpoint};
use super::claim::PathClaim;
use super::finalize::EndedStage;
use super::history::ChangeHistory;
use super::storage_error::{CheckpointError, map_storage_failure};
use super::store::CheckpointStore;
use super::{apply, store};
use crate::base::blocking::run_blocking;
use crate::base::failure::{Result, map_io_failure};
use crate::base::not_found::ignore_not_found;
use crate::base::state::StateDirectory;
use crate::project::Project;

/// Summarizes the changes of the ended job `job_id`, even if its bridge crashed.
pub async fn load_change_summary(job_id: &str, state_directory: &StateDirectory) -> Result<ChangeSummary> {
    let checkpoint = Checkpoint::find_ended(job_id, state_directory)?;
    let outcome = load_finalized_outcome(&checkpoint).await?;
    Ok(checkpoint.summarize_changes(&checkpoint.require_claim()?, &outcome))
}

pub async fn load_finalized_outcome(checkpoint: &Checkpoint) -> Result<ChangeSet> {
    let _lock = checkpoint.lock().await.map_err(|source| checkpoint.wrap_load_error(source))?;

    let orphaned_stage = run_blocking({
        let checkpoint = checkpoint.clone();
        move || recover_orphaned_stage(checkpoint)
    });
    if let Some(stage) = orphaned_stage.await? {
        stage.finalize_changes().await?;
    }
    checkpoint.release_live_marker();

    let checkpoint = checkpoint.clone();
    Ok(run_blocking(move || checkpoint.load_outcome().map_err(|source| checkpoint.wrap_load_error(source))).await?)
}

/// Completes an interrupted journal, or returns the stage that a crashed bridge did not finalize.
fn recover_orphaned_stage(checkpoint: Checkpoint) -> Result<Option<EndedStage>> {
    if !checkpoint.needs_finalization() {
        return Ok(None);
    }
    let claim = checkpoint.require_claim()?;
    if checkpoint.has_journal() {
        complete_interrupted_journal(&checkpoint, &claim)?;
        return Ok(None);
    }

    let to_failure = map_io_failure("update the job's checkpoint", checkpoint.state_directory());
    let mut warnings = Vec::new();
    let baseline = match (checkpoint.load_baseline(), ignore_not_found(checkpoint.load_outcome())) {
        // The bridge crashed between saving the outcome and removing the baseline.
        (Ok(baseline), Ok(Some(outcome))) if baseline.stage <= outcome.stage => {
            checkpoint.remove_baseline().map_err(to_failure)?;
            return Ok(None);
        }
        (Ok(baseline), Ok(_)) => baseline,
        // The worker's changes can still be undone, but those of its checks are unknown.
        (Err(error), Ok(Some(mut outcome))) => {
            outcome.warnings.push(format!(
                "Failed to load the job's last baseline: {error}. Changes by its checks may not be recorded."
            ));
            checkpoint.save_outcome(&outcome).map_err(to_failure)?;
            return Ok(None);
        }
        (Ok(baseline), Err(error)) if baseline.stage == JobStage::Worker => {
            warnings.push(format!("Failed to load the job's outcome: {error}. It was recomputed from the baseline."));
            baseline
        }
        (Err(error), _) | (_, Err(error)) => return Err(checkpoint.wrap_load_error(error).into()),
    };

    // There is no history if the bridge crashed before its first rescan.
    let loaded_history = ignore_not_found(store::load_record::<ChangeHistory>(&checkpoint.history_path()));
    let is_history_lost = loaded_history.is_err();
    let history = loaded_history.map(Option::unwrap_or_default).unwrap_or_else(|error| {
        warnings
            .push(format!("Failed to load the job's change history: {error}. Its changes are reported as ambiguous."));
        ChangeHistory::default()
    });
    Ok(Some(EndedStage {
        checkpoint,
        claim,
        baseline: Arc::new(baseline),
        history,
        has_bridge_died: true,
        is_history_lost,
        warnings,
    }))
}

fn complete_interrupted_journal(checkpoint: &Checkpoint, claim: &PathClaim) -> Result<()> {
    let journal =
        store::load_record(&checkpoint.journal_path()).map_err(|source| checkpoint.wrap_load_error(source))?;
    // The baseline is needed only to delete the private copy, which pruning otherwise deletes when it expires.
    let baseline = ignore_not_found(checkpoint.load_baseline()).unwrap_or_else(|error| {
        tracing::warn!(%error, "failed to load the baseline of an interrupted apply");
        None
    });

    // Fail if the project was moved or deleted, because replaying the journal would recreate its directory.
    fs_err::metadata(&claim.root)
        .map_err(|source| CheckpointError::ProjectInaccessible { job_id: checkpoint.job_id.clone(), source })?;
    let outcome = apply::recover_journal(checkpoint, &claim.root, journal)
        .map_err(map_storage_failure("complete the job's interrupted write", checkpoint.state_directory()))?;

    // A warning may refer to files that remain in the private copy.
    if outcome.warnings.is_empty()
        && let Some(copy_paths) = baseline.and_then(|baseline| baseline.private_copy)
    {
        store::discard_checkout(&copy_paths.work_tree_root);
    }
    Ok(())
}

/// Finalizes the orphaned jobs in `project`. Call this before editing it, so that the edits are not attributed to them.
///
/// Returns a warning for each job that could not be finalized, because one damaged job must not block all later ones.
pub async fn finalize_orphaned_jobs(store: &CheckpointStore, project: &Project) -> Vec<String> {
    // A job whose claim is unreadable may belong to this project.
    finalize_orphans_matching(store, |checkpoint| {
        checkpoint.load_claim().map_or(true, |claim| claim.shares_files_with(&project.root))
    })
    .await
}

/// Completes every interrupted undo and apply, in all projects.
pub async fn recover_all_journals(store: &CheckpointStore) {
    // The next job in the affected project retries, and reports the failure in its result.
    for warning in finalize_orphans_matching(store, Checkpoint::has_journal).await {
        tracing::warn!("{warning}");
    }
}

async fn finalize_orphans_matching(
    store: &CheckpointStore,
    should_finalize: impl Fn(&Checkpoint) -> bool,
) -> Vec<String> {
    let mut orphans = match Checkpoint::list_with_live_marker(store) {
        Ok(checkpoints) => checkpoints,
        Err(error) => return vec![format!("Failed to search for jobs whose bridge crashed: {error}.")],
    };
    orphans.retain(|checkpoint| !checkpoint.is_live());

    let mut warnings = Vec::new();
    for checkpoint in orphans {
        if !checkpoint.needs_finalization() {
            checkpoint.release_live_marker();
        } else if should_finalize(&checkpoint)
            && let Err(failure) = load_finalized_outcome(&checkpoint).await
        {
            warnings.push(format!("Job {} was interrupted and could not be recovered. {failure}", checkpoint.job_id));
        }
    }
    warnings
}
