//! Processes a session's updates and permission requests into the text and activity of the current turn.

use agent_client_protocol::v1::schema::{RequestPermissionOutcome, SelectedPermissionOutcome};
use serde_json::Value;

use super::error::AgentFault;
use super::event_markers::{MarkerKind, match_event_marker};
use super::exchange::PromptExchange;
use super::offered_options::{get_current_value, sanitize_model_name};
use super::permissions::{PermissionHandler, PermissionPolicy};
use super::tool_call::{ToolCall, is_refusal_update};
use super::turn_outcome::TurnActivity;
use crate::base::text::{self, TailBuffer};
use crate::job::JobContext;
use crate::process::MAX_OUTPUT_BYTES;

/// The output limit of one prompt. The margin is for the protocol messages around an answer of [`MAX_OUTPUT_BYTES`].
const MAX_EXCHANGE_BYTES: usize = MAX_OUTPUT_BYTES + 64 * 1024;
/// The minimum cost of a tool update or an answered request, so that a flood of them still reaches the limit.
const MESSAGE_OVERHEAD_BYTES: usize = 64;
const MAX_MODE_CHARS: usize = 80;

struct ActivePrompt {
    exchange: PromptExchange,
    job_context: JobContext,
}

pub struct SessionObserver {
    permission_handler: PermissionHandler,
    /// `Some` while a prompt is in progress. Other updates, such as replayed history, are not collected.
    active_prompt: Option<ActivePrompt>,
    pub activity: TurnActivity,
    pub pinned_mode: Option<String>,
    pub reported_mode: Option<String>,
    /// The last model that the agent announced during a turn, as it does when it falls back to another model.
    pub switched_model: Option<String>,
    /// The number of updates received, by which the end of a replay is detected.
    pub update_count: u64,
    /// The agent's stdout that is not JSON-RPC.
    pub non_protocol_output: TailBuffer,
    /// `session/cancel` has been sent, so the protocol requires the outcome `cancelled` for every permission request.
    pub is_cancelling: bool,
    /// The agent sends its notices as message text.
    pub notes_as_text: bool,
    output_bytes: usize,
}

impl SessionObserver {
    pub fn new(permission_handler: PermissionHandler) -> Self {
        Self {
            permission_handler,
            active_prompt: None,
            activity: TurnActivity::default(),
            pinned_mode: None,
            reported_mode: None,
            switched_model: None,
            update_count: 0,
            non_protocol_output: TailBuffer::default(),
            is_cancelling: false,
            notes_as_text: false,
            output_bytes: 0,
        }
    }

    pub fn begin_exchange(&mut self, job_context: &JobContext) {
        self.active_prompt =
            Some(ActivePrompt { exchange: PromptExchange::default(), job_context: job_context.clone() });
        self.is_cancelling = false;
        self.output_bytes = 0;
    }

    pub fn end_exchange(&mut self) -> PromptExchange {
        self.output_bytes = 0;
        self.active_prompt.take().map_or_default(|prompt| prompt.exchange)
    }

    /// Adds `byte_count` to the output of the current prompt, and fails if that exceeds [`MAX_EXCHANGE_BYTES`].
    pub fn count_output_bytes(&mut self, byte_count: usize) -> Result<(), AgentFault> {
        self.output_bytes += byte_count;
        if self.output_bytes > MAX_EXCHANGE_BYTES { Err(AgentFault::OutputTooLarge) } else { Ok(()) }
    }

    pub fn handle_update(&mut self, update: &Value) -> Result<(), AgentFault> {
        self.update_count += 1;
        if self.handle_event_marker(update)? == Some(MarkerKind::Mode) {
            return Ok(());
        }

        match update["sessionUpdate"].as_str().unwrap_or_default() {
            "current_mode_update" => {
                self.handle_mode_report(update["currentModeId"].as_str().or(update["modeId"].as_str()))
            }
            "config_option_update" => {
                if self.active_prompt.is_some()
                    && let Some(model) = get_current_value(update, "model")
                {
                    self.switched_model = Some(sanitize_model_name(model));
                }
                self.handle_mode_report(get_current_value(update, "mode"))
            }
            update_kind => self.handle_prompt_update(update_kind, update),
        }
    }

