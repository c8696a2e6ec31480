//! The tool definitions that a host's model receives: names, descriptions, annotations and schemas.

use std::sync::{Arc, OnceLock};

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::schema::{build_empty_schema, build_id_schema, generate_schema};
use crate::base::failure::{Failure, FailureKind};
use crate::config::{Settings, ToolGroup};
use crate::report::get_variant_name;
use crate::report::job::BridgeTool;
use crate::{pair, review, worker};

#[derive(Deserialize, JsonSchema)]
pub struct DelegateRequest {
    /// An agent from list_agents. Give this or role.
    pub agent_id: Option<String>,
    /// scout, implementer, reviewer, architect, or one from bridge_status.
    pub role: Option<String>,
    #[serde(flatten)]
    pub request: worker::WorkerRequest,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum ShowJobPart {
    #[default]
    Log,
    Diff,
}

#[derive(Deserialize, JsonSchema)]
pub struct ShowJobRequest {
    pub job_id: String,
    #[serde(default)]
    pub part: ShowJobPart,
    #[serde(default)]
    pub paths: Vec<String>,
    /// The last page's next_offset
    #[serde(default)]
    pub offset: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("This tool is disabled. The user can enable it by adding {group_name:?} to `tools` in their settings.")]
pub struct ToolDisabledError {
    group_name: String,
}

impl From<ToolDisabledError> for Failure {
    fn from(error: ToolDisabledError) -> Self {
        Self::new(FailureKind::ConfigInvalid, error.to_string())
    }
}

/// In the order of `tools/list`.
const ALL_TOOLS: [BridgeTool; 17] = [
    BridgeTool::ListAgents,
    BridgeTool::AskPair,
    BridgeTool::ContinuePair,
    BridgeTool::ConsultPanel,
    BridgeTool::ClosePair,
    BridgeTool::Review,
    BridgeTool::ResolveFinding,
    BridgeTool::ProveFinding,
    BridgeTool::CodexRun,
    BridgeTool::AntigravityRun,
    BridgeTool::Delegate,
    BridgeTool::ApplyJob,
    BridgeTool::UndoJob,
    BridgeTool::WaitJob,
    BridgeTool::CancelJob,
    BridgeTool::ShowJob,
    BridgeTool::BridgeStatus,
];

pub fn list_enabled_tools(settings: &Settings) -> Vec<Tool> {
    ALL_TOOLS.into_iter().filter(|tool| find_disabled_group(*tool, settings).is_none()).map(define_tool).collect()
}

pub fn ensure_tool_enabled(tool: BridgeTool, settings: &Settings) -> Result<(), ToolDisabledError> {
    match find_disabled_group(tool, settings) {
        Some(group) => Err(ToolDisabledError { group_name: get_variant_name(group) }),
        None => Ok(()),
    }
}

/// If `tool` is disabled, returns the group that the `tools` setting lacks.
fn find_disabled_group(tool: BridgeTool, settings: &Settings) -> Option<ToolGroup> {
    let group = match tool {
        BridgeTool::AskPair | BridgeTool::ContinuePair | BridgeTool::ConsultPanel | BridgeTool::ClosePair => {
            ToolGroup::Pairs
        }
        BridgeTool::Review | BridgeTool::ResolveFinding | BridgeTool::ProveFinding => ToolGroup::Review,
        BridgeTool::CodexRun
        | BridgeTool::AntigravityRun
        | BridgeTool::Delegate
        | BridgeTool::ApplyJob
        | BridgeTool::UndoJob => ToolGroup::Workers,
        BridgeTool::ListAgents
        | BridgeTool::WaitJob
        | BridgeTool::CancelJob
        | BridgeTool::ShowJob
        | BridgeTool::BridgeStatus => return None,
    };

    let is_disabled = settings.tools.as_ref().is_some_and(|enabled_groups| !enabled_groups.contains(&group));
    is_disabled.then_some(group)
}

/// Returns the input schema of `tool`, which is built on first use.
pub fn get_schema(tool: BridgeTool) -> &'static Arc<JsonObject> {
    static SCHEMAS: [OnceLock<Arc<JsonObject>>; ALL_TOOLS.len()] = [const { OnceLock::new() }; _];
    SCHEMAS[tool as usize].get_or_init(|| Arc::new(build_schema(tool)))
}

fn define_tool(tool: BridgeTool) -> Tool {
    Tool::new(get_variant_name(tool), get_description(tool), get_schema(tool).clone())
        .with_annotations(build_annotations(tool))
}

