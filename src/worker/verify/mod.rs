//! Runs the checks of a worker's changes, so that a result does not depend on the worker's own report of its tests.

mod check_command;
mod detect;
mod error;
mod execute;
mod hermetic;

use itertools::Itertools;
use tokio::time::Instant;

pub use self::check_command::CheckCommand;
use self::execute::{CheckOutput, execute_check};
pub use self::hermetic::{HermeticRunOutcome, run_hermetic_check};
use crate::base::blocking::run_blocking;
use crate::base::failure::{Failure, FailureKind, Result};
use crate::base::message::{Hint, Message, message};
use crate::base::text::format_path_list;
use crate::changes::{ChangeSummary, PathReservation, WriteScope};
use crate::config::Settings;
use crate::job::JobContext;
use crate::job::event_log::{CommandRun, CurrentOperation, JobEvent};
use crate::launch::{self, AccessLevel};
use crate::process::SandboxWrapper;
use crate::project::Project;
use crate::report::to_milliseconds;
use crate::report::work::CheckRun;
use crate::sandbox::build_copy_wrapper;

/// The exit code of pytest when it collects no tests.
const PYTEST_NO_TESTS_EXIT_CODE: i32 = 5;

#[derive(Debug, Default)]
pub struct VerificationOutcome {
    pub check_runs: Vec<CheckRun>,
    /// A failed check, an error in preparing the checks, or a cancellation.
    pub failure: Option<Failure>,
    pub warnings: Vec<Message>,
}

impl VerificationOutcome {
    fn record_skipped_check(&mut self, check: &CheckCommand, reason: &str) {
        self.warnings.push(format!("`{}` was not run: {reason}", check.command).into());
    }
}

pub struct CheckRunner<'a> {
    pub settings: &'a Settings,
    pub project: &'a Project,
    pub changes: &'a ChangeSummary,
    /// Checks run code that the worker wrote, so they are sandboxed whenever the worker's commands were.
    pub is_sandboxed: bool,
    /// The worker's changes outside its scope were not applied to the project.
    pub is_isolated: bool,
    pub job_context: &'a JobContext,
}

impl CheckRunner<'_> {
    /// Detects the project's checks for the changed files. Outside git the changes are unknown, so `scope` is used.
    pub async fn detect_checks(&self, scope: &WriteScope) -> Vec<CheckCommand> {
        let changed_paths: Vec<_> = if self.changes.is_checked {
            self.changes.files_changed.iter().filter(|path| !path.starts_with("../")).cloned().collect()
        } else {
            scope.allowed_paths().iter().map(|path| format!("{path}/*")).collect()
        };

        let project = self.project.clone();
        run_blocking(move || detect::detect_checks(&project, &changed_paths)).await
    }

    pub async fn run_checks(&self, checks: Vec<CheckCommand>) -> VerificationOutcome {
        let mut verification = VerificationOutcome::default();
        if !checks.is_empty() {
            verification.failure = self.try_run_checks(checks, &mut verification).await.err();
        }
        verification
    }

    /// Appends to `verification` as each check ends, so that a cancellation keeps the earlier results.
    async fn try_run_checks(&self, checks: Vec<CheckCommand>, verification: &mut VerificationOutcome) -> Result<()> {
        self.job_context.report_operation(CurrentOperation::WaitingForChecks);
        let checks_lock =
            self.job_context.run_until_cancelled(PathReservation::acquire_for_checks(self.project)).await?;
        let sandbox = self.build_sandbox().await?;

        let mut diagnostics = CheckDiagnostics::default();
        for check in checks {
            self.run_check(check, sandbox.as_ref(), verification, &mut diagnostics).await?;
        }

        diagnostics.concurrent_job_ids = checks_lock.list_concurrent_editors().into_iter().collect();
        diagnostics.concurrent_job_ids.retain(|job_id| *job_id != self.job_context.job_id);
        ensure_checks_passed(&verification.check_runs, diagnostics)
    }

    async fn build_sandbox(&self) -> Result<Option<SandboxWrapper>> {
        if !self.is_sandboxed {
            return Ok(self.project.private_copy_mounts.as_deref().map(build_copy_wrapper));
        }

        let workspace = build_workspace_project(self.project);
        launch::build_os_sandbox(self.settings, &workspace, AccessLevel::Implement, None).await
    }

    /// Returns `Err` only if the job is cancelled.
    async fn run_check(
        &self,
        check: CheckCommand,
        sandbox: Option<&SandboxWrapper>,
        verification: &mut VerificationOutcome,
        diagnostics: &mut CheckDiagnostics,
    ) -> Result<()> {
        if let Some(path) = self.find_modified_definition(&check) {
            let reason = format!("{path}, which defines it, changed outside the scope during the run.");
            verification.record_skipped_check(&check, &reason);
            return Ok(());
        }

        self.job_context.report_operation(CurrentOperation::RunningCheck(check.command.clone()));
        let started_at = Instant::now();
        let output = match execute_check(&check, sandbox.cloned(), self.project, self.settings, self.job_context).await
        {
            Ok(output) => output,
            Err(failure) if failure.kind == FailureKind::Cancelled => return Err(failure),
            Err(failure) if check.is_detected => {
                diagnostics
                    .start_errors
                    .push(message!(format!("`{}` could not be run: ", check.command), failure.message));
                return Ok(());
            }
            Err(failure) => CheckOutput::from_start_failure(&failure),
        };

        let exit_code = output.exit_code();
        let command_run = CommandRun { command: check.command.clone(), outcome: output.to_outcome(), exit_code };
        self.job_context.log_event(JobEvent::Check(command_run));

        if check.is_detected && check.command.ends_with("pytest") && exit_code == Some(PYTEST_NO_TESTS_EXIT_CODE) {
            verification.record_skipped_check(&check, "pytest collected no tests.");
            return Ok(());
        }
        if exit_code != Some(0) && sandbox.is_some() && diagnostics.sandbox_denial.is_none() {
            diagnostics.sandbox_denial = output.diagnose_sandbox_denial();
        }

        verification.check_runs.push(CheckRun {
            cwd: (check.directory != self.project.root).then(|| self.project.display_path(&check.directory)),
            command: check.command,
            ok: exit_code == Some(0),
            exit_code,
            timed_out: output.exit.is_none(),
            duration_ms: to_milliseconds(started_at.elapsed()),
            output_tail: output.combine_tails(),
        });
        Ok(())
    }

    /// Returns a file that defines `check` and that changed in the project outside the job's scope.
    fn find_modified_definition(&self, check: &CheckCommand) -> Option<&String> {
        if self.is_isolated {
            return None;
        }

        let mut out_of_scope_paths = self.changes.scope_violations.iter().chain(&self.changes.ambiguous_changes);
        out_of_scope_paths.find(|path| check.is_defined_by(&self.project.root.join(path)))
    }
}

