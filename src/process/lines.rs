//! Reads a program's output line by line, in bounded memory.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStdout;

use super::MAX_OUTPUT_BYTES;

/// Allows for the JSON around a text of [`MAX_OUTPUT_BYTES`].
const MAX_LINE_BYTES: usize = MAX_OUTPUT_BYTES + 64 * 1024;

/// A line exceeded [`MAX_LINE_BYTES`].
#[derive(Debug)]
pub struct LineTooLong;

pub struct LineReader {
    reader: BufReader<ChildStdout>,
    line_buffer: Vec<u8>,
}

impl LineReader {
    pub fn new(stdout: ChildStdout) -> Self {
        Self { reader: BufReader::with_capacity(64 * 1024, stdout), line_buffer: Vec::new() }
    }

    /// Waits until data is available or the pipe closes. A read error is left for [`Self::next_line`].
    pub async fn wait_until_readable(&mut self) {
        let _ = self.reader.fill_buf().await;
    }

    /// The bytes read so far of a line whose newline has not arrived.
    pub fn partial_line(&self) -> &[u8] {
        &self.line_buffer
    }

    /// Returns the next line including its newline, or `None` at the end of the output. Cancellation-safe.
    pub async fn next_line(&mut self) -> Result<Option<String>, LineTooLong> {
        let remaining_bytes = (MAX_LINE_BYTES + 1).saturating_sub(self.line_buffer.len()) as u64;
        // Every caller treats a read error as the end of the output.
        let _ = (&mut self.reader).take(remaining_bytes).read_until(b'\n', &mut self.line_buffer).await;

        let line = std::mem::take(&mut self.line_buffer);
        if line.len() > MAX_LINE_BYTES {
            return Err(LineTooLong);
        }
        Ok((!line.is_empty()).then(|| String::from_utf8_lossy(&line).into_owned()))
    }
}
