//! Runs a proof's command once, in a sandbox that shares no writable state with any other run.

use super::error::CheckSetupError;
use super::execute::{CheckOutput, execute_check};
use super::{CheckCommand, build_workspace_project};
use crate::base::failure::{FailureKind, Result};
use crate::config::Settings;
use crate::job::JobContext;
use crate::job::event_log::CurrentOperation;
use crate::launch;
use crate::project::{Project, resolve_or_keep};

/// The exit codes of a shell or a script runner for a program that is not executable or not found.
const NOT_STARTED_EXIT_CODES: [i32; 2] = [126, 127];

pub enum HermeticRunOutcome {
    Passed,
    Failed {
        /// The captured tails of stdout and stderr.
        output: String,
        /// The end of `output`, shortened for a result.
        output_tail: String,
    },
    TimedOut,
    /// Has the error message or the output.
    NotStarted(String),
}

impl HermeticRunOutcome {
    fn from_output(check_output: CheckOutput) -> Self {
        let Some(exit) = &check_output.exit else { return Self::TimedOut };
        if exit.is_success() {
            return Self::Passed;
        }

        let output_tail = check_output.combine_tails();
        if exit.code().is_some_and(|exit_code| NOT_STARTED_EXIT_CODES.contains(&exit_code)) {
            return Self::NotStarted(output_tail);
        }
        Self::Failed { output: check_output.stdout + "\n" + &check_output.stderr, output_tail }
    }
}

/// Runs `command` in `scratch_copy`, a private copy that the caller deletes afterwards.
pub async fn run_hermetic_check(
    command: &str,
    scratch_copy: &Project,
    settings: &Settings,
    job_context: &JobContext,
) -> Result<HermeticRunOutcome> {
    let temporary_directory = tempfile::tempdir().map_err(CheckSetupError::TemporaryDirectory)?;
    let workspace = build_workspace_project(scratch_copy);
    let sandbox =
        launch::build_hermetic_sandbox(settings, &workspace, &resolve_or_keep(temporary_directory.path())).await?;

    job_context.report_operation(CurrentOperation::RunningCheck(command.into()));
    let check = CheckCommand::parse(command, &scratch_copy.root)?;

    match execute_check(&check, Some(sandbox), scratch_copy, settings, job_context).await {
        Ok(output) => Ok(HermeticRunOutcome::from_output(output)),
        Err(failure) if failure.kind == FailureKind::Cancelled => Err(failure),
        Err(failure) => Ok(HermeticRunOutcome::NotStarted(failure.to_string())),
    }
}
