//! `acp-bridge run`, `apply` and `undo`.

use super::context::CommandContext;
use super::input::{ChangeArgs, FormatArgs};
use super::output::PrintableReport;
use super::progress::wait_with_progress;
use super::stdin::read_prompt_input;
use crate::base::failure::Result;
use crate::report::job::BridgeTool;
use crate::worker::{ApplyRequest, IsolationMode, UndoRequest, WorkerMode, WorkerRequest, WorkerTarget};

#[derive(clap::Args)]
pub struct RunArgs {
    /// The worker's task; read from stdin if it is `-` or omitted
    goal: Option<String>,
    /// A file, directory or glob that the worker may modify; may be repeated
    #[arg(long, value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    allow: Vec<String>,
    /// A path to exclude from --allow; may be repeated
    #[arg(long, value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    no_touch: Vec<String>,
    /// The kind of task [default: implement with --allow, the resumed job's mode, review with --diff, else analyze]
    #[arg(long)]
    mode: Option<WorkerMode>,
    /// The worker: an agent id, codex-exec or agy
    #[arg(short, long, conflicts_with = "role")]
    agent: Option<String>,
    /// The role that selects the worker [default: implementer, reviewer or scout, depending on the mode]
    #[arg(short, long)]
    role: Option<String>,
    /// One of the worker's models
    #[arg(short, long)]
    model: Option<String>,
    /// Reasoning effort: light, medium, high, extra high or max
    #[arg(short, long)]
    effort: Option<String>,
    /// A file for the worker to read; may be repeated
    #[arg(short, long = "file", value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    files: Vec<String>,
    #[command(flatten)]
    change: ChangeArgs,
    /// Context that is not in the project; if GOAL is an argument, piped stdin is appended to this
    #[arg(long, allow_hyphen_values = true)]
    context: Option<String>,
    /// A check to run after the worker, without a shell; may be repeated [default: the project's detected checks]
    #[arg(long, value_name = "COMMAND")]
    verify: Vec<String>,
    /// Run no checks after the worker
    #[arg(long, conflicts_with = "verify")]
    skip_verification: bool,
    /// With worktree, the worker runs in a private copy and only the changes in scope are applied
    #[arg(long)]
    isolation: Option<IsolationMode>,
    /// Do not modify the project; hold the change for `acp-bridge apply`
    #[arg(long, visible_alias = "hold")]
    no_apply: bool,
    /// Resume this job's worker, with the job's mode, scope and checks as defaults
    #[arg(long, value_name = "JOB")]
    resume: Option<String>,
    /// Stop the worker after this many milliseconds
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,
    #[command(flatten)]
    pub format: FormatArgs,
}

impl RunArgs {
    /// Returns `None` if the mode is inherited from the resumed job.
    fn select_mode(&self) -> Option<WorkerMode> {
        if self.mode.is_some() {
            self.mode
        } else if !self.allow.is_empty() {
            Some(WorkerMode::Implement)
        } else if self.resume.is_some() {
            None
        } else if self.change.get_diff_spec().is_some() {
            Some(WorkerMode::Review)
        } else {
            Some(WorkerMode::Analyze)
        }
    }
}

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// The job's id, or a prefix of it
    job: String,
    /// Apply only the changes to these paths
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<String>,
    #[command(flatten)]
    pub format: FormatArgs,
}

#[derive(clap::Args)]
pub struct UndoArgs {
    /// The job's id, or a prefix of it
    job: String,
    /// Restore only these paths; a change outside the job's scope is restored only if it is listed here
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<String>,
    /// Show what would be restored, without modifying any file
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub format: FormatArgs,
}

pub async fn run_worker(args: RunArgs, context: &CommandContext) -> Result<PrintableReport> {
    let project_context = &context.project_context;
    let progress_label = args.agent.as_deref().or(args.role.as_deref()).unwrap_or("worker").to_owned();
    let input = read_prompt_input("GOAL", args.goal.as_deref(), args.context.as_deref()).await?;

    let request = WorkerRequest {
        goal: input.prompt,
        context: input.context,
        mode: args.select_mode(),
        model: args.model,
        effort: args.effort,
        relevant_files: project_context.resolve_cli_paths(&args.files),
        allowed_paths: project_context.resolve_cli_paths(&args.allow),
        no_touch: project_context.resolve_cli_paths(&args.no_touch),
        verify_commands: args.verify,
        skip_verification: args.skip_verification,
        diff: args.change.get_diff_spec(),
        paths: args.change.resolve_paths(project_context),
        isolation: args.isolation,
        apply: args.no_apply.then_some(false),
        resume: args.resume,
        timeout_ms: args.timeout_ms,
        ..WorkerRequest::default()
    };
    let target = WorkerTarget::Delegate { agent_id: args.agent, role: args.role };

    let job = context.bridge.start_worker(context.build_call_context(BridgeTool::Delegate), target, request);
    Ok(wait_with_progress(&job, &progress_label).await)
}

pub async fn run_apply(args: ApplyArgs, context: &CommandContext) -> Result<PrintableReport> {
    let paths = context.project_context.resolve_cli_paths(&args.paths);
    let request = ApplyRequest { job_id: args.job, paths };

    let job = context.bridge.start_apply(context.build_call_context(BridgeTool::ApplyJob), request);
    Ok(wait_with_progress(&job, "apply").await)
}

pub async fn run_undo(args: UndoArgs, context: &CommandContext) -> Result<PrintableReport> {
    let paths = context.project_context.resolve_cli_paths(&args.paths);
    let request = UndoRequest { job_id: args.job, paths, dry_run: args.dry_run };

    let job = context.bridge.start_undo(context.build_call_context(BridgeTool::UndoJob), request);
    Ok(wait_with_progress(&job, "undo").await)
}
