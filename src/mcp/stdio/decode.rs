//! Parses a frame as a JSON-RPC message, and decides how to respond to one that is invalid.

use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, RequestId};
use serde::de::IgnoredAny;
use serde_json::json;

use super::framing::{Envelope, Frame, MAX_MESSAGE_BYTES};
use crate::base::json::replace_unpaired_surrogates;
use crate::base::text::truncate_middle;
use crate::mcp::json_limits::MAX_JSON_VALUES;

/// An error of `serde_json` can quote a value of any length.
const MAX_ERROR_CHARS: usize = 500;

#[derive(Debug, thiserror::Error)]
enum MessageError {
    #[error("The message has {byte_count} bytes, but the limit is {MAX_MESSAGE_BYTES}. Send less text, or name files.")]
    TooManyBytes { byte_count: usize },
    #[error(
        "The message has {value_count} JSON values, but the limit is {MAX_JSON_VALUES}. Shorten its lists, for example \
         by naming directories or globs."
    )]
    TooManyValues { value_count: usize },
    /// Includes valid JSON that is nested over 128 levels deep, or has a number that does not fit in an `f64`.
    #[error("Failed to parse the message as JSON: {0}.")]
    InvalidJson(serde_json::Error),
    #[error("The message is not a valid JSON-RPC 2.0 message: {0}.")]
    InvalidMessage(serde_json::Error),
    #[error("The `id` of the message is invalid. Use a Unicode string or a signed 64-bit integer.")]
    InvalidId,
    #[error("A request needs `jsonrpc` \"2.0\", a string as `method`, and an object as `params` if it has any.")]
    InvalidRequest,
}

impl From<MessageError> for ErrorData {
    fn from(error: MessageError) -> Self {
        let code = match error {
            MessageError::InvalidJson(_) => ErrorCode::PARSE_ERROR,
            _ => ErrorCode::INVALID_REQUEST,
        };
        Self::new(code, truncate_middle(&error.to_string(), MAX_ERROR_CHARS).into_owned(), None)
    }
}

#[expect(clippy::large_enum_variant, reason = "the value is matched immediately, and never stored")]
pub enum DecodedFrame {
    Message(ClientJsonRpcMessage),
    /// The JSON of an error response for the host.
    ErrorResponse(Vec<u8>),
    Ignored,
}

pub fn decode_frame(frame: &Frame) -> DecodedFrame {
    let error = match parse_message(frame) {
        Ok(message) => return DecodedFrame::Message(message),
        Err(error) => error,
    };

    let envelope = &frame.envelope;
    let is_response = envelope.has_result_or_error && !envelope.has_method;
    match &envelope.id {
        // The server's request fails with the error, instead of waiting for another response.
        Some(id) if is_response => match serde_json::from_slice(id) {
            Ok(id) => DecodedFrame::Message(ClientJsonRpcMessage::error(error.into(), Some(id))),
            Err(_) => DecodedFrame::Ignored,
        },
        Some(id) => DecodedFrame::ErrorResponse(format_error_response(error, get_valid_json(id))),
        // JSON-RPC forbids responding to a notification or a response. Responding to text that is not JSON could start
        // a loop with a host that echoes its input.
        None if envelope.has_method || is_response || matches!(error, MessageError::InvalidJson(_)) => {
            tracing::debug!(%error, "ignored an invalid message");
            DecodedFrame::Ignored
        }
        None => DecodedFrame::ErrorResponse(format_error_response(error, None)),
    }
}

/// Invalid UTF-8 and unpaired surrogates are read as U+FFFD, except in `id`, which the response must repeat exactly.
fn parse_message(frame: &Frame) -> Result<ClientJsonRpcMessage, MessageError> {
    let Frame { json, byte_count, value_count, envelope: Envelope { id, has_method, .. } } = frame;
    if *value_count > MAX_JSON_VALUES {
        return Err(MessageError::TooManyValues { value_count: *value_count });
    }
    if *byte_count > MAX_MESSAGE_BYTES {
        return Err(MessageError::TooManyBytes { byte_count: *byte_count });
    }
    if id.as_ref().is_some_and(|id| serde_json::from_slice::<RequestId>(id).is_err()) {
        return Err(MessageError::InvalidId);
    }

    let text = String::from_utf8_lossy(json);
    let is_request = id.is_some() && *has_method;
    match serde_json::from_str(&replace_unpaired_surrogates(&text)) {
        Ok(message) if !is_request || matches!(message, ClientJsonRpcMessage::Request(_)) => Ok(message),
        Ok(_) => Err(MessageError::InvalidRequest),
        Err(error) if !error.is_data() => Err(MessageError::InvalidJson(error)),
        Err(_) if is_request => Err(MessageError::InvalidRequest),
        Err(error) => Err(MessageError::InvalidMessage(error)),
    }
}

/// Returns `bytes` as text if they have the syntax of one JSON value.
fn get_valid_json(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes).ok()?.trim_ascii();
    serde_json::from_str::<IgnoredAny>(text).is_ok().then_some(text)
}

/// `id_json` is copied as text, because rmcp's `RequestId` cannot represent an ID such as `1.5` or `null`.
fn format_error_response(error: MessageError, id_json: Option<&str>) -> Vec<u8> {
    let error_json = json!(ErrorData::from(error));
    let id_member = id_json.map_or_default(|id_json| format!(r#""id":{id_json},"#));
    format!(r#"{{"jsonrpc":"2.0",{id_member}"error":{error_json}}}"#).into_bytes()
}
