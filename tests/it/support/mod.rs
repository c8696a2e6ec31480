//! Test support: an isolated environment, an MCP client for the bridge, and builders for scripted prompts.

mod host;
mod process;
mod terminal;
mod test_environment;

use std::fs::{self, FileTimes};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

pub use host::Host;
pub use process::{is_alive, kill_process};
use serde::Serialize;
use serde_json::{Value, json};
pub use terminal::{CliOutput, assert_output_snapshot, capture_transcript, parse_json, run_cli, run_cli_with_stdin};
pub use test_environment::{FAKE_AGENT, FAKE_WORKER, TestEnvironment, install_program};

/// The timeout of every wait. It only turns a hang into a failure, so it is far above any expected duration.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Builds a prompt that scripts the fake agent. `turns` has one list of steps for this prompt and for each later one.
/// `tests/fakes/agent.rs` defines the steps.
pub fn build_prompt(turns: Value) -> String {
    format!("Is the cache fine? <<{turns}>>")
}

/// Builds the JSON text of an opinion of `stance`.
pub fn build_opinion(stance: &str) -> String {
    json!({"stance": stance, "summary": "The cache never evicts.", "concerns": ["Memory grows."],
           "recommendation": "Bound it."})
    .to_string()
}

/// Builds the step in which the fake agent answers with an opinion of `stance`.
pub fn say_opinion(stance: &str) -> Value {
    json!({"say": build_opinion(stance)})
}

/// The `main_agent_position` of every scripted consultation.
pub const POSITION: &str = "The cache is fine as it is.";

/// Builds the arguments of a consultation that is scripted with `turns`. `overrides` adds or replaces arguments.
pub fn build_question(turns: Value, overrides: Value) -> Value {
    merge_json(
        json!({"prompt": build_prompt(turns), "main_agent_position": POSITION,
            "user_request": "Get a second opinion."}),
        overrides,
    )
}

/// Sets the modification time of a file or directory to `age` before now.
pub fn backdate_mtime(path: impl AsRef<Path>, age: Duration) {
    fs::set_times(path, FileTimes::new().set_modified(SystemTime::now() - age)).unwrap();
}

/// Returns the object `base` with the top-level keys of `overrides` added or replaced.
pub fn merge_json(mut base: Value, overrides: Value) -> Value {
    base.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    base
}

/// Polls `condition` until it is true. Panics with `description` after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < WAIT_TIMEOUT, "timed out after {WAIT_TIMEOUT:?} waiting until {description}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Asserts that `result` is a failure whose `error` is `kind` and whose `message` contains `expected_text`.
#[track_caller]
pub fn assert_failure(result: &Value, kind: &str, expected_text: &str) {
    assert_eq!(result["status"].as_str(), Some("failed"), "{result}");
    assert_eq!(result["error"].as_str(), Some(kind), "{result}");
    assert_contains(&result["message"], expected_text);
}

/// Asserts that `actual` contains `expected`. A value other than a string is searched as JSON text.
#[track_caller]
pub fn assert_contains(actual: &impl Serialize, expected: &str) {
    let text = match serde_json::to_value(actual).unwrap() {
        Value::String(text) => text,
        value => value.to_string(),
    };
    assert!(text.contains(expected), "{expected:?} is not in {text}");
}

/// Builds the `_meta` of a request for MCP version 2026-07-28, which has no handshake.
pub fn build_protocol_meta(capabilities: Value) -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test-host", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    })
}
