//! The control socket between the bridge and a supervisor: one-byte messages in one direction, and the program's exit
//! status in the other.

use tokio::io::AsyncReadExt;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use super::ProcessExit;
use super::token_refresh::SHUTDOWN_REFRESH_TIMEOUT;

/// A message from the bridge to a supervisor, sent as its discriminant.
#[derive(Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum ControlMessage {
    Pause,
    Resume,
    /// The program has passed the startup step in which it would refresh its token.
    Ready,
    /// The program has reported that it is not signed in.
    SignedOut,
    /// The bridge has begun to shut down.
    BeginShutdown,
    Terminate,
}

/// The supervisor's source of control messages. A closed socket, SIGTERM and SIGINT all read as `Terminate`.
pub struct ControlReceiver {
    from_bridge: OwnedReadHalf,
    sigterm: Signal,
    sigint: Signal,
    is_closed: bool,
    shutdown_deadline: Option<Instant>,
}

impl ControlReceiver {
    pub fn new(from_bridge: OwnedReadHalf) -> std::io::Result<Self> {
        Ok(Self {
            from_bridge,
            sigterm: signal(SignalKind::terminate())?,
            sigint: signal(SignalKind::interrupt())?,
            is_closed: false,
            shutdown_deadline: None,
        })
    }

    /// When to stop waiting for a token refresh. `None` until the bridge shuts down or dies.
    pub fn shutdown_deadline(&self) -> Option<Instant> {
        self.shutdown_deadline
    }

    pub async fn next_message(&mut self) -> ControlMessage {
        let byte = tokio::select! {
            result = self.from_bridge.read_u8(), if !self.is_closed => {
                self.is_closed = result.is_err();
                result.ok()
            }
            _ = self.sigterm.recv() => None,
            _ = self.sigint.recv() => None,
        };

        let message = byte.and_then(ControlMessage::from_repr);
        if matches!(message, None | Some(ControlMessage::BeginShutdown)) {
            self.shutdown_deadline.get_or_insert(Instant::now() + SHUTDOWN_REFRESH_TIMEOUT);
        }
        message.unwrap_or(ControlMessage::Terminate)
    }

    /// Discards messages up to and including the next `Terminate`.
    pub async fn wait_for_terminate(&mut self) {
        while self.next_message().await != ControlMessage::Terminate {}
    }

    pub async fn wait_for_shutdown_deadline(&mut self) {
        loop {
            if let Some(deadline) = self.shutdown_deadline {
                return sleep_until(deadline).await;
            }
            self.next_message().await;
        }
    }
}

/// Sends `exit` to the bridge as one line of JSON.
///
/// The write is synchronous. An asynchronous one is pending until the runtime first polls the socket, so a `select!`
/// could cancel it, and the bridge would then take the supervisor's exit code 0 for the program's.
pub fn report_exit(to_bridge: &OwnedWriteHalf, exit: &ProcessExit) {
    // This is the only write, so the socket's buffer has room. It fails only if the bridge has died.
    let _ = rustix::io::write(to_bridge.as_ref(), format!("{}\n", serde_json::json!(exit)).as_bytes());
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[tokio::test]
    async fn exit_is_reported_before_the_runtime_polls_the_socket() {
        let (bridge_socket, supervisor_socket) = UnixStream::pair().unwrap();
        bridge_socket.set_nonblocking(true).unwrap();
        supervisor_socket.set_nonblocking(true).unwrap();
        let (_from_bridge, to_bridge) = tokio::net::UnixStream::from_std(supervisor_socket).unwrap().into_split();

        report_exit(&to_bridge, &ProcessExit::Code(101));

        let mut report = String::new();
        BufReader::new(bridge_socket).read_line(&mut report).unwrap();
        assert_eq!(serde_json::from_str::<ProcessExit>(&report).unwrap().code(), Some(101));
    }
}