    /// Handles an update that is meaningful only during a prompt.
    fn handle_prompt_update(&mut self, update_kind: &str, update: &Value) -> Result<(), AgentFault> {
        let Some(ActivePrompt { exchange, job_context }) = &mut self.active_prompt else { return Ok(()) };
        job_context.event_log.record_heartbeat();

        let chunk = update["content"]["text"].as_str().unwrap_or_default();
        match update_kind {
            "usage_update" => {
                exchange.context_tokens = update["used"].as_u64().unwrap_or(exchange.context_tokens);
                self.count_output_bytes(1)
            }
            "agent_message_chunk" if self.notes_as_text && exchange.is_agent_notice(chunk) => {
                if let Some(warning) = chunk.strip_prefix("Warning: ") {
                    self.activity.record_notice(warning);
                }
                self.count_output_bytes(chunk.len())
            }
            "agent_message_chunk" => {
                exchange.append_message_chunk(chunk, &update["messageId"], job_context);
                self.count_output_bytes(chunk.len())
            }
            "tool_call" | "tool_call_update" => self.handle_tool_update(update),
            "notice" if update["severity"] != "info" && self.activity.can_record_notice() => {
                if let Some(title) = update["title"].as_str() {
                    self.activity.record_notice(title);
                }
                Ok(())
            }
            _ => self.count_output_bytes(chunk.len().max(1)),
        }
    }

    /// Warns that a `session/update` was skipped because of `error`, if it belongs to a prompt.
    pub fn record_unparsable_update(&mut self, error: &serde_json::Error) {
        self.update_count += 1;
        if self.active_prompt.is_some() {
            self.activity.record_notice(&format!(
                "Skipped an update from the agent that is not valid JSON ({error}), so the result may be incomplete."
            ));
        }
    }

    /// Applies the event marker that matches `notification`, if any, and returns its kind.
    pub fn handle_event_marker(&mut self, notification: &Value) -> Result<Option<MarkerKind>, AgentFault> {
        let Some((marker_kind, name)) = match_event_marker(notification) else { return Ok(None) };

        let exchange = self.active_prompt.as_mut().map(|prompt| &mut prompt.exchange);
        match (marker_kind, exchange) {
            (MarkerKind::Mode, _) => self.handle_mode_report(Some(name))?,
            (MarkerKind::Model, Some(exchange)) => exchange.model = Some(sanitize_model_name(name)),
            (MarkerKind::Retry, Some(exchange)) => exchange.is_message_retried = true,
            (MarkerKind::Failure, Some(exchange)) => {
                exchange.failure_offset.get_or_insert(exchange.text.len());
            }
            (_, None) => {}
        }
        Ok(Some(marker_kind))
    }

    /// Records the agent's current `mode`, and fails if it differs from the pinned mode.
    pub fn handle_mode_report(&mut self, mode: Option<&str>) -> Result<(), AgentFault> {
        let Some(mode) = mode else { return Ok(()) };
        let mode = text::to_single_line(mode, MAX_MODE_CHARS);

        if let Some(pinned_mode) = &self.pinned_mode
            && *pinned_mode != mode
        {
            return Err(AgentFault::ModeChanged { pinned_mode: pinned_mode.clone(), actual_mode: mode });
        }
        self.reported_mode = Some(mode);
        Ok(())
    }

