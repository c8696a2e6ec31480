//! Asks the user for consent, once for each bridge process, before a consultation first spends quota.

use std::io::Write;
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, ElicitRequest, ElicitRequestParams, ElicitationAction, ElicitationSchema, InputRequest,
    InputRequiredResult,
};
use rmcp::service::RequestContext;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::host;
use super::request_state::{RequestState, find_input_response};
use crate::base::failure::{Failure, FailureKind};
use crate::base::log::NonBlockingStderr;
use crate::base::{state, text};

/// The key of the elicitation in `inputRequests` and `inputResponses`.
const CONSENT_REQUEST_KEY: &str = "consent";

/// A stateless host may never repeat the call that was asked, so other calls wait only this long for its answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);

/// No user reads an elicitation and declines it within this time.
const AUTO_DECLINE_THRESHOLD: Duration = Duration::from_millis(250);

const MAX_LOGGED_AGENT_CHARS: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error(
    "The user did not consent to consulting other agents. Do not retry unless the user asks for it; a retry requests \
     consent again. If the host never showed the request, `consent = false` in the user's settings disables it."
)]
pub struct ConsentRefusedError;

impl From<ConsentRefusedError> for Failure {
    fn from(error: ConsentRefusedError) -> Self {
        Self::new(FailureKind::ConsentRequired, error.to_string())
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum ConsentState {
    #[default]
    NotGiven,
    Pending {
        asked_at: Instant,
        /// Set for a stateless host, which need not answer.
        expires_at: Option<Instant>,
    },
    /// The host declined without asking the user. Its policy may change, so the next call asks again.
    AutoDeclined,
    Given,
}

pub struct ConsentTracker {
    state: watch::Sender<ConsentState>,
    /// Sent as [`RequestState::consent_token`], so that an answer is accepted only if this process asked for it.
    request_token: String,
}

impl Default for ConsentTracker {
    fn default() -> Self {
        Self { state: watch::Sender::default(), request_token: state::generate_id() }
    }
}

impl ConsentTracker {
    /// Returns `None` if the call, which arrived at `arrived_at`, may proceed. `Some` is the response for a stateless
    /// host, which then repeats the call with the answer.
    pub async fn request_consent(
        &self,
        agent_ids: &[&str],
        arrived_at: Instant,
        request: &CallToolRequestParams,
        request_state: &RequestState,
        context: &RequestContext<RoleServer>,
    ) -> Result<Option<InputRequiredResult>, ConsentRefusedError> {
        if !host::can_ask_user(context) {
            log_unconfirmed_consultation(&request.name, agent_ids);
            return Ok(None);
        }

        let outcome = if request_state.consent_token.as_ref() == Some(&self.request_token) {
            self.record_answer(parse_answer(request), arrived_at, context)
        } else if let Some(shared_outcome) = self.wait_for_shared_outcome().await {
            shared_outcome
        } else if host::is_stateless(context) {
            return Ok(Some(self.start_stateless_elicitation(agent_ids, request_state)));
        } else {
            self.elicit_consent(agent_ids, context).await
        };

        match outcome {
            ConsentState::Given => Ok(None),
            ConsentState::AutoDeclined => {
                log_unconfirmed_consultation(&request.name, agent_ids);
                Ok(None)
            }
            ConsentState::NotGiven | ConsentState::Pending { .. } => Err(ConsentRefusedError),
        }
    }

    /// Returns `Given` if consent was given earlier, or the outcome of the pending elicitation, which concurrent calls
    /// share. Returns `None` if the caller must send an elicitation.
    async fn wait_for_shared_outcome(&self) -> Option<ConsentState> {
        let mut receiver = self.state.subscribe();
        let mut previous_state = *receiver.borrow_and_update();

        while let ConsentState::Pending { expires_at, .. } = previous_state {
            let has_changed = match expires_at {
                Some(deadline) => timeout_at(deadline, receiver.changed()).await.is_ok(),
                None => receiver.changed().await.is_ok(),
            };

            let current_state = *receiver.borrow_and_update();
            match current_state {
                ConsentState::Pending { .. } if !has_changed && current_state == previous_state => return None,
                // Another call has sent a new elicitation.
                ConsentState::Pending { .. } => previous_state = current_state,
                outcome => return Some(outcome),
            }
        }

        (previous_state == ConsentState::Given).then_some(ConsentState::Given)
    }

    fn start_stateless_elicitation(&self, agent_ids: &[&str], request_state: &RequestState) -> InputRequiredResult {
        let asked_at = Instant::now();
        self.state.send_replace(ConsentState::Pending { asked_at, expires_at: Some(asked_at + ANSWER_TIMEOUT) });

        let elicitation = InputRequest::Elicitation(ElicitRequest::new(build_consent_request(agent_ids)));
        let next_state = RequestState { consent_token: Some(self.request_token.clone()), ..request_state.clone() };
        next_state.request_input(CONSENT_REQUEST_KEY, elicitation)
    }

    /// Sends an `elicitation/create` request and waits for the answer. An error or a cancelled call gives `NotGiven`.
    async fn elicit_consent(&self, agent_ids: &[&str], context: &RequestContext<RoleServer>) -> ConsentState {
        self.state.send_replace(ConsentState::Pending { asked_at: Instant::now(), expires_at: None });

        let elicitation = context.peer.create_elicitation(build_consent_request(agent_ids));
        let answer = context.ct.run_until_cancelled(elicitation).await.and_then(Result::ok);
        self.record_answer(answer.map(|answer| answer.action), Instant::now(), context)
    }

    /// Returns the outcome of this one answer. Consent that an earlier answer gave stays in effect for other calls.
    fn record_answer(
        &self,
        action: Option<ElicitationAction>,
        answered_at: Instant,
        context: &RequestContext<RoleServer>,
    ) -> ConsentState {
        let previous_state = *self.state.borrow();
        let is_immediate = matches!(
            previous_state,
            ConsentState::Pending { asked_at, .. } if answered_at < asked_at + AUTO_DECLINE_THRESHOLD
        );

        let outcome = match action {
            Some(ElicitationAction::Accept) => ConsentState::Given,
            Some(ElicitationAction::Decline) if is_immediate && host::may_auto_decline(context) => {
                ConsentState::AutoDeclined
            }
            _ => ConsentState::NotGiven,
        };

        self.state.send_replace(if previous_state == ConsentState::Given { previous_state } else { outcome });
        outcome
    }
}

/// Returns the answer with which a stateless host has repeated the call.
fn parse_answer(request: &CallToolRequestParams) -> Option<ElicitationAction> {
    let answer = find_input_response(request, CONSENT_REQUEST_KEY)?;
    ElicitationAction::deserialize(&answer["action"]).ok()
}

fn build_consent_request(agent_ids: &[&str]) -> ElicitRequestParams {
    let message = format!(
        "Let acp-bridge consult other coding agents, starting with {}? They read this project, cannot change it, and \
         use your own sign-ins and quota. You are asked once for this session.",
        agent_ids.join(", ")
    );
    ElicitRequestParams::FormElicitationParams {
        meta: None,
        message,
        requested_schema: ElicitationSchema::new(Default::default()),
    }
}

/// Records on stderr a consultation for which the user could not be asked.
fn log_unconfirmed_consultation(tool_name: &str, agent_ids: &[&str]) {
    let agent_list = text::to_single_line(&agent_ids.join(","), MAX_LOGGED_AGENT_CHARS);
    let line = format!("[acp-bridge] pair-consult invoked: tool={tool_name} agents={agent_list}\n");
    // `NonBlockingStderr` never fails.
    let _ = NonBlockingStderr.write(line.as_bytes());
}
