//! The one writer for every command's stdout. It turns a failed write into an error message and an exit code.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use console::style;

use super::hint::HintFormatter;
use crate::base::message::Message;
use crate::base::text::escape_control_chars;

/// A write never fails or panics, so a command finishes its changes even if it cannot report them. The first error is
/// stored for [`Self::finish`], and later output is discarded.
#[derive(Default)]
pub struct Terminal {
    pub hint_formatter: HintFormatter,
    stdout_error: Option<io::Error>,
}

impl Terminal {
    pub fn new(hint_formatter: HintFormatter) -> Self {
        Self { hint_formatter, stdout_error: None }
    }

    /// Writes `bytes` to stdout without buffering.
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        if self.stdout_error.is_none() {
            self.stdout_error = write_stdout(bytes.as_ref()).err();
        }
    }

    pub fn write_line(&mut self, line: impl Display) {
        self.write(format!("{line}\n"));
    }

    /// Returns `false` after any failed write, including one to a closed pipe.
    pub fn is_stdout_writable(&self) -> bool {
        self.stdout_error.is_none()
    }

    /// Returns `message` with its hints as commands and flags, and its control characters escaped.
    pub fn format_message(&self, message: &Message) -> String {
        escape_control_chars(&message.format_with(|hint| self.hint_formatter.format_hint(hint, None)))
    }

    /// Returns `exit_code`, unless a write failed: then it prints the error and returns a failure.
    ///
    /// A closed pipe, as with `| head`, means that the reader has all that it needs, so it is not an error.
    pub fn finish(self, exit_code: ExitCode) -> ExitCode {
        match self.stdout_error {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                let label = style("error:").red().bold().for_stderr();
                write_stderr(format_args!("{label} Failed to write to stdout: {error}. The output is incomplete.\n"));
                ExitCode::FAILURE
            }
            _ => exit_code,
        }
    }
}

/// Writes to a duplicate of the descriptor, because `io::Stdout` reports `EBADF`, as for a read-only file, as success.
#[cfg(unix)]
fn write_stdout(bytes: &[u8]) -> io::Result<()> {
    use std::os::fd::AsFd;

    std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?).write_all(bytes)
}

#[cfg(not(unix))]
fn write_stdout(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes)?;
    stdout.flush()
}

/// Unlike `eprint!`, does not panic if stderr cannot be written. There is no other stream to report that error on.
pub fn write_stderr(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

pub fn write_warning(text: impl Display) {
    write_stderr(format_args!("{} {text}\n", style("warning:").yellow().for_stderr()));
}
