//! A handle to a running process tree. One task monitors each tree from its spawn until all its processes have exited.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::error::ProcessError;
use super::tree::ProcessTree;
use super::{Command, MAX_OUTPUT_BYTES, recursion};
use crate::base::failure::Result;
use crate::base::text::TailBuffer;
use crate::job::CancelReason;

static MONITOR_TASKS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);
static TERMINATE_ALL: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);
pub(super) static SHUTDOWN_STARTED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

/// How long a pipe is read after the tree has exited. Only a process that escaped the tree can still hold it open. On
/// Windows none can escape, but each read runs on another thread, which is slow on a loaded machine.
pub(super) const PIPE_DRAIN_TIMEOUT: Duration = Duration::from_millis(if cfg!(windows) { 10_000 } else { 250 });

/// How long a program may keep running after its stderr has exceeded [`MAX_OUTPUT_BYTES`].
const STDERR_OVERFLOW_GRACE_PERIOD: Duration = Duration::from_secs(5);

/// Starts the five-second shutdown deadline, which limits the wait for an agent that is refreshing its token.
pub fn begin_shutdown() {
    SHUTDOWN_STARTED.cancel();
}

/// Terminates every process tree that this process spawned, and waits until they have exited.
pub async fn terminate_all_children() {
    TERMINATE_ALL.cancel();
    MONITOR_TASKS.close();
    MONITOR_TASKS.wait().await;
}

/// The exit status of a spawned program.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ProcessExit {
    Code(i32),
    Signal(i32),
    /// `exec` failed with this error message.
    NotStarted(String),
    Unknown,
}

impl ProcessExit {
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Code(code) => Some(*code),
            _ => None,
        }
    }

    pub fn is_success(&self) -> bool {
        *self == Self::Code(0)
    }
}

impl fmt::Display for ProcessExit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(formatter, "exited with code {code}"),
            Self::Signal(signal) => write!(formatter, "was killed by signal {signal}"),
            Self::NotStarted(reason) => write!(formatter, "could not be started ({reason})"),
            Self::Unknown => formatter.write_str("was killed"),
        }
    }
}

pub struct ChildPipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
}

/// An agent's startup progress, according to its responses. An agent refreshes its token during startup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartupStage {
    Starting,
    Ready,
    SignedOut,
}

/// The channels through which a [`Child`] controls its process tree.
pub(super) struct TreeControls {
    pub stop_token: CancellationToken,
    pub stage: watch::Receiver<StartupStage>,
}

/// A running program and its descendants. Dropping it terminates them all.
#[derive(Debug)]
pub struct Child {
    stop_token: CancellationToken,
    stage: watch::Sender<StartupStage>,
    lifecycle: watch::Receiver<LifecycleState>,
    stderr: watch::Receiver<TailBuffer>,
    _stop_on_drop: DropGuard,
}

#[derive(Debug)]
enum LifecycleState {
    Running,
    /// The program has exited, and its remaining descendants are being terminated.
    TerminatingDescendants(ProcessExit),
    Terminated(ProcessExit),
}

impl Command {
    pub fn spawn(&self) -> Result<(Child, ChildPipes)> {
        if self.is_agent {
            recursion::ensure_not_nested()?;
        }
        if TERMINATE_ALL.is_cancelled() {
            return Err(CancelReason::Shutdown.into());
        }

        let stop_token = TERMINATE_ALL.child_token();
        let stage = watch::Sender::new(StartupStage::Starting);
        let controls = TreeControls { stop_token: stop_token.clone(), stage: stage.subscribe() };
        let (tree, pipes, stderr_pipe) = ProcessTree::spawn(self, controls).map_err(|source| ProcessError::Spawn {
            program: self.program.path.clone(),
            cwd: self.cwd.clone(),
            source,
        })?;

        let (lifecycle_sender, lifecycle) = watch::channel(LifecycleState::Running);
        let (stderr_sender, stderr) = watch::channel(TailBuffer::default());
        let stderr_task = tokio::spawn(capture_stderr_tail(stderr_pipe, stderr_sender));
        MONITOR_TASKS.spawn(monitor_tree(tree, lifecycle_sender, stderr_task));

        let child = Child { _stop_on_drop: stop_token.clone().drop_guard(), stop_token, stage, lifecycle, stderr };
        Ok((child, pipes))
    }
}

async fn monitor_tree(
    mut tree: ProcessTree,
    lifecycle: watch::Sender<LifecycleState>,
    mut stderr_task: JoinHandle<()>,
) {
    let exit = tree.wait_for_exit().await;
    lifecycle.send_replace(LifecycleState::TerminatingDescendants(exit.clone()));

    tree.wait_for_tree_exit().await;
    if tokio::time::timeout(PIPE_DRAIN_TIMEOUT, &mut stderr_task).await.is_err() {
        stderr_task.abort();
    }
    lifecycle.send_replace(LifecycleState::Terminated(exit));
}

async fn capture_stderr_tail(mut pipe: ChildStderr, tail_sender: watch::Sender<TailBuffer>) {
    let mut chunk = Vec::with_capacity(64 * 1024);
    while pipe.read_buf(&mut chunk).await.is_ok_and(|byte_count| byte_count > 0) {
        tail_sender.send_modify(|tail| tail.push(&chunk));
        chunk.clear();
    }
}

impl Child {
    pub fn is_running(&self) -> bool {
        matches!(*self.lifecycle.borrow(), LifecycleState::Running) && !self.stop_token.is_cancelled()
    }

    /// Waits until the program has exited. Its descendants may run for a few more seconds.
    pub async fn wait_for_exit(&self) -> ProcessExit {
        self.wait_for_state(|state| !matches!(state, LifecycleState::Running)).await
    }

    /// Waits until the program and its descendants have exited, and stderr has been read to its end.
    pub async fn wait_for_tree_exit(&self) -> ProcessExit {
        self.wait_for_state(|state| matches!(state, LifecycleState::Terminated(_))).await
    }

    pub fn set_stage(&self, stage: StartupStage) {
        self.stage.send_replace(stage);
    }

    /// Starts terminating the tree, after any token refresh: SIGTERM, then SIGKILL after the grace period.
    pub fn request_stop(&self) {
        self.stop_token.cancel();
    }

    /// Calls [`Self::request_stop`], then [`Self::wait_for_tree_exit`].
    pub async fn terminate(&self) -> ProcessExit {
        self.request_stop();
        self.wait_for_tree_exit().await
    }

    pub fn stderr_tail(&self) -> String {
        self.stderr.borrow().to_text()
    }

    /// Resolves [`STDERR_OVERFLOW_GRACE_PERIOD`] after stderr has grown by [`MAX_OUTPUT_BYTES`]. Only the tail is kept
    /// in memory, so a program that is merely verbose is allowed that time to finish.
    pub async fn wait_for_stderr_overflow(&self) {
        let max_total_bytes = self.stderr.borrow().total_bytes() + MAX_OUTPUT_BYTES as u64;
        if self.stderr.clone().wait_for(|tail| tail.total_bytes() > max_total_bytes).await.is_err() {
            std::future::pending().await
        }
        tokio::time::sleep(STDERR_OVERFLOW_GRACE_PERIOD).await;
    }

    async fn wait_for_state(&self, predicate: impl FnMut(&LifecycleState) -> bool) -> ProcessExit {
        match self.lifecycle.clone().wait_for(predicate).await.as_deref() {
            Ok(LifecycleState::TerminatingDescendants(exit) | LifecycleState::Terminated(exit)) => exit.clone(),
            _ => ProcessExit::Unknown,
        }
    }
}