    fn handle_tool_update(&mut self, update: &Value) -> Result<(), AgentFault> {
        let Some(ActivePrompt { exchange, job_context }) = &mut self.active_prompt else { return Ok(()) };
        let PermissionHandler { project, policy, .. } = &self.permission_handler;

        let call_id = update["toolCallId"].as_str().unwrap_or_default();
        exchange.ends_with_tool_call |=
            update["sessionUpdate"] == "tool_call" || !exchange.tool_calls.contains_key(call_id);
        let call = exchange.tool_calls.entry(call_id.to_owned()).or_default();
        let previous_bytes = call.size_bytes();
        call.merge_update(update);
        job_context.record_tool_call(call.to_timeline_update(call_id, update, project));
        job_context.report_operation(call.to_operation(project));

        match update["status"].as_str() {
            Some("completed") => {
                // Some agents read through a shell, and label only the commands that they recognise as reads.
                self.activity.has_successful_read |= call.is_read_or_search() || call.kind() == "execute";
                if call.kind() == "read" {
                    self.activity.files_read.extend(call.display_paths(project));
                }
            }
            Some("failed") if !call.is_refused => {
                self.activity.has_failed_read |= call.is_read_or_search() || call.is_read_command();
                let is_forbidden_edit = call.is_edit() && matches!(policy, PermissionPolicy::ReadOnly);
                if is_forbidden_edit || is_refusal_update(update) {
                    call.is_refused = true;
                    self.activity.record_denial(call.describe_denial("blocked", project), job_context);
                }
            }
            _ => {}
        }

        let id_bytes = if previous_bytes == 0 { call_id.len() } else { 0 };
        let added_bytes = call.size_bytes().saturating_sub(previous_bytes) + id_bytes;
        self.count_output_bytes(MESSAGE_OVERHEAD_BYTES + added_bytes)
    }

    /// Answers `session/request_permission`. Options are selected by kind. `allow_always` and `reject_always` are never
    /// selected, since the agent may save them in the user's settings.
    pub fn handle_permission_request(&mut self, request: &Value) -> RequestPermissionOutcome {
        // The reader counted `request` while it was queued. It may hold two versions of a file, and is now released.
        self.output_bytes = self.output_bytes.saturating_sub(request.to_string().len()) + MESSAGE_OVERHEAD_BYTES;

        let active_prompt = self.active_prompt.as_mut().filter(|_| !self.is_cancelling);
        let Some(ActivePrompt { exchange, job_context }) = active_prompt else {
            return RequestPermissionOutcome::Cancelled;
        };
        exchange.ends_with_tool_call = true;

        let update = &request["toolCall"];
        let call_id = update["toolCallId"].as_str();
        let call = match call_id {
            Some(call_id) => exchange.tool_calls.entry(call_id.to_owned()).or_default(),
            None => &mut ToolCall::default(),
        };
        let previous_bytes = call.size_bytes();
        call.merge_update(update);
        self.output_bytes += call.size_bytes().saturating_sub(previous_bytes);

        let project = &self.permission_handler.project;
        let authorization = self.permission_handler.authorize_tool_call(call);
        let grant =
            authorization.and_then(|()| select_option(request, "allow_once").ok_or("it cannot be granted just once"));
        let outcome = match grant {
            Ok(outcome) => outcome,
            Err(reason) => {
                let denial = call.describe_denial(reason, project);
                call.is_refused = true;
                self.activity.has_failed_read |= call.is_read_or_search();
                self.activity.record_denial(denial.clone(), job_context);
                exchange.unexplained_denials.push(denial);
                select_option(request, "reject_once").unwrap_or(RequestPermissionOutcome::Cancelled)
            }
        };

        job_context.record_tool_call(call.to_timeline_update(call_id.unwrap_or_default(), update, project));
        outcome
    }
}

/// Selects the first option of a permission `request` whose kind is `option_kind`.
fn select_option(request: &Value, option_kind: &str) -> Option<RequestPermissionOutcome> {
    let option = request["options"].as_array()?.iter().find(|option| option["kind"] == option_kind)?;
    let option_id = option["optionId"].as_str()?.to_owned();
    Some(RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option_id)))
}
