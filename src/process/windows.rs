//! A process tree on Windows: a Job Object, whose processes the system kills when the bridge's handle to it closes.

use std::io;
use std::os::windows::io::{AsHandle, OwnedHandle};

use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject, KillOnDrop};
use tokio::process::ChildStderr;
use tokio::time::{Instant, sleep};

use super::child::{SHUTDOWN_STARTED, StartupStage, TreeControls};
use super::token_refresh::{POSSIBLE_REFRESH_TIMEOUT, SHUTDOWN_REFRESH_TIMEOUT, TokenRefresh};
use super::{ChildPipes, Command, ProcessExit, TERMINATION_GRACE_PERIOD, shim};

pub struct ProcessTree {
    job_object: Box<dyn ChildWrapper>,
    controls: TreeControls,
    token_refresh: Option<TokenRefresh>,
    /// An agent exits when one of these closes, so they stay open until its token refresh has finished.
    _held_pipes: Vec<OwnedHandle>,
}

impl ProcessTree {
    pub fn spawn(command: &Command, controls: TreeControls) -> io::Result<(Self, ChildPipes, ChildStderr)> {
        if command.sandbox.is_some() {
            return Err(io::Error::other("Windows has no sandbox to run it in"));
        }

        let argv = shim::resolve_shim(&command.program.path, || {
            which::which_in("node.exe", Some(&command.program.search_path), &command.cwd).ok()
        })?;
        let mut tokio_command = command.to_tokio_command(&argv[0]);
        tokio_command.args(&argv[1..]).args(&command.args);
        let mut job_object = CommandWrap::from(tokio_command).wrap(KillOnDrop).wrap(JobObject).spawn()?;

        let stdin = job_object.stdin().take().ok_or(io::ErrorKind::BrokenPipe)?;
        let stdout = job_object.stdout().take().ok_or(io::ErrorKind::BrokenPipe)?;
        let stderr = job_object.stderr().take().ok_or(io::ErrorKind::BrokenPipe)?;

        let mut held_pipes = Vec::new();
        if command.keeps_stdin_open {
            held_pipes.push(stdin.as_handle().try_clone_to_owned()?);
        }
        held_pipes.push(stdout.as_handle().try_clone_to_owned()?);

        let tree = Self { job_object, controls, token_refresh: command.token_refresh.clone(), _held_pipes: held_pipes };
        Ok((tree, ChildPipes { stdin, stdout }, stderr))
    }

    /// Waits until the program exits or, after a stop request, until it can be killed safely.
    pub async fn wait_for_exit(&mut self) -> ProcessExit {
        // The Job Object's `wait` would also wait for every descendant that outlives the program.
        let program_exit = self.job_object.inner_mut().wait();
        if let Some(result) = self.controls.stop_token.run_until_cancelled(program_exit).await {
            return result.ok().and_then(|status| status.code()).map_or(ProcessExit::Unknown, ProcessExit::Code);
        }

        if let Some(token_refresh) = self.token_refresh.as_ref().filter(|refresh| refresh.is_due_or_in_progress()) {
            let is_signed_out = *self.controls.stage.borrow() == StartupStage::SignedOut;
            let deadline = if is_signed_out { Instant::now() } else { Instant::now() + POSSIBLE_REFRESH_TIMEOUT };
            tokio::select! {
                () = token_refresh.wait_until_idle(deadline) => {}
                () = wait_for_shutdown_deadline() => {}
            }
        }
        ProcessExit::Unknown
    }

    pub async fn wait_for_tree_exit(&mut self) {
        // If either call fails, dropping the Job Object still kills its processes.
        let _ = self.job_object.start_kill();
        let _ = tokio::time::timeout(TERMINATION_GRACE_PERIOD, self.job_object.wait()).await;
    }
}

async fn wait_for_shutdown_deadline() {
    SHUTDOWN_STARTED.cancelled().await;
    sleep(SHUTDOWN_REFRESH_TIMEOUT).await;
}
