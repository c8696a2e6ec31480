//! The results of worker jobs, `undo_job` and `apply_job`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ProtectionLayer, ReportBody};
use crate::base::redaction::redact_credentials;
use crate::base::text;
use crate::job::usage::TokenUsage;

const MAX_SUMMARY_CHARS: usize = 16_000;
const MAX_COMMAND_CHARS: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum WorkerMode {
    #[default]
    Analyze,
    Review,
    Implement,
}

/// The source of a model or an effort, in descending order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SelectionSource {
    Call,
    ResumedJob,
    Role,
    Settings,
    ProgramSettings,
    Catalogue,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerResult {
    /// `None` if the job's bridge exited before the job ended.
    #[serde(flatten)]
    pub run: Option<WorkerRun>,
    #[serde(flatten)]
    pub changed_files: ChangedFiles,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerRun {
    pub provider: String,
    pub agent_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub chosen_by: SelectionSources,
    pub mode: WorkerMode,
    pub sandbox: String,
    /// The active protection layers. Present only in a read-only mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only: Option<Vec<ProtectionLayer>>,
    pub duration_ms: u64,
    pub exit_code: Option<i32>,
    pub summary: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub summary_truncated: bool,
    pub verification: Vec<CheckRun>,
    pub tests_or_checks_run: Vec<String>,
    pub test_results: String,
    pub tests_reported_by: TestReporter,
    pub concerns_or_blockers: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<String>,
    pub usage: Option<TokenUsage>,
    #[serde(default)]
    pub stderr_tail: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SelectionSources {
    pub model: Option<SelectionSource>,
    pub effort: Option<SelectionSource>,
}

/// The source of [`WorkerRun::test_results`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestReporter {
    Bridge,
    Worker,
    None,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChangedFiles {
    /// The changes are not in the project until `apply_job`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    pub files_changed: Vec<String>,
    #[serde(default)]
    pub changes: Vec<FileChange>,
    pub scope_violations: Vec<String>,
    pub ambiguous_changes: Vec<String>,
    /// The paths that changed during the job, at a time when the job could not have changed them.
    #[serde(default)]
    pub other_changes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected_patch_path: Option<PathBuf>,
}

impl ChangedFiles {
    /// Whether no path is or may be the job's change. `other_changes` does not count.
    pub fn is_empty(&self) -> bool {
        self.files_changed.is_empty() && self.scope_violations.is_empty() && self.ambiguous_changes.is_empty()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    pub kind: ChangeKind,
    /// The number of added lines. Like `removed`, it is `None` for a binary or oversized file.
    pub added: Option<u64>,
    pub removed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// One check that the bridge ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckRun {
    pub command: String,
    /// The working directory, unless it is the project root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    pub ok: bool,
    pub exit_code: Option<i32>,
    pub timed_out: bool,
    pub duration_ms: u64,
    pub output_tail: String,
}

impl CheckRun {
    /// Formats the command and its outcome, as in "`cargo test` in crates/core passed".
    pub fn format_outcome(&self) -> String {
        let outcome = match self.exit_code {
            _ if self.ok => "passed".into(),
            _ if self.timed_out => "timed out (`check_timeout_ms`)".into(),
            Some(exit_code) => format!("failed with exit code {exit_code}"),
            None => "failed".into(),
        };
        let location = self.cwd.as_ref().map_or_default(|directory| format!(" in {directory}"));

        format!("`{}`{location} {outcome}", text::to_single_line(&self.command, MAX_COMMAND_CHARS))
    }
}

impl ReportBody for WorkerResult {
    const ALWAYS_SERIALIZES_WARNINGS: bool = true;

    fn needs_abridging(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.summary.chars().count() > MAX_SUMMARY_CHARS)
    }

    fn abridge(&mut self) {
        if self.needs_abridging()
            && let Some(run) = &mut self.run
        {
            // Redaction comes first, since it would not match a truncated credential.
            run.summary = text::truncate_middle(&redact_credentials(&run.summary), MAX_SUMMARY_CHARS).into_owned();
            run.summary_truncated = true;
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UndoResult {
    pub undone_job_id: String,
    /// No file was changed, and the lists describe what an undo would do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    pub restored: Vec<String>,
    /// The files that the job had added.
    #[serde(default)]
    pub removed: Vec<String>,
    /// The subset of `restored` that was merged with later edits.
    #[serde(default)]
    pub merged: Vec<String>,
    /// The paths that the job may have changed and that were not restored. The warnings give the reasons.
    pub not_restored: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    /// The MCP call that reverts this job.
    pub to_take_back: Option<String>,
}

impl ReportBody for UndoResult {
    const ALWAYS_SERIALIZES_WARNINGS: bool = true;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ApplyResult {
    pub applied_job_id: String,
    pub files_changed: Vec<String>,
    /// The subset of `files_changed` that was merged with later edits.
    pub merged: Vec<String>,
    /// The MCP call that reverts this job.
    pub to_take_back: String,
}

impl ReportBody for ApplyResult {}
