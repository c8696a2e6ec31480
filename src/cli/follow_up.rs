//! `acp-bridge continue`.

use std::time::Duration;

use super::context::CommandContext;
use super::input::{ChangeArgs, FormatArgs};
use super::output::PrintableReport;
use super::progress::wait_with_progress;
use super::render::get_command_name;
use super::stdin::{PromptInput, read_prompt_input};
use super::text_buffer::shorten_id;
use crate::base::failure::{Failure, FailureKind, Result};
use crate::bridge::jobs::JobState;
use crate::bridge::{Bridge, CallContext, ProjectContext};
use crate::pair::{ConsultationPlan, FollowUpRequest, QuestionArgs};
use crate::report::job::BridgeTool;
use crate::report::pair::{ConsultationResult, PairResult};
use crate::worker::{WorkerRequest, WorkerTarget};

#[derive(clap::Args)]
pub struct ContinueArgs {
    /// The job's id, or a prefix of it
    job: String,
    /// The next question, or a worker's next goal; read from stdin if it is `-` or omitted
    prompt: Option<String>,
    /// Your position, if it has changed
    #[arg(short, long, allow_hyphen_values = true)]
    position: Option<String>,
    /// A file to send with the prompt; may be repeated
    #[arg(short, long = "file", value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    files: Vec<String>,
    #[command(flatten)]
    change: ChangeArgs,
    /// Context that is not in the project; read from stdin if it is `-`
    #[arg(long, allow_hyphen_values = true)]
    context: Option<String>,
    #[command(flatten)]
    pub format: FormatArgs,
}

#[derive(Debug, thiserror::Error)]
enum ContinueError {
    #[error(
        "Job {job_id} is still running. Wait for it with `acp-bridge logs {job_id} --follow`, or cancel it with \
         `acp-bridge cancel {job_id}`."
    )]
    StillRunning { job_id: String },
    #[error(
        "Job {job_id} is a review, which cannot be continued. Run `acp-bridge review` to review the current code, or \
         `acp-bridge ask` to ask about a finding."
    )]
    Review { job_id: String },
    #[error(
        "Job {job_id} is a proof, which cannot be continued. Run `acp-bridge prove` to prove the finding again, or \
         `acp-bridge apply {job_id}` to apply a fix that the job holds."
    )]
    Proof { job_id: String },
    #[error(
        "Job {job_id} was started by `acp-bridge {command_name}` or its MCP tool and ran no agent, so it cannot be \
         continued. Run `acp-bridge jobs` to find a job of `ask`, `panel` or `run`."
    )]
    NoAgent { job_id: String, command_name: String },
    #[error(
        "Job {job_id} is a consultation with no resumable session. Start a new one with `acp-bridge {command_name}`."
    )]
    NoSession { job_id: String, command_name: &'static str },
}

impl From<ContinueError> for Failure {
    fn from(error: ContinueError) -> Self {
        let kind = match error {
            ContinueError::StillRunning { .. } => FailureKind::Conflict,
            _ => FailureKind::UnknownSession,
        };
        Self::new(kind, error.to_string())
    }
}

/// The next turn's input, and the context of the job that runs it.
struct FollowUp {
    question: QuestionArgs,
    position: Option<String>,
    call_context: CallContext,
}

pub async fn run_continue(args: ContinueArgs, context: &CommandContext) -> Result<PrintableReport> {
    let CommandContext { bridge, project_context, .. } = context;
    let previous_job = bridge.jobs.find_job(&args.job, &project_context.project.root)?;
    let job_id = shorten_id(&previous_job.id).to_owned();
    let tool = previous_job.record.tool;
    ensure_continuable(tool, job_id.clone())?;

    let job_state = previous_job.wait(Duration::ZERO).await?;
    if matches!(job_state, JobState::Running(_)) {
        return Err(ContinueError::StillRunning { job_id }.into());
    }

    let question = read_question(&args, project_context).await?;
    let mut call_context = context.build_call_context(BridgeTool::ContinuePair);
    call_context.project_context = project_context.clone().with_project_root(&previous_job.record.project);
    let follow_up = FollowUp { question, position: args.position, call_context };

    if tool.is_worker_tool() {
        let report = follow_up.resume_worker(previous_job.id, bridge).await;
        if !is_resume_failure(&report) {
            return Ok(report);
        }
        let advice =
            format!("Job {job_id} is a worker job that cannot be continued. Start a new one with `acp-bridge run`.");
        return Ok(report.with_warnings(vec![advice], &bridge.state_directory));
    }

    let previous_report = job_state.into_serialized_report(&bridge.state_directory).to_report();
    let mut sessions = previous_report.body.map_or_default(list_open_sessions);
    match sessions.len() {
        0 => {
            let command_name = if tool == BridgeTool::ConsultPanel { "panel" } else { "ask" };
            Err(ContinueError::NoSession { job_id, command_name }.into())
        }
        1 => {
            let (agent_id, session_id) = sessions.remove(0);
            follow_up.continue_pair(&agent_id, session_id, bridge).await
        }
        _ => follow_up.continue_panel(sessions, bridge).await,
    }
}

