//! Runs a headless worker program until it exits, and passes each line of its stdout to a parser.

use std::ffi::OsString;
use std::pin::pin;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};

use super::model_selection::ModelSelection;
use super::{RunError, WorkerJob, WorkerOutcome};
use crate::base::agent_error::AgentError;
use crate::base::failure::{Failure, Result};
use crate::base::redaction::redact_credentials;
use crate::base::text;
use crate::job::clock;
use crate::job::event_log::CurrentOperation;
use crate::job::usage::TokenUsage;
use crate::process::{ChildPipes, Command, LineReader, LineTooLong, MAX_OUTPUT_BYTES, ProcessExit, StartupStage};

/// Events are not retained, so this limit only stops a program that produces endless output.
const MAX_TOTAL_OUTPUT_BYTES: usize = 16 * MAX_OUTPUT_BYTES;

/// How long a program has to save its conversation and exit after its last event. Some versions of agy never exit.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(3);

/// How much of the start of stdout is kept for error messages.
const STDOUT_HEAD_CHARS: usize = 1_000;

/// The parser's result for one line of stdout.
pub enum LineOutcome {
    Continue,
    /// The line has the program's session id.
    SessionStarted(String),
    OperationChanged(CurrentOperation),
    /// The line is the last event of the turn.
    Done,
    Abort(Failure),
}

/// How a headless program ended.
pub struct HeadlessExit {
    pub exit: ProcessExit,
    pub stderr_tail: String,
    /// Why the bridge terminated the program before its last event.
    pub interruption: Option<Failure>,
    stdout_head: String,
}

/// Converts flags and their values to arguments, omitting each flag whose value is `None`.
pub fn flatten_options<'a>(options: impl IntoIterator<Item = (&'a str, Option<OsString>)>) -> Vec<OsString> {
    let mut args = Vec::new();
    for (flag, value) in options {
        if let Some(value) = value {
            args.extend([flag.into(), value]);
        }
    }
    args
}

/// Spawns `command` with `input` on its stdin. Returns after the process tree has been terminated.
pub async fn run_headless(
    command: &Command,
    input: String,
    job: &WorkerJob<'_>,
    selection: &ModelSelection,
    mut handle_line: impl FnMut(&str) -> LineOutcome,
) -> Result<HeadlessExit> {
    let (child, ChildPipes { mut stdin, stdout }) = command.spawn()?;
    // A separate task writes stdin, because a program may write output before it reads, or never read.
    let stdin_writer = tokio::spawn(async move { stdin.write_all(input.as_bytes()).await });

    let mut lines = LineReader::new(stdout);
    let mut stdout_head = String::new();
    let mut total_bytes = 0;
    let mut is_stdout_open = true;
    let mut is_turn_done = false;
    let mut deadline = pin!(clock::sleep_until_deadline(job.deadline));
    let mut stderr_overflow = pin!(child.wait_for_stderr_overflow());

    let interruption = loop {
        tokio::select! {
            biased;
            reason = job.job_context.cancellation.cancelled() => break (!is_turn_done).then(|| reason.into()),
            () = &mut deadline => break (!is_turn_done).then(|| job.timeout_failure()),
            () = &mut stderr_overflow => break (!is_turn_done).then(|| RunError::OutputTooLarge.into()),
            read_result = lines.next_line(), if is_stdout_open => {
                let line = match read_result {
                    Ok(Some(line)) if total_bytes < MAX_TOTAL_OUTPUT_BYTES => line,
                    Ok(Some(_)) | Err(LineTooLong) => break Some(RunError::OutputTooLarge.into()),
                    Ok(None) => {
                        is_stdout_open = false;
                        continue;
                    }
                };

                if total_bytes < STDOUT_HEAD_CHARS {
                    let remaining_chars = STDOUT_HEAD_CHARS - total_bytes;
                    stdout_head.push_str(text::take_first_chars(&redact_credentials(&line), remaining_chars));
                }
                total_bytes += line.len();
                job.job_context.event_log.record_heartbeat();

                match handle_line(&line) {
                    LineOutcome::Done if !is_turn_done => {
                        is_turn_done = true;
                        deadline.set(clock::sleep_until_deadline(Instant::now() + EXIT_GRACE_PERIOD));
                    }
                    LineOutcome::SessionStarted(session_id) => {
                        child.set_stage(StartupStage::Ready);
                        if let Err(failure) = job.conversation.record_session_start(job.worker_id, &session_id, selection) {
                            break Some(failure);
                        }
                    }
                    LineOutcome::OperationChanged(operation) => job.job_context.report_operation(operation),
                    LineOutcome::Abort(failure) => break Some(failure),
                    LineOutcome::Continue | LineOutcome::Done => {}
                }
            }
            _ = child.wait_for_exit(), if !is_stdout_open => break None,
            // Only a process that escaped the process tree can keep stdout open this long.
            () = async { child.wait_for_tree_exit().await; sleep(EXIT_GRACE_PERIOD).await } => break None,
        }
    };

    let exit = child.terminate().await;
    stdin_writer.abort();
    Ok(HeadlessExit { exit, stderr_tail: redact_credentials(&child.stderr_tail()), interruption, stdout_head })
}

impl HeadlessExit {
    /// Returns the failure of a program that exited without reporting the end of its turn. `last_error` is the
    /// message of its last error event.
    pub fn missing_result_failure(&self, label: &'static str, last_error: Option<&str>, sign_in_hint: &str) -> Failure {
        if self.exit.is_success() && last_error.is_none() {
            return RunError::MissingResult { label, stdout_head: self.stdout_head.clone() }.into();
        }

        let log = if self.stderr_tail.is_empty() { &self.stdout_head } else { &self.stderr_tail };
        let error = match last_error {
            Some(message) => AgentError::from_message(message),
            None => AgentError::from_log(log, self.stdout_head.starts_with('{')),
        };

        let message = format!("it {}. {}", self.exit, error.message());
        error.with_message(message.trim_end()).to_failure(label, sign_in_hint)
    }

    /// Records the end of the turn, and completes `outcome` with the exit status. An interruption by the bridge takes
    /// precedence over any failure that the program reported.
    pub fn finish_turn(
        self,
        mut outcome: WorkerOutcome,
        job: &WorkerJob<'_>,
        selection: &ModelSelection,
    ) -> WorkerOutcome {
        outcome.warnings.extend(job.conversation.format_save_warning().map(Into::into));

        let usage = outcome.usage.or(self.interruption.is_some().then(TokenUsage::default));
        let failure = self.interruption.or(outcome.failure);

        let answer = failure.is_none().then_some(outcome.answer.as_str());
        job.job_context.end_turn(job.worker_id, outcome.model.as_deref().or(selection.model()), usage, answer);

        WorkerOutcome { failure, usage, exit_code: self.exit.code(), stderr_tail: self.stderr_tail, ..outcome }
    }
}
