//! Runs a program to completion and collects its output.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::child::PIPE_DRAIN_TIMEOUT;
use super::error::ProcessError;
use super::{ChildPipes, Command, MAX_OUTPUT_BYTES, ProcessExit};
use crate::base::failure::Result;

#[derive(Debug)]
pub struct ProcessOutput {
    pub exit: ProcessExit,
    pub stdout: Vec<u8>,
    /// The program exceeded the output limit and was terminated. `stdout` holds the bytes up to the limit.
    pub is_truncated: bool,
    pub stderr_tail: String,
}

impl ProcessOutput {
    pub fn stdout_text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}

impl Command {
    /// Runs the program with empty stdin. A non-zero exit is returned as `Ok`, and exceeding `timeout` as a failure.
    pub async fn output(&self, timeout: Duration) -> Result<ProcessOutput> {
        self.output_with_input(&[], MAX_OUTPUT_BYTES, timeout).await
    }

    /// Like [`Self::output`], with `input` on stdin and at most `max_bytes` of stdout.
    pub async fn output_with_input(&self, input: &[u8], max_bytes: usize, timeout: Duration) -> Result<ProcessOutput> {
        let (child, ChildPipes { mut stdin, stdout: stdout_pipe }) = self.spawn()?;
        let mut stdout = Vec::new();
        let mut read_error = None;

        let write_stdin = async move {
            // A program may exit without reading its input.
            let _ = stdin.write_all(input).await;
        };
        let read_stdout = async {
            read_error = stdout_pipe.take((max_bytes as u64).saturating_add(1)).read_to_end(&mut stdout).await.err();
            if stdout.len() > max_bytes {
                child.request_stop();
            }
        };
        let drain_timeout = async {
            child.wait_for_tree_exit().await;
            tokio::time::sleep(PIPE_DRAIN_TIMEOUT).await;
        };
        let run_to_exit = async {
            tokio::select! {
                biased;
                _ = async { tokio::join!(write_stdin, read_stdout) } => {}
                () = drain_timeout => {}
            }
            child.wait_for_tree_exit().await
        };

        let Ok(exit) = tokio::time::timeout(timeout, run_to_exit).await else {
            let program = self.program.path.clone();
            return Err(ProcessError::Timeout { program, timeout, stderr_tail: child.stderr_tail() }.into());
        };
        if let Some(source) = read_error {
            return Err(ProcessError::ReadOutput { program: self.program.path.clone(), source }.into());
        }

        let is_truncated = stdout.len() > max_bytes;
        stdout.truncate(max_bytes);
        Ok(ProcessOutput { exit, stdout, is_truncated, stderr_tail: child.stderr_tail() })
    }
}
