//! The results that apply to a job of any tool: progress, cancellation, listings, log and diff pages, and token usage.

use serde::{Deserialize, Serialize};

use super::work::WorkerResult;
use super::{ReportBody, ReportStatus};
use crate::base::failure::FailureKind;
use crate::job::event_log::{AgentAnswer, EventLogEntry};
use crate::job::usage::TokenUsage;

/// The serialized names are stored in job records. A job's tool determines the type of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BridgeTool {
    ListAgents,
    AskPair,
    ContinuePair,
    ConsultPanel,
    ClosePair,
    Review,
    ResolveFinding,
    ProveFinding,
    CodexRun,
    AntigravityRun,
    Delegate,
    ApplyJob,
    UndoJob,
    WaitJob,
    CancelJob,
    ShowJob,
    BridgeStatus,
}

impl BridgeTool {
    pub fn is_worker_tool(self) -> bool {
        matches!(self, Self::CodexRun | Self::AntigravityRun | Self::Delegate)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobProgressResult {
    pub activity: String,
    pub elapsed_ms: u64,
    /// The time since the agent's last event or heartbeat.
    pub idle_ms: u64,
    #[serde(default)]
    pub message: String,
}

/// The data recovered from a job whose bridge exited before it stored a result.
#[derive(Debug, Serialize, Deserialize)]
pub struct OrphanedJobResult {
    /// The answers of the completed turns, in order.
    pub answers: Vec<AgentAnswer>,
    #[serde(flatten)]
    pub work: Option<WorkerResult>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CancelResult {
    /// Whether the job was still running when the cancellation was requested.
    pub cancelled: bool,
    pub job_status: ReportStatus,
    #[serde(default)]
    pub message: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobList {
    pub jobs: Vec<ListedJob>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListedJob {
    pub job_id: String,
    pub tool: BridgeTool,
    pub agents: Vec<String>,
    pub status: ReportStatus,
    pub error: Option<FailureKind>,
    /// The start of the question or the goal.
    #[serde(rename = "about")]
    pub description: String,
    /// Present only in a list of every project's jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    pub age_seconds: u64,
}

#[derive(Debug, Serialize)]
pub struct RunningJob {
    pub job_id: String,
    pub project: String,
    pub tool: BridgeTool,
    pub agents: Vec<String>,
    pub activity: String,
    pub idle_ms: u64,
    /// The paths that the job has reserved in the caller's project.
    pub allowed_paths: Vec<String>,
    pub no_touch: Vec<String>,
}

/// One page of a job's log.
#[derive(Debug, Serialize)]
pub struct JobLogPage {
    pub job_status: ReportStatus,
    pub events: Vec<EventLogEntry>,
    /// Present if more events follow, or if the job is still running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<usize>,
}

/// One page of a job's patch.
#[derive(Debug, Serialize)]
pub struct JobDiffPage {
    pub diff: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UsageTotals {
    pub days: u64,
    pub totals: Vec<UsageTotal>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UsageTotal {
    pub agent_id: String,
    pub model: Option<String>,
    pub turns: usize,
    /// The number of turns for which the agent reported no usage.
    pub uncounted_turns: usize,
    pub usage: TokenUsage,
}

impl ReportBody for JobProgressResult {}
impl ReportBody for OrphanedJobResult {}
impl ReportBody for JobLogPage {}
impl ReportBody for JobDiffPage {}
impl ReportBody for UsageTotals {}
impl ReportBody for CancelResult {}
impl ReportBody for JobList {}
