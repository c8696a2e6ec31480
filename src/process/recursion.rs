//! Prevents recursion: a bridge that runs under another bridge's agent starts no agents.

use std::path::Path;
use std::sync::LazyLock;

use super::error::ProcessError;
use super::table;
use crate::base::failure::Result;

/// An environment variable of every agent. Some hosts clear the environment of their MCP servers, so it is also an
/// argument of the agent's supervisor, and of its sandbox program, since the supervisor is not visible in a sandbox.
pub const NESTED_MARKER: &str = "ACP_BRIDGE_NESTED";

static IS_NESTED: LazyLock<bool> = LazyLock::new(|| {
    std::env::var_os(NESTED_MARKER).is_some_and(|value| !value.is_empty())
        || table::iter_ancestors(std::process::id()).any(|pid| is_agent_launcher(&table::get_command_line(pid)))
});

fn is_agent_launcher(command_line: &[String]) -> bool {
    // Windows has no supervisor, so there an ancestor that is a bridge serves as the marker.
    command_line.iter().any(|arg| arg == NESTED_MARKER)
        || (cfg!(windows) && command_line.first().is_some_and(|program| is_bridge_program(Path::new(program))))
}

fn is_bridge_program(program: &Path) -> bool {
    program.file_stem().is_some_and(|stem| stem == "acp-bridge")
}

pub fn ensure_not_nested() -> Result<()> {
    if *IS_NESTED {
        return Err(ProcessError::Nested.into());
    }
    Ok(())
}
