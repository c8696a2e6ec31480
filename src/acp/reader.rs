//! Reads an agent's stdout before the protocol library does, since the library's queues are unbounded and it drops
//! unknown updates. Updates go directly to the observer, and the requests that the bridge cannot serve are rejected
//! here. Only well-formed permission requests and responses are forwarded.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use agent_client_protocol::Error as RpcError;
use serde_json::{Value, json};
use tokio::sync::{SetOnce, mpsc};
use tokio::time::timeout;

use super::envelope::recover_envelope;
use super::error::AgentFault;
use super::observer::SessionObserver;
use crate::base::json::replace_unpaired_surrogates;
use crate::base::redaction::redact_credentials;
use crate::base::text::take_first_chars;
use crate::process::{LineReader, LineTooLong};

/// A malformed response that is not known to be for the pending request is ignored if a valid message follows within
/// this time.
const MALFORMED_RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
/// After this time, an unterminated line is recorded as non-protocol output, since it may be an interactive prompt.
const PARTIAL_LINE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_STDOUT_HEAD_CHARS: usize = 500;

/// The state that the reader shares with the connection.
pub struct ConnectionState {
    observer: Mutex<SessionObserver>,
    /// The ID of the bridge's last request. It sends one request at a time.
    pending_request_id: Mutex<Option<Value>>,
    /// The fault that made the connection unusable.
    pub fault: SetOnce<AgentFault>,
    echo_detected: SetOnce<()>,
}

impl ConnectionState {
    pub fn new(observer: SessionObserver) -> Arc<Self> {
        Arc::new(Self {
            observer: Mutex::new(observer),
            pending_request_id: Mutex::new(None),
            fault: SetOnce::new(),
            echo_detected: SetOnce::new(),
        })
    }

    /// Whether the agent has sent a request that only a client sends.
    pub fn has_echoed(&self) -> bool {
        self.echo_detected.initialized()
    }

    pub fn lock_observer(&self) -> MutexGuard<'_, SessionObserver> {
        self.observer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn lock_pending_request_id(&self) -> MutexGuard<'_, Option<Value>> {
        self.pending_request_id.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One line of stdout.
struct IncomingLine<'a> {
    text: &'a str,
    /// The text before `json`. A banner without a trailing newline is on the same line as the next message.
    banner: &'a str,
    json: Cow<'a, str>,
    /// The parsed `json`, or only its top-level members if there is a `parse_error`.
    message: Value,
    parse_error: Option<serde_json::Error>,
}

impl<'a> IncomingLine<'a> {
    fn parse(text: &'a str) -> Self {
        let trimmed = text.trim_end();
        let (banner, json) = trimmed.split_at(trimmed.find('{').unwrap_or(trimmed.len()));

        let mut json = Cow::Borrowed(json);
        let mut result = serde_json::from_str(&json);
        if result.is_err() {
            json = replace_unpaired_surrogates(&trimmed[banner.len()..]);
            result = serde_json::from_str(&json);
        }

        match result {
            Ok(message) => Self { text, banner, json, message, parse_error: None },
            Err(error) => Self { text, banner, message: recover_envelope(&json), json, parse_error: Some(error) },
        }
    }

    fn has_member(&self, key: &str) -> bool {
        self.message.get(key).is_some()
    }

    /// Returns the messages of a JSON-RPC batch, which ACP does not allow, if the line is one.
    fn parse_batch(&self) -> Option<Vec<Value>> {
        if self.banner.trim() != "[" {
            return None;
        }
        let messages: Vec<Value> = serde_json::from_str(&replace_unpaired_surrogates(self.text)).ok()?;
        messages.iter().any(|message| message.get("jsonrpc").is_some()).then_some(messages)
    }
}

pub struct MessageReader {
    lines: LineReader,
    state: Arc<ConnectionState>,
    /// Error responses to write to the agent. They count towards the output limit, which bounds this queue.
    error_responses: mpsc::UnboundedSender<String>,
    /// The fault to report unless a valid message arrives within [`MALFORMED_RESPONSE_TIMEOUT`].
    suspected_fault: Option<AgentFault>,
    /// The length of the partial line that is already in the non-protocol output.
    recorded_partial_bytes: usize,
}

impl MessageReader {
    pub fn new(lines: LineReader, state: Arc<ConnectionState>, error_responses: mpsc::UnboundedSender<String>) -> Self {
        Self { lines, state, error_responses, suspected_fault: None, recorded_partial_bytes: 0 }
    }

