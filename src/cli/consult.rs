//! `acp-bridge ask` and `acp-bridge panel`.

use super::context::CommandContext;
use super::input::{ChangeArgs, FormatArgs};
use super::output::PrintableReport;
use super::progress::wait_with_progress;
use super::stdin::{PromptInput, read_prompt_input};
use crate::base::failure::Result;
use crate::bridge::ProjectContext;
use crate::pair::{AskRequest, ConsultationPlan, PanelRequest, QuestionArgs, select_default_agents};
use crate::report::job::BridgeTool;

#[derive(clap::Args)]
pub struct AskArgs {
    /// The agent to ask, such as codex, claude-code or gemini-cli
    agent: String,
    #[command(flatten)]
    pub question: QuestionCliArgs,
    /// One of the agent's models
    #[arg(short, long)]
    model: Option<String>,
    /// Reasoning effort, such as low or high
    #[arg(short, long)]
    effort: Option<String>,
}

#[derive(clap::Args)]
pub struct PanelArgs {
    #[command(flatten)]
    pub question: QuestionCliArgs,
    /// The panel's members [default: whichever of claude-code, codex and gemini-cli are installed]
    #[arg(short, long, value_delimiter = ',', value_name = "A,B")]
    agents: Vec<String>,
    /// Number of rounds; with 2, members who disagree see each other's opinions and answer again
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=2))]
    rounds: Option<u64>,
    /// Stop after this many milliseconds and return the answers received so far
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..))]
    deadline_ms: Option<u64>,
}

#[derive(clap::Args)]
pub struct QuestionCliArgs {
    /// The question; read from stdin if it is `-` or omitted
    prompt: Option<String>,
    /// Your answer to the question, for the agent to evaluate
    #[arg(short, long, allow_hyphen_values = true)]
    position: String,
    /// A file to send with the question; may be repeated
    #[arg(short, long = "file", value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    files: Vec<String>,
    #[command(flatten)]
    change: ChangeArgs,
    /// Context that is not in the project; if PROMPT is an argument, piped stdin is appended to this
    #[arg(long, allow_hyphen_values = true)]
    context: Option<String>,
    /// Withhold your position until the agent has answered independently
    #[arg(long)]
    blind: bool,
    #[command(flatten)]
    pub format: FormatArgs,
}

impl QuestionCliArgs {
    /// Builds the question from the arguments and stdin.
    async fn read_question(&self, project_context: &ProjectContext) -> Result<QuestionArgs> {
        let PromptInput { prompt, context } =
            read_prompt_input("PROMPT", self.prompt.as_deref(), self.context.as_deref()).await?;

        Ok(QuestionArgs {
            user_request: prompt.clone(),
            prompt,
            context,
            files: project_context.resolve_cli_paths(&self.files),
            diff: self.change.get_diff_spec(),
            paths: self.change.resolve_paths(project_context),
        })
    }
}

pub async fn run_ask(args: AskArgs, context: &CommandContext) -> Result<PrintableReport> {
    let ProjectContext { settings, project, .. } = &context.project_context;
    let request = AskRequest {
        agent_id: args.agent.clone(),
        question: args.question.read_question(&context.project_context).await?,
        main_agent_position: args.question.position,
        model: args.model,
        effort: args.effort,
        blind: args.question.blind,
    };
    let plan = ConsultationPlan::from_ask_request(request, settings.clone(), project.clone()).await?;

    let job = context.bridge.start_consultation(context.build_call_context(BridgeTool::AskPair), plan);
    Ok(wait_with_progress(&job, &args.agent).await)
}

pub async fn run_panel(args: PanelArgs, context: &CommandContext) -> Result<PrintableReport> {
    if !args.agents.is_empty() {
        return consult_panel(args, context).await;
    }

    let ProjectContext { settings, project, .. } = &context.project_context;
    let (agents, mut warnings) = select_default_agents(settings, project)?;
    let report = if let [agent] = &agents[..] {
        let qualification = if warnings.is_empty() { "is installed" } else { "has quota" };
        warnings.push(format!("Only {agent} {qualification}, so it was asked alone."));
        run_ask(AskArgs { agent: agent.clone(), question: args.question, model: None, effort: None }, context).await?
    } else {
        consult_panel(PanelArgs { agents, ..args }, context).await?
    };
    Ok(report.with_warnings(warnings, &context.bridge.state_directory))
}

async fn consult_panel(args: PanelArgs, context: &CommandContext) -> Result<PrintableReport> {
    let ProjectContext { settings, project, .. } = &context.project_context;
    let request = PanelRequest {
        agent_ids: args.agents,
        question: args.question.read_question(&context.project_context).await?,
        main_agent_position: args.question.position,
        blind: args.question.blind,
        rounds: args.rounds,
        deadline_ms: args.deadline_ms,
    };
    let plan = ConsultationPlan::from_panel_request(request, settings.clone(), project.clone()).await?;

    let job = context.bridge.start_consultation(context.build_call_context(BridgeTool::ConsultPanel), plan);
    Ok(wait_with_progress(&job, "panel").await)
}
