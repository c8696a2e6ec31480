//! Determines the status of a worker job and builds its report.

use std::time::Duration;

use itertools::Itertools;

use super::WorkerMode;
use super::self_report::SelfReport;
use super::verify::VerificationOutcome;
use crate::agents::provider::model_selection::{ModelSelection, to_bridge_effort};
use crate::agents::provider::{WorkerConfinement, WorkerOutcome};
use crate::base::failure::{Failure, FailureKind};
use crate::base::message::{Hint, Message, message};
use crate::base::redaction::redact_credentials;
use crate::base::text::{self, format_path_list};
use crate::changes::ChangeSummary;
use crate::report::work::{ChangedFiles, CheckRun, SelectionSources, TestReporter, WorkerResult, WorkerRun};
use crate::report::{Report, ReportStatus, to_milliseconds};

const MAX_STDERR_CHARS: usize = 2_000;

/// A failure that is derived from the outcome of a worker's turn.
#[derive(Debug, thiserror::Error)]
enum OutcomeError {
    #[error("The worker ended its turn without an answer. Try another worker.")]
    EmptyAnswer,
    #[error("The worker changed no files.")]
    NoChanges,
    /// The changes were made in a private copy.
    #[error("The worker changed files outside its scope: {}. They were not applied.", format_path_list(paths))]
    RejectedChanges { paths: Vec<String> },
    #[error("Files outside the scope changed during the run: {}. Nothing was reverted.", format_path_list(paths))]
    ScopeViolation { paths: Vec<String> },
    #[error("This job or another process changed these files during the run: {}.", format_path_list(paths))]
    AmbiguousChanges { paths: Vec<String> },
}

impl From<OutcomeError> for Failure {
    fn from(error: OutcomeError) -> Self {
        let cause = error.to_string();
        match error {
            OutcomeError::EmptyAnswer => Self::new(FailureKind::AgentFailed, cause),
            OutcomeError::NoChanges => Self::new(
                FailureKind::NoChanges,
                message!(cause, " Its ", Hint::result_field("summary"), " may give the reason."),
            ),
            OutcomeError::RejectedChanges { .. } => Self::new(
                FailureKind::ScopeViolation,
                message!(cause, " See ", Hint::result_field("rejected_patch_path"), "."),
            ),
            OutcomeError::ScopeViolation { .. } => Self::new(
                FailureKind::ScopeViolation,
                message!(cause, " To revert the worker's changes to them, list them in ", Hint::UndoPaths, "."),
            ),
            OutcomeError::AmbiguousChanges { .. } => Self::new(
                FailureKind::ScopeViolation,
                message!(cause, " Review them. An undo reverts them only if they are listed in ", Hint::UndoPaths, "."),
            ),
        }
    }
}

/// The state of a job after its worker and its checks have ended.
pub struct CompletedWorkerJob<'a> {
    pub provider: &'static str,
    pub worker_id: &'a str,
    pub role: Option<&'a str>,
    pub mode: WorkerMode,
    pub model_selection: &'a ModelSelection,
    pub confinement: WorkerConfinement,
    pub duration: Duration,
    pub outcome: WorkerOutcome,
    pub changes: ChangeSummary,
    pub is_isolated: bool,
    pub verification: VerificationOutcome,
    /// The warnings from before the worker started.
    pub setup_warnings: Vec<Message>,
}

