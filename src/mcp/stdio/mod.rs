//! The stdio transport of both MCP servers. It replaces rmcp's, which drops some invalid requests without a response,
//! does not limit the number of values in a message, and does not signal the host's disconnection.
//!
//! The messages of a batch are handled separately, and each response is written on its own line.

mod decode;
mod framing;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::io::{StdioReader, StdioWriter, stdio_pipes};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use self::decode::{DecodedFrame, decode_frame};
use self::framing::{Frame, MessageFramer};

/// Keeps a host that has stopped reading stdout from blocking the shutdown.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// rmcp drops a pending `receive` whenever it has something to send, so all the state of a read is kept in the fields.
pub struct StdioTransport {
    reader: BufReader<StdioReader>,
    framer: MessageFramer,
    writer: Arc<Mutex<LineWriter>>,
    /// The response to an invalid request. It is `Some` until it is flushed, and empty once `writer` has queued it.
    error_response: Option<Vec<u8>>,
    has_sent_request: bool,
    disconnect_token: CancellationToken,
}

impl StdioTransport {
    pub fn new() -> Self {
        let (stdin, stdout) = stdio_pipes();
        Self {
            reader: BufReader::new(stdin),
            framer: MessageFramer::default(),
            writer: Arc::new(Mutex::new(LineWriter { stdout, unwritten_bytes: VecDeque::new() })),
            error_response: None,
            has_sent_request: false,
            disconnect_token: CancellationToken::new(),
        }
    }

    /// Returns a token that is cancelled as soon as the host disconnects.
    pub fn get_disconnect_token(&self) -> CancellationToken {
        self.disconnect_token.clone()
    }

    /// Returns the next message for rmcp, or `None` at the end of the input.
    async fn read_message(&mut self) -> io::Result<Option<ClientJsonRpcMessage>> {
        loop {
            self.flush_error_response().await?;
            let Some(frame) = self.read_frame().await? else { return Ok(None) };

            match decode_frame(&frame) {
                // rmcp would treat an unsolicited response before `initialize` as a failed handshake.
                DecodedFrame::Message(ClientJsonRpcMessage::Response(_) | ClientJsonRpcMessage::Error(_))
                    if !self.has_sent_request => {}
                DecodedFrame::Message(message) => return Ok(Some(message)),
                DecodedFrame::ErrorResponse(response) => self.error_response = Some(response),
                DecodedFrame::Ignored => {}
            }
        }
    }

    async fn read_frame(&mut self) -> io::Result<Option<Frame>> {
        loop {
            let input = self.reader.fill_buf().await?;
            if input.is_empty() {
                return Ok(self.framer.finish_line());
            }

            let (consumed_count, frame) = self.framer.push_bytes(input);
            self.reader.consume(consumed_count);
            if frame.is_some() {
                return Ok(frame);
            }
        }
    }

    async fn flush_error_response(&mut self) -> io::Result<()> {
        let Some(response) = &mut self.error_response else { return Ok(()) };

        let mut writer = self.writer.lock().await;
        if !response.is_empty() {
            writer.queue_line(std::mem::take(response));
        }
        writer.flush().await?;

        self.error_response = None;
        Ok(())
    }
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.has_sent_request |= matches!(message, ServerJsonRpcMessage::Request(_));

        let writer = self.writer.clone();
        async move {
            let mut writer = writer.lock().await;
            writer.queue_line(serde_json::to_vec(&message)?);
            writer.flush().await
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        match self.read_message().await {
            Ok(Some(message)) => return Some(message),
            Ok(None) => {}
            Err(error) => tracing::warn!(%error, "the connection to the host failed"),
        }

        self.disconnect_token.cancel();
        None
    }

    async fn close(&mut self) -> io::Result<()> {
        // Completes the line of a cancelled `send`.
        tokio::time::timeout(CLOSE_TIMEOUT, async { self.writer.lock().await.flush().await }).await?
    }
}

/// Writes lines to stdout. A cancelled [`Self::flush`] loses no bytes, so a line is never interleaved with the next.
struct LineWriter {
    stdout: StdioWriter,
    unwritten_bytes: VecDeque<u8>,
}

impl LineWriter {
    fn queue_line(&mut self, line: Vec<u8>) {
        if self.unwritten_bytes.is_empty() {
            // The conversion does not copy.
            self.unwritten_bytes = line.into();
        } else {
            self.unwritten_bytes.extend(line);
        }
        self.unwritten_bytes.push_back(b'\n');
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.stdout.write_all_buf(&mut self.unwritten_bytes).await?;
        // An idle server does not keep the buffer of its last response.
        self.unwritten_bytes.shrink_to_fit();
        self.stdout.flush().await
    }
}
