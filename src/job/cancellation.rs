//! A cancellation token that carries the reason for the cancellation.

use std::sync::{Arc, OnceLock};

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::base::failure::{Failure, FailureKind};
use crate::base::message::{Hint, message};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CancelReason {
    /// `cancel_job` was called, in any bridge.
    Caller,
    /// The host cancelled the MCP request.
    Host,
    /// The bridge is shutting down.
    Shutdown,
    /// A panel's `deadline_ms` has passed.
    Deadline,
}

impl From<CancelReason> for Failure {
    fn from(reason: CancelReason) -> Self {
        let (kind, message) = match reason {
            CancelReason::Caller => (FailureKind::Cancelled, "The job was cancelled on request.".into()),
            CancelReason::Host => (FailureKind::Cancelled, "The host cancelled the call.".into()),
            CancelReason::Shutdown => (
                FailureKind::Cancelled,
                "The call was cancelled because acp-bridge was interrupted or its host exited.".into(),
            ),
            CancelReason::Deadline => (
                FailureKind::Timeout,
                message!(
                    "The agent did not answer within ",
                    Hint::argument("deadline_ms"),
                    ". Increase it, or consult the agent separately."
                ),
            ),
        };
        Self::new(kind, message).with_detail("reason", serde_json::json!(reason))
    }
}

#[derive(Clone, Debug, Default)]
pub struct CancelToken {
    token: CancellationToken,
    reason: Arc<OnceLock<CancelReason>>,
    parent: Option<Arc<Self>>,
}

impl CancelToken {
    /// Returns a token that is cancelled with `self`, and can be cancelled without cancelling `self`.
    #[must_use]
    pub fn child_token(&self) -> Self {
        Self { token: self.token.child_token(), reason: Arc::default(), parent: Some(Arc::new(self.clone())) }
    }

    /// Cancels the token. A token that is already cancelled keeps its reason.
    pub fn cancel(&self, reason: CancelReason) {
        if !self.is_cancelled() {
            self.reason.get_or_init(|| reason);
            self.token.cancel();
        }
    }

    pub fn reason(&self) -> Option<CancelReason> {
        self.reason.get().copied().or_else(|| self.parent.as_ref()?.reason())
    }

    pub fn is_cancelled(&self) -> bool {
        self.reason().is_some()
    }

    pub async fn cancelled(&self) -> CancelReason {
        self.token.cancelled().await;
        self.reason().expect("a reason is set before its token is cancelled")
    }

    /// Drops `future` and returns the reason if the token is cancelled first.
    pub async fn run_until_cancelled<T>(&self, future: impl Future<Output = T>) -> Result<T, CancelReason> {
        match self.token.run_until_cancelled(future).await {
            Some(output) => Ok(output),
            None => Err(self.cancelled().await),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn child_token_keeps_its_first_reason() {
        let parent = CancelToken::default();
        let first_child = parent.child_token();
        let second_child = parent.child_token();

        first_child.cancel(CancelReason::Deadline);
        assert_eq!(parent.reason(), None);

        parent.cancel(CancelReason::Host);
        second_child.cancel(CancelReason::Deadline);
        assert_eq!(first_child.reason(), Some(CancelReason::Deadline));
        assert_eq!(second_child.reason(), Some(CancelReason::Host));
    }
}
