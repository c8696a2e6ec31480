//! The MCP server: tools, schemas, consent, progress and prompts. No other module uses rmcp.

mod arguments;
mod calls;
mod consent;
mod host;
mod json_limits;
mod progress;
mod prompts;
pub mod reader_server;
mod request_state;
mod roots;
mod schema;
mod server;
mod stdio;
mod tools;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use rmcp::service::ServerInitializeError;

use self::server::McpServer;
use self::stdio::StdioTransport;
use crate::base::state::StateDirectory;
use crate::bridge::{self, Bridge};

/// How long the last responses may take to reach a host that has closed stdin and still reads stdout.
const REPLY_DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

/// Serves one host on stdio until it disconnects or the process is interrupted.
pub async fn serve_stdio(state_directory: StateDirectory) -> ExitCode {
    let bridge = Arc::new(Bridge::new(state_directory));
    let interrupted = bridge::wait_for_interrupt();
    let server = McpServer::new(bridge.clone());

    let transport = StdioTransport::new();
    let disconnect_token = transport.get_disconnect_token();
    let mut server_task = tokio::spawn(run_server(server, transport));

    let mut exit_code = ExitCode::SUCCESS;
    tokio::select! {
        () = interrupted => bridge.shut_down().await,
        // rmcp would wait five seconds for running calls, and hosts kill the process sooner.
        () = disconnect_token.cancelled() => {
            bridge.shut_down().await;
            let _ = tokio::time::timeout(REPLY_DRAIN_TIMEOUT, &mut server_task).await;
        }
        task_result = &mut server_task => {
            exit_code = task_result.unwrap_or(ExitCode::FAILURE);
            bridge.shut_down().await;
        }
    }
    exit_code
}

async fn run_server(server: McpServer, transport: StdioTransport) -> ExitCode {
    match rmcp::serve_server(server, transport).await {
        Ok(service) => drop(service.waiting().await),
        // A host may disconnect after `server/discover`.
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => {
            tracing::error!(%error, "the host's handshake failed");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