fn get_description(tool: BridgeTool) -> &'static str {
    match tool {
        BridgeTool::ListAgents => {
            "List the coding agents that can be consulted, with the fix for any that cannot. Spends no quota, and \
             makes the next consultation start faster."
        }
        BridgeTool::AskPair => {
            "Get a second opinion from another coding agent, which can read the project but not change it. Use it \
             when the user asks, or when a risky design, diagnosis or diff deserves an independent check. Returns a \
             stance, concerns, quotes checked against the code, and a session_id. Spends the user's quota with that \
             agent and can take minutes."
        }
        BridgeTool::ContinuePair => {
            "Follow up in a pair's session; it remembers the earlier turns. Sessions close after 30 idle minutes. \
             Spends quota."
        }
        BridgeTool::ConsultPanel => {
            "Put one question to several agents at once, read-only. Returns who dissents, code cited by several, a \
             tally and each opinion. For decisions that are costly to get wrong: it spends every member's quota \
             and can take minutes."
        }
        BridgeTool::ClosePair => "Close a pair's session when you are done with it. Spends no quota.",
        BridgeTool::Review => {
            "Have other agents review a change or a plan, read-only. Returns a verdict and ranked findings with \
             checked quotes. Call it again after fixing: it remembers, and sends only what changed. Spends each \
             reviewer's quota and can take minutes."
        }
        BridgeTool::ResolveFinding => {
            "Dismiss a review's finding that you have checked is no defect, or open it again. A fixed one needs no \
             call. Spends no quota."
        }
        BridgeTool::ProveFinding => {
            "Have a worker write a test and a fix for a finding in a private copy, and run them. The fix is held \
             for apply_job. Spends quota; a repeat reruns the test for free."
        }
        BridgeTool::CodexRun => {
            "Hand one scoped job to Codex (codex exec). analyze and review are read-only. implement edits within \
             allowed_paths; the bridge reports what git shows changed, runs the checks itself and keeps a \
             checkpoint for undo_job. Spends the user's Codex quota and can take many minutes."
        }
        BridgeTool::AntigravityRun => {
            "As codex_run, on Google's Antigravity CLI with a Gemini model. Use it only when the user names \
             Antigravity. Spends quota."
        }
        BridgeTool::Delegate => {
            "Hand one scoped job to a role or to any agent, with the same modes, scope, checks and undo as \
             codex_run. Prefer a role: it follows the user's choice of agent and model. Spends quota and can take \
             many minutes."
        }
        BridgeTool::ApplyJob => "Apply a held change. On a conflict it touches nothing. It can be undone.",
        BridgeTool::UndoJob => {
            "Restore the files that a job changed inside its scope. Touches nothing if one has changed since. An \
             undo can be undone. Spends no quota."
        }
        BridgeTool::WaitJob => {
            "Get the result of a call that returned status running, or of any job of the last 7 days. Repeat while \
             it says running. Spends no quota."
        }
        BridgeTool::CancelJob => "Stop a running job. Edits that it has made stay until undo_job.",
        BridgeTool::ShowJob => "A job's log (reads, commands, edits, answers), or the diff of its own changes.",
        BridgeTool::BridgeStatus => {
            "Show what is installed and signed in, models, roles, open sessions and jobs. Spends no quota."
        }
    }
}

fn build_annotations(tool: BridgeTool) -> ToolAnnotations {
    let annotations = ToolAnnotations::new();
    match tool {
        BridgeTool::AskPair | BridgeTool::ContinuePair | BridgeTool::ConsultPanel | BridgeTool::Review => {
            annotations.read_only(true).open_world(true)
        }
        BridgeTool::ListAgents
        | BridgeTool::ClosePair
        | BridgeTool::WaitJob
        | BridgeTool::ShowJob
        | BridgeTool::BridgeStatus => annotations.read_only(true).open_world(false),
        BridgeTool::CodexRun | BridgeTool::AntigravityRun | BridgeTool::Delegate => {
            annotations.read_only(false).destructive(true).open_world(true)
        }
        BridgeTool::ProveFinding => annotations.read_only(false).destructive(false).open_world(true),
        BridgeTool::ApplyJob | BridgeTool::UndoJob => annotations.read_only(false).destructive(true).open_world(false),
        BridgeTool::CancelJob | BridgeTool::ResolveFinding => {
            annotations.read_only(false).destructive(false).idempotent(true).open_world(false)
        }
    }
}

fn build_schema(tool: BridgeTool) -> JsonObject {
    // The call handler reads these arguments, so the request types have no fields for them.
    let cwd = ("cwd", json!({"type": "string", "description": "A directory, repository or worktree in the project."}));
    let wait_description = "Return status running after this long; 0 at once. Omit to wait as long as the host allows.";
    let wait_ms = ("wait_ms", json!({"type": "integer", "description": wait_description}));

    let (mut schema, extra_properties) = match tool {
        BridgeTool::ListAgents => (build_empty_schema(), vec![("user_request", json!({"type": "string"}))]),
        BridgeTool::AskPair => (generate_schema::<pair::AskRequest>(), vec![cwd, wait_ms]),
        BridgeTool::ContinuePair => (generate_schema::<pair::FollowUpRequest>(), vec![wait_ms]),
        BridgeTool::ConsultPanel => (generate_schema::<pair::PanelRequest>(), vec![cwd, wait_ms]),
        BridgeTool::ClosePair => (build_id_schema("session_id"), vec![]),
        BridgeTool::Review => (generate_schema::<review::ReviewRequest>(), vec![cwd, wait_ms]),
        BridgeTool::ResolveFinding => (generate_schema::<review::ResolveRequest>(), vec![cwd]),
        BridgeTool::ProveFinding => (generate_schema::<review::ProveRequest>(), vec![cwd, wait_ms]),
        BridgeTool::CodexRun | BridgeTool::AntigravityRun => {
            (generate_schema::<worker::WorkerRequest>(), vec![cwd, wait_ms])
        }
        BridgeTool::Delegate => (generate_schema::<DelegateRequest>(), vec![cwd, wait_ms]),
        BridgeTool::ApplyJob => (generate_schema::<worker::ApplyRequest>(), vec![]),
        BridgeTool::UndoJob => (generate_schema::<worker::UndoRequest>(), vec![]),
        BridgeTool::WaitJob => (build_id_schema("job_id"), vec![wait_ms]),
        BridgeTool::CancelJob => (build_id_schema("job_id"), vec![]),
        BridgeTool::ShowJob => (generate_schema::<ShowJobRequest>(), vec![]),
        BridgeTool::BridgeStatus => (build_empty_schema(), vec![]),
    };

    for (name, property) in extra_properties {
        schema["properties"][name] = property;
    }
    schema
}