    /// Returns the next message for the protocol library, or `None` at the end of the output or after a fault.
    pub async fn next_message(&mut self) -> Option<String> {
        self.read_message().await.unwrap_or_else(|fault| {
            // Only the first fault is kept.
            let _ = self.state.fault.set(fault);
            None
        })
    }

    async fn read_message(&mut self) -> Result<Option<String>, AgentFault> {
        loop {
            // Yields, so that a flood of output cannot starve the other sessions, which share this thread.
            tokio::task::consume_budget().await;
            let read_timeout = if self.suspected_fault.is_some() {
                MALFORMED_RESPONSE_TIMEOUT
            } else {
                self.lines.wait_until_readable().await;
                PARTIAL_LINE_TIMEOUT
            };

            match timeout(read_timeout, self.lines.next_line()).await {
                Ok(Ok(Some(line))) => {
                    self.recorded_partial_bytes = 0;
                    if let Some(message) = self.route_line(IncomingLine::parse(&line))? {
                        return Ok(Some(message));
                    }
                }
                Ok(Ok(None)) => return self.suspected_fault.take().map_or(Ok(None), Err),
                Ok(Err(LineTooLong)) => return Err(AgentFault::OutputTooLarge),
                Err(_elapsed) => match self.suspected_fault.take() {
                    Some(fault) => return Err(fault),
                    None => self.record_partial_line(),
                },
            }
        }
    }

    fn record_partial_line(&mut self) {
        let partial_line = self.lines.partial_line();
        if !partial_line.starts_with(b"{") {
            self.state.lock_observer().non_protocol_output.push(&partial_line[self.recorded_partial_bytes..]);
            self.recorded_partial_bytes = partial_line.len();
        }
    }

    /// Handles `line`, and returns its message if the protocol library has to receive it.
    fn route_line(&mut self, line: IncomingLine) -> Result<Option<String>, AgentFault> {
        let message = &line.message;
        if message["method"] == "session/update" && message["id"].is_null() && line.parse_error.is_none() {
            self.suspected_fault = None;
            self.state.lock_observer().handle_update(&message["params"]["update"])?;
            return Ok(None);
        }
        self.state.lock_observer().count_output_bytes(line.text.len())?;

        if let Some(messages) = line.parse_batch() {
            self.reject_batch(&messages, &line)?;
            return Ok(None);
        }

        let has_method = !message["method"].is_null();
        let is_response = !has_method
            && (line.has_member("result") || line.has_member("error") || self.is_pending_id(&message["id"]));
        let has_request_id =
            line.has_member("id") && (message["method"] != "session/update" || !message["id"].is_null());
        if is_response {
            self.route_response(line)
        } else if has_request_id && (has_method || line.has_member("jsonrpc")) {
            self.route_request(line)
        } else {
            self.handle_notification_or_noise(&line)?;
            Ok(None)
        }
    }

    fn is_pending_id(&self, id: &Value) -> bool {
        self.state.lock_pending_request_id().as_ref() == Some(id)
    }

    fn route_response(&mut self, mut line: IncomingLine) -> Result<Option<String>, AgentFault> {
        let is_pending = self.is_pending_id(&line.message["id"]);
        let Some(reason) = find_response_defect(&line) else {
            self.accept_message(&line);
            if is_pending {
                *self.state.lock_pending_request_id() = None;
            }
            // The library rejects a response with a null `error` or `method`, so only the required members are kept.
            let key = if line.message["error"].is_null() { "result" } else { "error" };
            let response = json!({"jsonrpc": "2.0", "id": line.message["id"].take(), key: line.message[key].take()});
            return Ok(Some(response.to_string()));
        };

        self.state.lock_observer().non_protocol_output.push(line.text.as_bytes());
        // A log line may also hold the pending ID, but it has a prefix or none of the members of a response.
        let has_response_member = ["jsonrpc", "result", "error"].iter().any(|key| line.has_member(key));
        if is_pending && has_response_member && line.banner.trim().is_empty() {
            return Err(make_malformed_response_fault(reason, &line));
        }
        if line.has_member("jsonrpc") {
            self.suspected_fault = Some(make_malformed_response_fault(reason, &line));
        }
        Ok(None)
    }

