//! Parses the output of headless agy, and detects the failures that agy reports with a success status.

use serde_json::{Value, json};

use super::error::AgyError;
use super::{AGENT_LABEL, SIGN_IN_HINT};
use crate::agents::provider::headless::{HeadlessExit, LineOutcome};
use crate::agents::provider::{RunError, WorkerOutcome};
use crate::base::agent_error::AgentError;
use crate::base::failure::{Failure, FailureKind};
use crate::base::json::replace_unpaired_surrogates;
use crate::job::JobContext;
use crate::job::event_log::{CurrentOperation, ToolCallDetails};
use crate::job::timeline::{FileEffect, ToolCallState, ToolCallUpdate};
use crate::job::usage::TokenUsage;
use crate::process::MAX_OUTPUT_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OutputFormat {
    #[default]
    StreamJson,
    /// For a version without `--output-format`. All of stdout is the answer.
    PlainText,
}

#[derive(Debug, Default)]
pub struct AgyEventParser {
    output_format: OutputFormat,
    /// The text of the current response step, which is the answer if no result follows.
    partial_message: String,
    /// The index of the step that `partial_message` belongs to.
    step_index: Value,
    result: Option<Value>,
    /// The model from the `init` event.
    pub model: Option<String>,
}

impl AgyEventParser {
    pub fn new(output_format: OutputFormat) -> Self {
        Self { output_format, ..Self::default() }
    }

    pub fn handle_line(&mut self, line: &str, job_context: &JobContext) -> LineOutcome {
        if self.output_format == OutputFormat::PlainText {
            return self.append_text(line);
        }

        let Ok(event) = serde_json::from_str::<Value>(&replace_unpaired_surrogates(line)) else {
            return LineOutcome::Continue;
        };
        match event["event"].as_str() {
            Some("init") => {
                self.model = event["init"]["model"].as_str().map(Into::into);
                get_conversation_id(&event).map_or(LineOutcome::Continue, |id| LineOutcome::SessionStarted(id.into()))
            }
            Some("step_update") => self.handle_step_update(&event["step_update"], job_context),
            Some("result") => self.handle_result(&event["result"]),
            Some(_) => LineOutcome::Continue,
            None => self.handle_result(&event),
        }
    }

    /// The conversation id in the result.
    pub fn conversation_id(&self) -> Option<&str> {
        get_conversation_id(self.result.as_ref()?)
    }

    fn handle_result(&mut self, result: &Value) -> LineOutcome {
        if !result["status"].is_string() {
            return LineOutcome::Continue;
        }

        self.result = Some(result.clone());
        LineOutcome::Done
    }

    fn handle_step_update(&mut self, step: &Value, job_context: &JobContext) -> LineOutcome {
        if step["step_type"] == "tool" {
            job_context.record_tool_call(parse_tool_call_update(step));
        }

        if step["step_type"] != "agent_response" {
            return match step["tool_name"].as_str() {
                Some(tool_name) => LineOutcome::OperationChanged(CurrentOperation::UsingTool(tool_name.into())),
                None => LineOutcome::Continue,
            };
        }

        if self.step_index != step["step_index"] {
            self.step_index = step["step_index"].clone();
            self.partial_message.clear();
        }
        self.append_text(step["text_delta"].as_str().unwrap_or_default())
    }

    fn append_text(&mut self, text: &str) -> LineOutcome {
        self.partial_message.push_str(text);
        if self.partial_message.len() > MAX_OUTPUT_BYTES {
            LineOutcome::Abort(RunError::OutputTooLarge.into())
        } else {
            LineOutcome::Continue
        }
    }

    /// The exit code is used only if there is no result: agy can crash after a success, and exit with 0 after a failure.
    pub fn into_outcome(mut self, exit: &HeadlessExit, timeout_failure: Failure) -> WorkerOutcome {
        if self.output_format == OutputFormat::PlainText && exit.exit.is_success() {
            self.result = Some(json!({"status": "SUCCESS", "response": self.partial_message}));
        }
        let Some(result) = self.result else {
            let failure = if mentions_timeout(&exit.stderr_tail) {
                timeout_failure
            } else {
                exit.missing_result_failure(AGENT_LABEL, None, SIGN_IN_HINT)
            };
            return WorkerOutcome { answer: self.partial_message, failure: Some(failure), ..WorkerOutcome::default() };
        };

        let denied = list_denied_actions(&result, &exit.stderr_tail);
        let incomplete_reason =
            (!denied.is_empty()).then(|| Failure::from(AgyError::PermissionDenied { actions: denied.clone() }));

        let response = result["response"].as_str().unwrap_or_default();
        let is_response_blank = response.trim().is_empty();
        let mut failure = find_reported_failure(&result, &exit.stderr_tail, timeout_failure);
        if failure.is_none() && is_response_blank {
            failure = Some(incomplete_reason.clone().unwrap_or_else(|| make_empty_response_failure(&exit.stderr_tail)));
        }

        let answer = if is_response_blank { self.partial_message } else { response.into() };
        let usage = TokenUsage::from_json(&result["usage"]);
        WorkerOutcome { answer, failure, incomplete_reason, usage, denied, ..WorkerOutcome::default() }
    }
}

