//! The arguments of the pair tools. Doc comments on fields become the descriptions in the MCP schema.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct QuestionArgs {
    /// The question. The pair has not seen your conversation.
    pub prompt: String,
    /// The user's own words that led to this call, for the record.
    pub user_request: String,
    /// Background the pair cannot find in the project.
    pub context: Option<String>,
    /// Paths to send with the question.
    #[serde(default)]
    pub files: Vec<String>,
    /// Changes to send: working, staged, branch, REV (all since it), REV^! (one commit) or A..B.
    pub diff: Option<String>,
    /// Narrows diff.
    #[serde(default)]
    pub paths: Vec<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct AskRequest {
    /// From list_agents, such as codex, claude-code or gemini-cli.
    pub agent_id: String,
    /// Your own answer, formed before asking.
    pub main_agent_position: String,
    #[serde(flatten)]
    pub question: QuestionArgs,
    /// Omit for the agent's default.
    pub model: Option<String>,
    /// Reasoning effort, such as low or high.
    pub effort: Option<String>,
    /// Withhold your position until the pair has answered alone. Costs a second turn.
    #[serde(default)]
    pub blind: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct FollowUpRequest {
    pub session_id: String,
    #[serde(flatten)]
    pub question: QuestionArgs,
    /// Your position, if it has changed.
    pub main_agent_position: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct PanelRequest {
    /// Two to five different agents.
    pub agent_ids: Vec<String>,
    /// Your own answer, formed before asking.
    pub main_agent_position: String,
    #[serde(flatten)]
    pub question: QuestionArgs,
    /// Withhold your position until each member has answered alone.
    #[serde(default)]
    pub blind: bool,
    /// 2 shows members who differ each other's opinions and asks again.
    #[schemars(range(min = 1, max = 2))]
    pub rounds: Option<u64>,
    /// End with the answers that are in by then.
    #[schemars(range(min = 1))]
    pub deadline_ms: Option<u64>,
}
