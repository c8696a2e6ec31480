//! The results of `bridge_status` and `doctor`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use super::job::{ListedJob, RunningJob};
use super::{ProtectionLayer, ReportBody};
use crate::base::failure::FailureKind;
use crate::base::message::Message;
use crate::config::{OsSandboxMode, RoleSettings};

#[derive(Debug, Serialize)]
pub struct BridgeStatus {
    #[serde(flatten)]
    pub info: BridgeInfo,
    pub project_source: &'static str,
    pub os_sandbox: SandboxStatus,
    pub agents: Vec<AgentStatus>,
    pub open_sessions: Vec<OpenSession>,
    pub active_jobs: Vec<RunningJob>,
    pub recent_jobs: Vec<ListedJob>,
    #[serde(flatten)]
    pub work_status: WorkStatus,
}

impl ReportBody for BridgeStatus {
    const ALWAYS_SERIALIZES_WARNINGS: bool = true;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BridgeInfo {
    pub version: String,
    pub platform: String,
    pub project: String,
}

#[derive(Debug, Serialize)]
pub struct SandboxStatus {
    pub setting: OsSandboxMode,
    pub available: bool,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AuthStatus {
    SignedIn,
    SignedOut,
    CustomProvider,
    /// The agent cannot report its sign-in state without being prompted.
    Unverified,
    /// The worker program was not queried, or its output was inconclusive.
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelAvailability {
    Available,
    Unavailable,
    #[default]
    Unverified,
}

/// The status fields that ACP agents and worker programs share.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ProgramStatus {
    pub installed: bool,
    pub version: Option<String>,
    pub path: Option<String>,
    pub auth: AuthStatus,
    #[serde(skip)]
    pub is_explicit_only: bool,
    /// The cause of a problem and its fix, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct AgentStatus {
    pub agent_id: String,
    pub label: String,
    #[serde(flatten)]
    pub program: ProgramStatus,
    pub model_status: ModelAvailability,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only: Option<Vec<ProtectionLayer>>,
    #[serde(flatten)]
    pub session_options: Option<ProbedSessionOptions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<FailureKind>,
}

/// The models and efforts that a new session offers.
#[derive(Clone, Debug, Serialize)]
pub struct ProbedSessionOptions {
    pub model: Option<String>,
    pub models: Vec<String>,
    pub efforts: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct OpenSession {
    pub session_id: String,
    pub agent_id: String,
    pub state: SessionState,
    pub idle_ms: u64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionState {
    Busy,
    Idle,
    Hibernated,
}

#[derive(Debug, Serialize)]
pub struct WorkStatus {
    pub git_verification: bool,
    pub codex_sandbox: SandboxByMode,
    #[serde(serialize_with = "serialize_as_ordered_map")]
    pub workers: Vec<(&'static str, WorkerStatus)>,
    pub roles: BTreeMap<String, RoleStatus>,
}

#[derive(Debug, Serialize)]
pub struct SandboxByMode {
    pub analyze: &'static str,
    pub review: &'static str,
    /// `None` if its setting is invalid.
    pub implement: Option<&'static str>,
}

#[derive(Debug, Default, Serialize)]
pub struct WorkerStatus {
    #[serde(flatten)]
    pub program: ProgramStatus,
    #[serde(serialize_with = "serialize_as_ordered_map")]
    pub model_status: Vec<(String, ModelStatus)>,
    pub unsupported_efforts: BTreeMap<String, Vec<&'static str>>,
    pub model_source: Option<&'static str>,
    pub model_source_age_ms: Option<u64>,
    /// The flags that jobs pass and that the installed version does not list in its help.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_flags: Vec<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct ModelStatus {
    pub status: ModelAvailability,
    /// The program's name for the model at each supported effort.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub efforts: Option<BTreeMap<&'static str, String>>,
}

#[derive(Debug, Serialize)]
pub struct RoleStatus {
    #[serde(flatten)]
    pub role: RoleSettings,
    /// `settings` or `default`.
    pub source: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<Message>,
}

/// The paths that a running job has reserved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ActiveJob {
    pub job_id: String,
    pub allowed_paths: Vec<String>,
    pub no_touch: Vec<String>,
}

fn serialize_as_ordered_map<K: Serialize, V: Serialize, S: Serializer>(
    entries: &[(K, V)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(key, value)| (key, value)))
}
