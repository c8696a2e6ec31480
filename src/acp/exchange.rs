//! Accumulates an agent's output between one `session/prompt` request and its response.

use std::collections::HashMap;

use serde_json::Value;

use super::tool_call::ToolCall;
use crate::base::agent_error::has_error_prefix;
use crate::job::JobContext;
use crate::job::event_log::CurrentOperation;
use crate::job::usage::TokenUsage;

/// The offsets are byte indices into `text`.
#[derive(Default)]
pub struct PromptExchange {
    /// All the message text.
    pub text: String,
    /// The start of the last run of text with no tool call in it. The text before that is narration.
    pub answer_start: usize,
    /// The start of the last message.
    pub message_start: usize,
    /// The length of `text` when the agent marked the turn as failed.
    pub failure_offset: Option<usize>,
    /// The agent is retrying the last message, so the next chunk replaces it.
    pub is_message_retried: bool,
    /// No text has arrived since the last tool call.
    pub ends_with_tool_call: bool,
    /// The permission denials whose reasons have not been sent to the agent.
    pub unexplained_denials: Vec<String>,
    /// The last reported size of the agent's context.
    pub context_tokens: u64,
    pub usage: Option<TokenUsage>,
    /// The last model that the agent reported as responding.
    pub model: Option<String>,
    /// The tool calls by ID.
    pub tool_calls: HashMap<String, ToolCall>,
    message_id: Value,
}

impl PromptExchange {
    /// The text without the narration before it.
    pub fn answer(&self) -> &str {
        &self.text[self.answer_start..]
    }

    pub fn append_message_chunk(&mut self, chunk: &str, message_id: &Value, job_context: &JobContext) {
        if self.ends_with_tool_call && chunk.trim().is_empty() {
            return;
        }

        // An error that follows the last attempt is not a new attempt, so it does not replace the message.
        let is_new_attempt = std::mem::take(&mut self.is_message_retried)
            && !self.ends_with_tool_call
            && self.failure_offset.is_none()
            && !has_error_prefix(chunk);
        let is_new_message = self.ends_with_tool_call || *message_id != self.message_id;
        if is_new_attempt {
            self.text.truncate(self.message_start);
        } else if is_new_message && !self.text.is_empty() {
            if self.ends_with_tool_call || !(message_id.is_null() || self.message_id.is_null()) {
                self.text.push_str("\n\n");
            }
            self.message_start = self.text.len();
        }

        if std::mem::take(&mut self.ends_with_tool_call) || self.text.is_empty() {
            self.answer_start = self.text.len();
            job_context.report_operation(CurrentOperation::Writing);
        }
        self.message_id.clone_from(message_id);
        self.text.push_str(chunk);
    }

    /// Whether `chunk` is a notice from the agent rather than the model's text. An answer may start with the same
    /// prefix, but the model sends text only after the context size is reported, and not after a denial, which ends the
    /// turn.
    pub fn is_agent_notice(&self, chunk: &str) -> bool {
        let is_model_silent = self.context_tokens == 0 || !self.unexplained_denials.is_empty();
        is_model_silent && (chunk.starts_with("Info: ") || chunk.starts_with("Warning: "))
    }
}