/// agy does not document which tools write files or which parameter holds the path, so every tool counts as a command.
fn parse_tool_call_update(step: &Value) -> ToolCallUpdate {
    let command = step["tool_info"]["parameters"]["CommandLine"].as_str();
    let effect = FileEffect::from_command_line(command.unwrap_or_default());
    let state = if step["state"] == "ACTIVE" { ToolCallState::Running } else { ToolCallState::Done };

    let details =
        ToolCallDetails { command: command.map(Into::into), is_outcome_unreported: true, ..ToolCallDetails::default() };
    ToolCallUpdate::new(&step["step_index"], effect, state).with_details(details)
}

fn get_conversation_id(event: &Value) -> Option<&str> {
    event["conversation_id"].as_str().filter(|id| !id.is_empty())
}

fn mentions_timeout(text: &str) -> bool {
    ["print timeout after", "timeout waiting for response"].iter().any(|marker| text.contains(marker))
}

fn list_denied_actions(result: &Value, stderr: &str) -> Vec<String> {
    let mut names = Vec::new();
    for action in result["denied_actions"].as_array().into_iter().flatten() {
        let name = action["display_name"].as_str().or(action["action"].as_str());
        names.push(name.unwrap_or("a tool").to_owned());
    }

    if names.is_empty() && stderr.contains("auto-denied") {
        names.push("a tool".into());
    }
    names
}

/// Early versions report success after a server error, and write the error only to `stderr`.
fn make_empty_response_failure(stderr: &str) -> Failure {
    let error = AgentError::from_log(stderr, true);
    let message = format!("it reported success but gave no answer. {}", error.message());
    error.with_message(&message).to_failure(AGENT_LABEL, SIGN_IN_HINT)
}

/// Returns the failure that `result` or `stderr` reports, if any.
fn find_reported_failure(result: &Value, stderr: &str, timeout_failure: Failure) -> Option<Failure> {
    let result_error = result["error"].as_str().unwrap_or_default();
    let finished_reason = result["finished_reason"].as_str().filter(|reason| !reason.is_empty());
    let is_timeout =
        finished_reason == Some("print_timeout") || mentions_timeout(stderr) || mentions_timeout(result_error);
    if result["status"] == "SUCCESS" && finished_reason.is_none() && !is_timeout {
        return None;
    }

    // This is checked before the error is classified, because agy's message also matches an invalid model.
    if result_error.contains("--effort") || result_error.contains("\" effort") {
        return Some(AgyError::EffortRejected { agy_message: result_error.to_owned() }.into());
    }

    let logged_error = stderr.lines().find_map(|line| line.strip_prefix("AGY_ERROR:")).unwrap_or_default();
    let error_data: Value = serde_json::from_str(&replace_unpaired_surrogates(logged_error)).unwrap_or_default();
    let error_code = error_data["error_code"].to_string();
    let error = AgentError::from_codes(&[&error_code], &format!("{result_error} {logged_error}"), &Value::Null);
    // A more specific kind is the cause of the timeout, as when agy keeps retrying with an exhausted quota.
    if is_timeout && error.kind() == FailureKind::AgentFailed {
        return Some(timeout_failure);
    }

    let status_message = format!("it ended as {}", finished_reason.or(result["status"].as_str()).unwrap_or_default());
    let message = [result_error, logged_error].into_iter().find(|text| !text.is_empty()).unwrap_or(&status_message);
    Some(error.with_message(message).to_failure(AGENT_LABEL, SIGN_IN_HINT))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::state::StateDirectory;

    #[test]
    fn a_result_with_an_unpaired_surrogate_is_parsed() {
        let mut parser = AgyEventParser::new(OutputFormat::StreamJson);
        let job_context = JobContext::new(Default::default(), StateDirectory::unavailable());

        parser.handle_line(r#"{"status": "SUCCESS", "response": "Done \ud83d"}"#, &job_context);

        assert_eq!(parser.result.unwrap()["response"], "Done \u{fffd}");
    }
}
