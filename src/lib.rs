//! The `acp-bridge` program. `docs/architecture.md` describes these modules.

mod acp;
mod agents;
mod answer;
mod base;
mod bridge;
mod changes;
mod cli;
mod config;
mod git;
mod job;
mod launch;
mod mcp;
mod pair;
mod process;
mod project;
mod report;
mod review;
mod sandbox;
mod setup;
mod worker;

use std::process::ExitCode;

use crate::base::log::flush_log;

/// Runs the command in the process's arguments, or the helper that this binary was re-executed as.
pub fn main() -> ExitCode {
    #[cfg(unix)]
    if let Some(exit_code) = process::supervisor::run_if_supervisor() {
        return exit_code;
    }
    if let Some(exit_code) = process::proxy::run_if_proxy() {
        return exit_code;
    }

    // A single-threaded runtime starts fastest, uses the least memory and runs calls in arrival order.
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => {
            cli::write_stderr(format_args!("acp-bridge failed to start its async runtime: {error}\n"));
            return ExitCode::FAILURE;
        }
    };
    let exit_code = runtime.block_on(cli::run_cli());

    flush_log();
    // Dropping the runtime would wait for a pending read of stdin, which may never complete.
    runtime.shutdown_background();
    exit_code
}