impl CompletedWorkerJob<'_> {
    /// The most severe failure becomes the report's failure, and the others become warnings.
    pub fn into_report(self) -> Report<WorkerResult> {
        let (status, failures) = self.collect_failures();
        let mut failures = failures.into_iter();

        let Self { outcome, model_selection, confinement, verification, .. } = self;
        let answer = outcome.answer.trim();
        let SelfReport { checks, results, concerns } = SelfReport::parse(&redact_credentials(answer));
        let tests = TestSummary::from_check_runs(&verification.check_runs)
            .unwrap_or_else(|| TestSummary::from_self_report(checks, &results));

        let run = WorkerRun {
            provider: self.provider.into(),
            agent_id: self.worker_id.into(),
            role: self.role.map(Into::into),
            model: outcome.model.or(model_selection.model().map(Into::into)),
            effort: model_selection.effort().map(|effort| to_bridge_effort(effort).into()),
            chosen_by: SelectionSources {
                model: model_selection.model.as_ref().map(|model| model.source),
                effort: model_selection.effort.as_ref().map(|effort| effort.source),
            },
            mode: self.mode,
            sandbox: confinement.sandbox.into(),
            read_only: (self.mode != WorkerMode::Implement).then_some(confinement.layers),
            duration_ms: to_milliseconds(self.duration),
            exit_code: outcome.exit_code,
            summary: answer.into(),
            summary_truncated: false,
            verification: verification.check_runs,
            tests_or_checks_run: tests.commands,
            test_results: tests.results,
            tests_reported_by: tests.reporter,
            concerns_or_blockers: concerns,
            denied: outcome.denied,
            usage: outcome.usage,
            stderr_tail: text::take_last_chars(&outcome.stderr_tail, MAX_STDERR_CHARS).into(),
        };
        let result = WorkerResult { run: Some(run), changed_files: to_changed_files(&self.changes) };

        Report::new(status, failures.next(), Some(result))
            .with_warnings(failures.map(|failure| failure.message))
            .with_warnings(self.setup_warnings)
            .with_warnings(confinement.warnings)
            .with_warnings(outcome.warnings)
            .with_warnings(self.changes.warnings)
            .with_warnings(verification.warnings)
    }

    /// Returns the job's status and its failures, in descending order of severity.
    fn collect_failures(&self) -> (ReportStatus, Vec<Failure>) {
        let (checks_cancellation, checks_failure) = match self.verification.failure.clone() {
            Some(failure) if failure.kind == FailureKind::Cancelled => (Some(failure), None),
            checks_failure => (None, checks_failure),
        };

        let mut failures = Vec::new();
        failures.extend(self.outcome.failure.clone());
        failures.extend(self.changes.conflict.clone());
        failures.extend(checks_cancellation);
        failures.extend(self.build_empty_answer_failure());
        let has_fatal_failure = !failures.is_empty();

        failures.extend(self.build_scope_violation_failure());
        failures.extend(self.build_ambiguous_changes_failure());
        if !has_fatal_failure {
            failures.extend(self.build_no_changes_failure());
        }
        failures.extend(checks_failure);
        failures.extend(self.outcome.incomplete_reason.clone());
        failures.dedup();

        let status = if has_fatal_failure {
            ReportStatus::Failed
        } else if failures.is_empty() {
            ReportStatus::Success
        } else {
            ReportStatus::Partial
        };
        (status, failures)
    }

    fn build_empty_answer_failure(&self) -> Option<Failure> {
        let is_answer_required = self.mode != WorkerMode::Implement && self.outcome.failure.is_none();

        (is_answer_required && self.outcome.answer.trim().is_empty()).then(|| OutcomeError::EmptyAnswer.into())
    }

    fn build_no_changes_failure(&self) -> Option<Failure> {
        let ChangeSummary { is_checked, files_changed, scope_violations, ambiguous_changes, .. } = &self.changes;
        let is_unchanged = files_changed.is_empty() && scope_violations.is_empty() && ambiguous_changes.is_empty();

        (self.mode == WorkerMode::Implement && *is_checked && is_unchanged).then(|| OutcomeError::NoChanges.into())
    }

    fn build_scope_violation_failure(&self) -> Option<Failure> {
        let ChangeSummary { scope_violations, files_changed, .. } = &self.changes;
        if scope_violations.is_empty() {
            return None;
        }

        // An isolated job can still change the project outside its scope, since its checks run in the project.
        let is_rejected = self.is_isolated && !scope_violations.iter().any(|path| files_changed.contains(path));
        let paths = scope_violations.clone();
        let error =
            if is_rejected { OutcomeError::RejectedChanges { paths } } else { OutcomeError::ScopeViolation { paths } };
        Some(error.into())
    }

    fn build_ambiguous_changes_failure(&self) -> Option<Failure> {
        let paths = &self.changes.ambiguous_changes;
        (!paths.is_empty()).then(|| OutcomeError::AmbiguousChanges { paths: paths.clone() }.into())
    }
}

/// The test fields of a [`WorkerRun`].
struct TestSummary {
    commands: Vec<String>,
    results: String,
    reporter: TestReporter,
}

impl TestSummary {
    /// Returns `None` if the bridge ran no checks.
    fn from_check_runs(check_runs: &[CheckRun]) -> Option<Self> {
        (!check_runs.is_empty()).then(|| Self {
            commands: check_runs.iter().map(|check| check.command.clone()).collect(),
            results: check_runs.iter().map(CheckRun::format_outcome).join("\n"),
            reporter: TestReporter::Bridge,
        })
    }

    fn from_self_report(commands: Vec<String>, results: &[String]) -> Self {
        let reporter =
            if commands.is_empty() && results.is_empty() { TestReporter::None } else { TestReporter::Worker };
        Self { commands, results: results.join("\n"), reporter }
    }
}

/// Converts `summary`, leaving [`ChangedFiles::changes`] empty.
pub fn to_changed_files(summary: &ChangeSummary) -> ChangedFiles {
    ChangedFiles {
        held: summary.is_held,
        files_changed: summary.files_changed.clone(),
        changes: Vec::new(),
        scope_violations: summary.scope_violations.clone(),
        ambiguous_changes: summary.ambiguous_changes.clone(),
        other_changes: summary.other_changes.clone(),
        rejected_patch_path: summary.rejected_patch_path.clone(),
    }
}
