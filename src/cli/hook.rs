//! `acp-bridge gate hook`: the hosts' hook protocol. It always responds within the host's timeout and exits with 0.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::context::{build_call_context, disable_prestart};
use super::hint::HintFormatter;
use super::terminal::Terminal;
use crate::base::blocking::run_blocking;
use crate::base::failure::{Failure, Result};

use crate::base::redaction::redact_credentials;
use crate::base::state::StateDirectory;
use crate::bridge::{Bridge, ProjectContext, wait_for_interrupt};
use crate::config::Settings;
use crate::project::Project;
use crate::report::Report;
use crate::report::job::BridgeTool;
use crate::report::review::ReviewResult;
use crate::review::ReviewPlan;
use crate::review::gate::{GateEnvironment, GateResponse, GateSubject, HookEvent, ReviewGate};
use crate::setup::hooks::{HookFile, REVIEW_HOOK_TIMEOUT_SECONDS};

/// The limit is high because an event contains the user's prompt, including any pasted text.
const MAX_INPUT_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct HookArgs {
    /// The host's agent id; that agent is excluded from the reviewers
    #[arg(long, value_name = "AGENT")]
    host: Option<String>,
    /// The host's timeout for this hook
    #[arg(long = "limit", value_name = "SECONDS", default_value_t = REVIEW_HOOK_TIMEOUT_SECONDS as u32)]
    timeout_seconds: u32,
}

/// Why the hook reviewed nothing.
#[derive(Debug, thiserror::Error)]
enum HookError {
    #[error("The hook's input cannot be read from stdin: {0}.")]
    Read(#[from] io::Error),
    #[error("The hook's input cannot be read as a JSON event: {0}.")]
    Parse(#[from] serde_json::Error),
    #[error("It took over the {timeout_seconds} s that the host allows.")]
    Timeout { timeout_seconds: u32 },
    #[error("The hook was interrupted.")]
    Interrupted,
}

impl From<HookError> for Failure {
    fn from(error: HookError) -> Self {
        Self::internal(error.to_string())
    }
}

/// The JSON object that a host writes to the hook's stdin.
#[derive(Deserialize)]
struct HookInput {
    hook_event_name: String,
    session_id: String,
    cwd: Option<PathBuf>,
    prompt: Option<String>,
    turn_id: Option<String>,
    prompt_id: Option<String>,
    tool_name: Option<String>,
    #[serde(default)]
    tool_input: Value,
}

impl HookInput {
    fn read_from_stdin() -> Result<Self, HookError> {
        let text = io::read_to_string(io::stdin().take(MAX_INPUT_BYTES))?;
        Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)
    }

    /// Returns `None` for an event that the gate does not handle.
    fn into_event(self) -> Option<HookEvent> {
        for HookFile { hooks, .. } in HookFile::list_all() {
            if self.hook_event_name == hooks.start_event {
                let turn_id = self.turn_id.or(self.prompt_id);
                return Some(HookEvent::TurnStart { prompt: self.prompt.unwrap_or_default(), turn_id });
            }
            if self.tool_name.is_some() && self.tool_name == hooks.plan_tool {
                return Some(HookEvent::PlanProposed {
                    file: self.tool_input["planFilePath"].as_str().map(Into::into),
                    text: self.tool_input["plan"].as_str().unwrap_or_default().into(),
                });
            }
            if self.hook_event_name == hooks.end_event {
                return Some(HookEvent::TurnEnd);
            }
        }
        None
    }
}

impl GateEnvironment for Bridge {
    fn load_project(&self, work_tree_root: &Path, cwd: &Path) -> (Project, Arc<Settings>) {
        let ProjectContext { project, mut settings, .. } =
            ProjectContext::from_repository(work_tree_root, cwd, &self.state_directory);
        disable_prestart(&mut settings);
        (project, settings)
    }

    async fn run_review(&self, plan: ReviewPlan, work_tree_root: &Path, cwd: &Path) -> Report<ReviewResult> {
        let project_context = ProjectContext::from_repository(work_tree_root, cwd, &self.state_directory);
        let job = self.start_review(build_call_context(&project_context, BridgeTool::Review), plan);
        // The gate shows the failures in this report to the user, so their hints are formatted as commands.
        HintFormatter::from_command_name("gate").format_report(job.wait_for_result().await).to_report()
    }
}

pub async fn run_hook(args: HookArgs, state_directory: &StateDirectory, terminal: &mut Terminal) -> ExitCode {
    let bridge = Bridge::new(state_directory.clone());
    let mut subject = GateSubject::Change;

    // The last tenth of the host's timeout is reserved for shutting the reviewers down.
    let timeout = Duration::from_secs(args.timeout_seconds.into()) * 9 / 10;
    let handler = tokio::time::timeout(timeout, handle_hook_input(&bridge, args.host.as_deref(), &mut subject));
    let outcome = tokio::select! {
        outcome = handler => {
            outcome.unwrap_or_else(|_| Err(HookError::Timeout { timeout_seconds: args.timeout_seconds }.into()))
        }
        () = wait_for_interrupt() => Err(HookError::Interrupted.into()),
    };
    let response =
        outcome.unwrap_or_else(|failure| subject.build_unreviewed_response(&terminal.format_message(&failure.message)));

    if let Some(output) = build_hook_output(response, subject) {
        terminal.write_line(output);
    }

    tokio::select! {
        () = bridge.shut_down_gracefully() => {}
        () = wait_for_interrupt() => bridge.shut_down().await,
    }
    ExitCode::SUCCESS
}

/// Reads the event from stdin and passes it to the gate. An error means that nothing was reviewed.
///
/// `subject` is an output parameter because the caller needs it even if a timeout drops this future.
async fn handle_hook_input(bridge: &Bridge, host: Option<&str>, subject: &mut GateSubject) -> Result<GateResponse> {
    let input = run_blocking(HookInput::read_from_stdin).await;

    // Invalid input is reported only where the gate is enabled, so the gate is opened first.
    let session_id = input.as_ref().map_or("", |input| &input.session_id);
    let cwd = input.as_ref().ok().and_then(|input| input.cwd.as_deref()).unwrap_or(Path::new("."));
    let gate = ReviewGate::open(bridge, host, session_id, cwd, &bridge.state_directory)?;
    let Some(gate) = gate else { return Ok(GateResponse::default()) };

    let Some(event) = input?.into_event() else { return Ok(GateResponse::default()) };
    if matches!(event, HookEvent::PlanProposed { .. }) {
        *subject = GateSubject::Plan;
    }
    gate.handle_event(event).await
}

/// Returns the JSON object for the host, or `None` if `response` has neither a block reason nor a notice.
fn build_hook_output(response: GateResponse, subject: GateSubject) -> Option<Value> {
    let GateResponse { block_reason, notices } = response;
    let mut output = match (block_reason, subject) {
        (None, _) if notices.is_empty() => return None,
        (None, _) => json!({}),
        (Some(reason), GateSubject::Change) => json!({"decision": "block", "reason": reason}),
        (Some(reason), GateSubject::Plan) => json!({
            "hookSpecificOutput": {
                "hookEventName": "PreToolUse",
                "permissionDecision": "deny",
                "permissionDecisionReason": reason,
            },
        }),
    };

    if !notices.is_empty() {
        output["systemMessage"] = redact_credentials(&format!("acp-bridge: {}", notices.join(" "))).into();
    }
    Some(output)
}
