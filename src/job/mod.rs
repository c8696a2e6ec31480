//! The context that running code has of its job: the job's id, its cancellation token and its event log.

mod cancellation;
pub mod clock;
pub mod event_log;
#[cfg(test)]
mod format_tests;
pub mod timeline;
pub mod usage;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio_util::sync::CancellationToken;

pub use self::cancellation::{CancelReason, CancelToken};
use self::event_log::{AgentAnswer, CommandOutcome, CurrentOperation, EventLog, JobEvent, ToolCallKey};
use self::timeline::{ToolCallState, ToolCallTimeline, ToolCallUpdate};
use self::usage::TokenUsage;
use crate::base::failure::Result;
use crate::base::message::Message;
use crate::base::state::{self, StateDirectory};
use crate::base::timestamp;

#[derive(Clone, Debug)]
pub struct JobContext {
    pub job_id: String,
    pub cancellation: CancelToken,
    pub event_log: Arc<EventLog>,
    pub state_directory: StateDirectory,
    /// A one-shot signal: [`Self::mark_admitted`] cancels it.
    admission_token: CancellationToken,
    /// The panel member or reviewer that events are logged under. Empty for the job itself.
    member: String,
    /// Distinguishes the tool calls of concurrent turns of one member.
    turn_id: String,
    timeline: Arc<Mutex<ToolCallTimeline>>,
    /// The warnings for the job's result from code that has no report to add them to.
    warnings: Arc<Mutex<Vec<Message>>>,
}

impl JobContext {
    pub fn new(cancellation: CancelToken, state_directory: StateDirectory) -> Self {
        Self {
            job_id: state::generate_id(),
            cancellation,
            event_log: Arc::default(),
            state_directory,
            admission_token: CancellationToken::new(),
            member: String::new(),
            turn_id: String::new(),
            timeline: Arc::default(),
            warnings: Arc::default(),
        }
    }

    /// Returns a context that logs events under `member` and can be cancelled without cancelling the job.
    #[must_use]
    pub fn for_member(&self, member: &str) -> Self {
        Self { cancellation: self.cancellation.child_token(), member: member.to_owned(), ..self.clone() }
    }

    #[must_use]
    pub fn for_new_turn(&self) -> Self {
        Self { turn_id: state::generate_id(), ..self.clone() }
    }

    pub fn report_operation(&self, operation: CurrentOperation) {
        self.event_log.report_operation(&self.member, operation);
    }

    pub fn log_event(&self, event: JobEvent) {
        self.event_log.append_event(&self.member, event);
    }

    /// Adds `update` to the event log and the timeline. Call it on receipt, since the timeline uses the current time.
    pub fn record_tool_call(&self, mut update: ToolCallUpdate) {
        let outcome = match update.state {
            ToolCallState::Running => None,
            ToolCallState::Done => Some(CommandOutcome::Ok),
            ToolCallState::Failed => Some(CommandOutcome::Failed),
        };
        let key = ToolCallKey { turn_id: self.turn_id.clone(), call_id: update.id.clone() };
        self.event_log.record_tool_call(&self.member, key, std::mem::take(&mut update.details), outcome);

        self.lock_timeline().record_update(update, timestamp::get_current_timestamp());
    }

    /// Records the token `usage` of a turn, and logs its `answer` if it has one.
    pub fn end_turn(&self, agent_id: &str, model: Option<&str>, usage: Option<TokenUsage>, answer: Option<&str>) {
        self.event_log.end_turn(&self.member, &self.turn_id);

        if let Some(answer) = answer.map(str::trim).filter(|answer| !answer.is_empty()) {
            self.log_event(JobEvent::Answer(AgentAnswer { agent_id: agent_id.into(), answer: answer.into() }));
        }

        if let Err(error) = usage::record_usage(agent_id, model, usage, &self.state_directory) {
            self.add_warning(error.to_string());
        }
    }

    /// Adds `warning` to the job's result, whether the job succeeds or fails. A repeated warning is added once.
    pub fn add_warning(&self, warning: impl Into<Message>) {
        let warning = warning.into();
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Removes and returns the warnings of [`Self::add_warning`], and the event log's write error if there was one.
    pub fn take_warnings(&self) -> Vec<Message> {
        let mut warnings = std::mem::take(&mut *self.warnings.lock().unwrap_or_else(PoisonError::into_inner));
        warnings.extend(self.event_log.take_write_error().map(|error| error.to_string().into()));
        warnings
    }

    /// Sets whether this member is blind, which means that it has not yet been sent the caller's position.
    pub fn set_blind(&self, is_blind: bool) {
        self.event_log.set_blind(&self.member, is_blind);
    }

    pub fn lock_timeline(&self) -> MutexGuard<'_, ToolCallTimeline> {
        self.timeline.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Signals that the job has passed its precondition checks. Even a caller that does not wait for the result waits
    /// for this signal, so that it gets a rejection immediately and the job's paths are reserved before it continues.
    pub fn mark_admitted(&self) {
        self.admission_token.cancel();
    }

    pub async fn wait_until_admitted(&self) {
        self.admission_token.cancelled().await;
    }

    /// Drops `future` and returns the cancellation as a failure if the job is cancelled first.
    pub async fn run_until_cancelled<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        self.cancellation.run_until_cancelled(future).await?
    }
}