/// Fails unless a job that `tool` started is a consultation or a worker job.
fn ensure_continuable(tool: BridgeTool, job_id: String) -> Result<(), ContinueError> {
    match tool {
        BridgeTool::AskPair | BridgeTool::ContinuePair | BridgeTool::ConsultPanel => Ok(()),
        _ if tool.is_worker_tool() => Ok(()),
        BridgeTool::Review => Err(ContinueError::Review { job_id }),
        BridgeTool::ProveFinding => Err(ContinueError::Proof { job_id }),
        _ => Err(ContinueError::NoAgent { job_id, command_name: get_command_name(tool) }),
    }
}

/// Returns whether a worker job failed because the job that it resumes has no usable session.
fn is_resume_failure(report: &PrintableReport) -> bool {
    matches!(report.get_failure_kind(), Some(FailureKind::UnknownJob | FailureKind::SessionLost))
}

/// Builds the question from the arguments and stdin.
async fn read_question(args: &ContinueArgs, project_context: &ProjectContext) -> Result<QuestionArgs> {
    let PromptInput { prompt, context } =
        read_prompt_input("PROMPT", args.prompt.as_deref(), args.context.as_deref()).await?;

    Ok(QuestionArgs {
        user_request: prompt.clone(),
        prompt,
        context,
        files: project_context.resolve_cli_paths(&args.files),
        diff: args.change.get_diff_spec(),
        paths: args.change.resolve_paths(project_context),
    })
}

impl FollowUp {
    async fn resume_worker(self, job_id: String, bridge: &Bridge) -> PrintableReport {
        let QuestionArgs { prompt, context, files, diff, paths, .. } = self.question;
        // A worker request has no position, so the position is sent as context.
        let context = match (context, self.position) {
            (Some(context), Some(position)) => Some(format!("{context}\n\n{position}")),
            (context, position) => context.or(position),
        };
        let request = WorkerRequest {
            goal: prompt,
            context,
            relevant_files: files,
            diff,
            paths,
            resume: Some(job_id),
            ..WorkerRequest::default()
        };

        let call_context = CallContext { tool: BridgeTool::Delegate, ..self.call_context };
        let job = bridge.start_worker(call_context, WorkerTarget::Delegate { agent_id: None, role: None }, request);
        wait_with_progress(&job, "worker").await
    }

    async fn continue_pair(self, agent_id: &str, session_id: String, bridge: &Bridge) -> Result<PrintableReport> {
        let ProjectContext { settings, project, .. } = &self.call_context.project_context;
        let request = FollowUpRequest { session_id, question: self.question, main_agent_position: self.position };
        let plan =
            ConsultationPlan::from_follow_up_request(request, &bridge.pairs, settings.clone(), &project.root).await?;

        let job = bridge.start_consultation(self.call_context, plan);
        Ok(wait_with_progress(&job, agent_id).await)
    }

    /// `sessions` is the result of [`list_open_sessions`].
    async fn continue_panel(self, sessions: Vec<(String, String)>, bridge: &Bridge) -> Result<PrintableReport> {
        let Self { question, position, call_context } = self;
        let ProjectContext { settings, project, .. } = &call_context.project_context;
        let plan = ConsultationPlan::from_panel_sessions(
            sessions,
            question,
            position,
            &bridge.pairs,
            settings.clone(),
            project,
        )
        .await?;

        let job = bridge.start_consultation(CallContext { tool: BridgeTool::ConsultPanel, ..call_context }, plan);
        Ok(wait_with_progress(&job, "panel").await)
    }
}

/// Returns the agent id and session id of each session that the consultation left open.
fn list_open_sessions(result: ConsultationResult) -> Vec<(String, String)> {
    let turns = match result {
        ConsultationResult::Single(turn) => vec![*turn],
        ConsultationResult::Panel(panel) => {
            panel.results.into_iter().chain(panel.errors).filter_map(|report| report.body).collect()
        }
    };
    turns.into_iter().filter_map(|PairResult { agent_id, session_id, .. }| Some((agent_id, session_id?))).collect()
}