/// Returns the project whose root is the workspace of `project`, which is the directory that its checks may write.
fn build_workspace_project(project: &Project) -> Project {
    Project {
        protected_paths: project.protected_paths.clone(),
        private_copy_mounts: project.private_copy_mounts.clone(),
        ..Project::from_root(&detect::find_workspace_root(&project.root), &project.state_directory)
    }
}

/// The information for a failure message that [`CheckRun`] does not have.
#[derive(Debug, Default)]
struct CheckDiagnostics {
    /// One message for each detected check that could not be started.
    start_errors: Vec<Message>,
    /// The other jobs that were editing the project while the checks ran.
    concurrent_job_ids: Vec<String>,
    /// The explanation of the first failure that the sandbox caused.
    sandbox_denial: Option<String>,
}

fn ensure_checks_passed(check_runs: &[CheckRun], diagnostics: CheckDiagnostics) -> Result<()> {
    let failed_checks: Vec<_> = check_runs.iter().filter(|check| !check.ok).map(CheckRun::format_outcome).collect();
    if failed_checks.is_empty() && diagnostics.start_errors.is_empty() {
        return Ok(());
    }

    let mut sentences = Vec::new();
    if !failed_checks.is_empty() {
        sentences.push(message!(
            format_path_list(&failed_checks),
            ". Read ",
            Hint::result_field("verification"),
            ", then fix the cause or ",
            Hint::ResumeJob,
            "."
        ));
        if !diagnostics.concurrent_job_ids.is_empty() {
            let job_ids = format_path_list(&diagnostics.concurrent_job_ids);
            sentences.push(
                format!("Another job was editing the project meanwhile ({job_ids}), which may be the cause.").into(),
            );
        }
        sentences.extend(diagnostics.sandbox_denial.map(Message::from));
    }
    if !diagnostics.start_errors.is_empty() {
        sentences.extend(diagnostics.start_errors);
        sentences.push(message!(
            "Install the missing program, or specify other checks with ",
            Hint::argument("verify_commands"),
            "."
        ));
    }

    let message: Message = Itertools::intersperse(sentences.into_iter(), " ".into()).collect();
    Err(Failure::new(FailureKind::VerificationFailed, message))
}