    fn route_request(&mut self, line: IncomingLine) -> Result<Option<String>, AgentFault> {
        let message = &line.message;
        let has_valid_params = message.get("params").is_none_or(|params| params.is_object() || params.is_array());
        let is_valid = message["jsonrpc"] == "2.0" && is_supported_id(&message["id"]) && has_valid_params;

        let error = match message["method"].as_str() {
            _ if line.parse_error.is_some() => RpcError::parse_error(),
            Some(method) if is_valid => {
                self.accept_message(&line);
                if method == "session/request_permission" {
                    return Ok(Some(line.json.into_owned()));
                }
                if matches!(method, "initialize" | "session/new" | "session/load" | "session/prompt") {
                    let _ = self.state.echo_detected.set(());
                }
                // The bridge does not offer the client's filesystem and terminal methods.
                return self
                    .send_error_response(&build_error_response(message, RpcError::method_not_found()))
                    .map(|()| None);
            }
            _ => RpcError::invalid_request(),
        };

        self.state.lock_observer().non_protocol_output.push(line.text.as_bytes());
        self.send_error_response(&build_error_response(message, error))?;
        Ok(None)
    }

    fn handle_notification_or_noise(&mut self, line: &IncomingLine) -> Result<(), AgentFault> {
        let mut observer = self.state.lock_observer();
        let method = line.message["method"].as_str();
        match (method, &line.parse_error) {
            (Some(_), None) => return observer.handle_event_marker(&line.message["params"]).map(drop),
            (Some("session/update"), Some(error)) => {
                observer.record_unparsable_update(error);
                return Ok(());
            }
            _ => observer.non_protocol_output.push(line.text.as_bytes()),
        }
        drop(observer);

        // The unparsable part may hold the ID of a request or of a response.
        match &line.parse_error {
            Some(_) if method.is_some() && line.has_member("jsonrpc") => {
                self.send_error_response(&build_error_response(&line.message, RpcError::parse_error()))?;
            }
            Some(error) if line.json.contains("\"jsonrpc\"") && !line.json.contains("\"method\"") => {
                self.suspected_fault = Some(make_malformed_response_fault(error.to_string(), line));
            }
            _ => {}
        }
        Ok(())
    }

    fn reject_batch(&self, messages: &[Value], line: &IncomingLine) -> Result<(), AgentFault> {
        let mut responses = Vec::new();
        for message in messages.iter().filter(|message| message.get("id").is_some()) {
            if message.get("method").is_some() {
                responses.push(build_error_response(message, RpcError::invalid_request()));
            } else if self.is_pending_id(&message["id"]) {
                return Err(make_malformed_response_fault("it is in a batch".to_owned(), line));
            }
        }

        if responses.is_empty() { Ok(()) } else { self.send_error_response(&responses.into()) }
    }

    /// Records that `line` holds a valid message.
    fn accept_message(&mut self, line: &IncomingLine) {
        self.suspected_fault = None;
        self.state.lock_observer().non_protocol_output.push(line.banner.as_bytes());
    }

    fn send_error_response(&self, response: &Value) -> Result<(), AgentFault> {
        let response = response.to_string();
        self.state.lock_observer().count_output_bytes(response.len())?;
        // The receiver is gone only if the connection is broken, which the pending request reports.
        let _ = self.error_responses.send(response);
        Ok(())
    }
}

/// Whether the protocol library can represent `id`.
fn is_supported_id(id: &Value) -> bool {
    id.is_string() || id.is_i64()
}

/// Returns the reason why `line` is not a valid JSON-RPC response, if it is not.
fn find_response_defect(line: &IncomingLine) -> Option<String> {
    if let Some(error) = &line.parse_error {
        return Some(error.to_string());
    }

    let error = &line.message["error"];
    let has_valid_code = error["code"].as_i64().is_some_and(|code| i32::try_from(code).is_ok());
    let is_valid_error = has_valid_code && error["message"].is_string();
    let defect = if line.message["jsonrpc"] != "2.0" {
        "`jsonrpc` is not \"2.0\""
    } else if !is_supported_id(&line.message["id"]) {
        "`id` is not a string or an integer"
    } else if error.is_null() && !line.has_member("result") {
        "it has neither `result` nor `error`"
    } else if !error.is_null() && !is_valid_error {
        "`error` lacks a 32-bit `code` or a `message`"
    } else {
        return None;
    };
    Some(defect.to_owned())
}

fn make_malformed_response_fault(reason: String, line: &IncomingLine) -> AgentFault {
    let stdout_head = take_first_chars(&redact_credentials(&line.json), MAX_STDOUT_HEAD_CHARS).to_owned();
    AgentFault::MalformedResponse { reason, stdout_head: Some(stdout_head) }
}

/// JSON-RPC requires a null ID in the response if that of `request` is not a string or a number.
fn build_error_response(request: &Value, error: RpcError) -> Value {
    let id = request.get("id").filter(|id| id.is_string() || id.is_number());
    json!({"jsonrpc": "2.0", "id": id, "error": error})
}
