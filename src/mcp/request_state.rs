//! The `requestState` of a call from a stateless host.
//!
//! The server cannot send a request to such a host. It returns `input_required`, and the host repeats the call with the
//! responses to that one round and with this state. A call may take two rounds, for roots and then for consent.

use rmcp::model::{CallToolRequestParams, InputRequest, InputRequiredResult};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::json_limits::has_too_many_values;

/// A host can forge this, which gains it nothing: it chooses its roots anyway, and `consent_token` is random.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RequestState {
    pub roots: RootsState,
    /// Set if this process has requested consent for the call.
    pub consent_token: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum RootsState {
    #[default]
    NotRequested,
    /// No valid response has arrived.
    Requested,
    Listed {
        uris: Vec<String>,
    },
}

impl RequestState {
    /// A `requestState` that is not the bridge's gives the default, so the call starts again from its first round.
    pub fn from_request(request: &CallToolRequestParams) -> Self {
        let json = request.request_state.as_deref().filter(|json| !has_too_many_values(json));
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// Returns the result that makes the host repeat the call with this state, and with its response to
    /// `input_request` under `key`.
    pub fn request_input(&self, key: &str, input_request: InputRequest) -> InputRequiredResult {
        let input_requests = [(key.to_owned(), input_request)];
        InputRequiredResult::new(Some(input_requests.into()), Some(json!(self).to_string()))
    }
}

pub fn find_input_response<'a>(request: &'a CallToolRequestParams, key: &str) -> Option<&'a Value> {
    request.input_responses.as_ref()?.get(key)
}
