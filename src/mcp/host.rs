//! Infers properties of the host from a request: its timeout for calls, and whether it can prompt a user.

use std::time::Duration;

use rmcp::RoleServer;
use rmcp::service::RequestContext;
use serde_json::Value;

use super::json_limits::has_too_many_values;
use crate::base::version::parse_version_numbers;
use crate::config::{Settings, get_env_var};

const CODEX_CLIENT_NAME: &str = "codex-mcp-client";
/// The oldest Codex that is known to have a timeout of 300 seconds. Older versions have 60.
const MIN_LONG_TIMEOUT_CODEX_VERSION: [u32; 2] = [0, 177];

/// Returns the host's agent ID, if the host is one of the configured agents.
pub fn get_host_agent_id<'a>(context: &RequestContext<RoleServer>, settings: &'a Settings) -> Option<&'a str> {
    let client_name = context.client_info()?.name;
    let agent = settings.agents.iter().find(|agent| agent.host_name.as_ref() == Some(&client_name))?;
    Some(&agent.id)
}

/// Whether the request has a protocol revision without `initialize`, in which the server cannot send requests.
pub fn is_stateless(context: &RequestContext<RoleServer>) -> bool {
    context.protocol_version().is_some_and(|version| !version.has_initialize())
}

/// Returns the default of `wait_ms`, which is slightly less than the host's timeout for one call.
pub fn get_default_wait(context: &RequestContext<RoleServer>) -> Duration {
    let (name, version) = context.client_info().map_or_default(|client| (client.name, client.version));
    get_wait_for_client(&name, &version, context.meta.get_progress_token().is_some())
}

fn get_wait_for_client(name: &str, version: &str, accepts_progress: bool) -> Duration {
    let version_numbers = parse_version_numbers(version);
    match name {
        "claude-code" if accepts_progress => Duration::from_hours(24),
        "claude-code" => Duration::from_mins(28),
        CODEX_CLIENT_NAME if version_numbers[..] >= MIN_LONG_TIMEOUT_CODEX_VERSION[..] => Duration::from_secs(280),
        "gemini-cli-mcp-client" => Duration::from_secs(570),
        _ => Duration::from_secs(50),
    }
}

/// Whether the host can show a form to a user. Headless Claude Code and Codex also declare the elicitation capability,
/// and then cancel every elicitation.
pub fn can_ask_user(context: &RequestContext<RoleServer>) -> bool {
    let elicitation = context.client_capabilities().and_then(|capabilities| capabilities.elicitation);
    let supports_forms = elicitation.is_some_and(|modes| modes.form.is_some() || modes.url.is_none());
    supports_forms && !is_headless_claude() && !is_headless_codex(context)
}

/// Whether the host may decline an elicitation without showing it. Codex does under `approval_policy = "never"`, and so
/// does a Claude Agent SDK program that has no elicitation handler. Their requests are identical to those of the same
/// hosts with a user present.
pub fn may_auto_decline(context: &RequestContext<RoleServer>) -> bool {
    context.client_info().is_some_and(|client| client.name == CODEX_CLIENT_NAME)
        || get_claude_entry_point().is_some_and(|entry_point| entry_point.starts_with("sdk-"))
}

fn is_headless_claude() -> bool {
    get_claude_entry_point().is_some_and(|entry_point| entry_point == "sdk-cli")
}

fn is_headless_codex(context: &RequestContext<RoleServer>) -> bool {
    // Codex sends the metadata either as an object or as a string of JSON.
    match context.meta.get("x-codex-turn-metadata") {
        Some(Value::String(json)) if has_too_many_values(json) => false,
        Some(Value::String(json)) => serde_json::from_str::<Value>(json).is_ok_and(|turn| is_exec_turn(&turn)),
        Some(turn) => is_exec_turn(turn),
        None => false,
    }
}

fn is_exec_turn(turn_metadata: &Value) -> bool {
    turn_metadata["turn_trigger"] == "exec"
}

fn get_claude_entry_point() -> Option<String> {
    get_env_var("CLAUDE_CODE_ENTRYPOINT")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_wait_is_shorter_than_the_host_timeout() {
        for (name, version, expected_seconds) in [
            ("claude-code", "2.1.358", 1_680),
            ("codex-mcp-client", "0.177.4", 280),
            ("codex-mcp-client", "0.98.0", 50),
            ("gemini-cli-mcp-client", "1", 570),
            ("unknown-host", "", 50),
        ] {
            assert_eq!(get_wait_for_client(name, version, false).as_secs(), expected_seconds, "{name} {version}");
        }
    }
}
