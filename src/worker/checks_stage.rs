//! The stage of a worker job after the worker's turn: selects the checks, and runs them in the project or in a copy.

use super::pipeline::{WorkerPipeline, WorkerStage};
use super::verify::{CheckCommand, CheckRunner, VerificationOutcome};
use crate::base::failure::Result;
use crate::base::message::{Hint, message};
use crate::changes::{ChangeTracker, HeldChange, OnConflict, PathReservation, ScratchCopy};
use crate::job::timeline::{FileEffect, ToolCallState, ToolCallUpdate};
use crate::launch;
use crate::report::ProtectionLayer;

/// Runs the job's checks, and adds the changes that they make to `worker_stage.changes`.
pub async fn run_checks_stage(
    pipeline: &WorkerPipeline<'_>,
    reservation: Option<&PathReservation>,
    worker_stage: &mut WorkerStage,
) -> VerificationOutcome {
    let has_failed = worker_stage.outcome.failure.is_some() || worker_stage.changes.conflict.is_some();
    if pipeline.request.skip_verification || has_failed {
        return VerificationOutcome::default();
    }

    try_run_checks_stage(pipeline, reservation, worker_stage)
        .await
        .unwrap_or_else(|failure| VerificationOutcome { failure: Some(failure), ..VerificationOutcome::default() })
}

/// Returns `Err` if the preparation for the checks fails or is cancelled.
async fn try_run_checks_stage(
    pipeline: &WorkerPipeline<'_>,
    reservation: Option<&PathReservation>,
    WorkerStage { confinement, changes, .. }: &mut WorkerStage,
) -> Result<VerificationOutcome> {
    let job_context = pipeline.job_context;

    let mut scratch_copy = None;
    if let Some(reservation) = reservation
        && changes.is_held
    {
        if changes.files_changed.is_empty() && pipeline.checks.is_empty() {
            return Ok(VerificationOutcome::default());
        }
        scratch_copy = Some(job_context.run_until_cancelled(create_scratch_copy(pipeline, reservation)).await?);
    }

    let runner = CheckRunner {
        settings: &pipeline.settings,
        project: scratch_copy.as_ref().map_or(&pipeline.project, ScratchCopy::project),
        changes,
        is_sandboxed: pipeline.request.is_implement() && !confinement.is_unconfined,
        is_isolated: pipeline.is_isolated(),
        job_context,
    };
    let checks = select_checks(pipeline, &runner).await;
    if checks.is_empty() && !changes.files_changed.is_empty() {
        let warning = message!(
            "No check was detected in the project, so none was run. Specify checks with ",
            Hint::argument("verify_commands"),
            "."
        );
        return Ok(VerificationOutcome { warnings: vec![warning], ..VerificationOutcome::default() });
    }

    // Changes are tracked only if the checks run in the project itself, and the project is in git.
    let needs_tracking = changes.is_checked && !changes.is_held && !checks.is_empty();
    let Some(reservation) = reservation.filter(|_| needs_tracking) else {
        return Ok(runner.run_checks(checks).await);
    };

    let tracker = job_context.run_until_cancelled(ChangeTracker::begin_checks_stage(reservation)).await?;
    // This entry has no file effect, so a change before the first check starts is attributed to another process.
    job_context.record_tool_call(ToolCallUpdate::new("checks", FileEffect::None, ToolCallState::Done));
    let runner = CheckRunner { project: tracker.project(), ..runner };
    let has_os_sandbox = runner.is_sandboxed && confinement.layers.contains(&ProtectionLayer::Os);
    let mut verification = tracker.track_during(job_context, has_os_sandbox, runner.run_checks(checks)).await;

    match tracker.finish(job_context).await {
        Ok(combined_changes) => *changes = combined_changes,
        Err(failure) => {
            if let Some(check_failure) = verification.failure.replace(failure) {
                verification.warnings.push(check_failure.message);
            }
        }
    }
    Ok(verification)
}

/// Creates a clean copy of the project with the held change, so that the checks test the result of applying it.
async fn create_scratch_copy(pipeline: &WorkerPipeline<'_>, reservation: &PathReservation) -> Result<ScratchCopy> {
    let sandbox_program = launch::find_sandbox_program(&pipeline.settings, &pipeline.project).await?;
    let held_change = HeldChange::from_reservation(reservation).await?;

    held_change.create_scratch_copy(&pipeline.project, sandbox_program.as_ref(), |_| true, OnConflict::Overwrite).await
}

/// Returns the `verify_commands`, set to run in the runner's project. If an `implement` job has none, its
/// checks are detected.
async fn select_checks(pipeline: &WorkerPipeline<'_>, runner: &CheckRunner<'_>) -> Vec<CheckCommand> {
    if pipeline.checks.is_empty() && pipeline.request.is_implement() {
        return runner.detect_checks(&pipeline.scope).await;
    }

    pipeline
        .checks
        .iter()
        .map(|check| CheckCommand { directory: runner.project.cwd.clone(), ..check.clone() })
        .collect()
}
