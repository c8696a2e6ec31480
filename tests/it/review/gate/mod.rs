//! The gate's hooks, invoked as a host invokes them. `tests/real/test_gate.py` uses the real hosts.

mod settings;
mod subject;
mod turns;

use super::*;

/// Creates a clean project with all three hosts installed and the gate disabled. The reviewer `alpha` reports no
/// findings.
fn create_ungated_env() -> TestEnvironment {
    let test_env = TestEnvironment::new();
    test_env.append_user_config("[review]\nagents = [\"alpha\"]");
    script_answers(&test_env, "alpha", &[build_answer(&[])]);
    for host in ["claude", "codex", "gemini"] {
        install_program(FAKE_AGENT, test_env.bin.join(host));
    }
    test_env
}

fn create_gated_env() -> TestEnvironment {
    let test_env = create_ungated_env();
    run_gate_command(&test_env, &["on"]);
    test_env
}

#[track_caller]
fn run_gate_command(test_env: &TestEnvironment, args: &[&str]) -> String {
    let CliOutput { exit_code, stdout, stderr } = run_cli(test_env, &[&["gate"], args].concat());
    assert_eq!(exit_code, 0, "{stdout} {stderr}");
    stdout
}

/// Runs `gate hook` with `event` on stdin. Returns its JSON output, or `null` if there is none.
#[track_caller]
fn run_hook(test_env: &TestEnvironment, args: &[&str], event: Value) -> Value {
    let input = merge_json(json!({"session_id": "one", "cwd": test_env.project}), event).to_string();
    let CliOutput { exit_code, stdout, stderr } =
        run_cli_with_stdin(test_env, &[&["gate", "hook"], args].concat(), &input);
    assert_eq!(exit_code, 0);
    assert_eq!(stderr, "");

    if stdout.is_empty() { Value::Null } else { parse_json(&stdout) }
}

#[track_caller]
fn start_turn(test_env: &TestEnvironment) {
    assert_eq!(run_hook(test_env, &[], json!({"hook_event_name": "UserPromptSubmit", "prompt": "Go."})), Value::Null);
}

#[track_caller]
fn stop_turn(test_env: &TestEnvironment) -> Value {
    run_hook(test_env, &[], json!({"hook_event_name": "Stop"}))
}

/// Asserts that `hook_output` does not block, and has only a message for the user that contains `expected_text`.
#[track_caller]
fn assert_turn_ends(hook_output: &Value, expected_text: &str) {
    assert_eq!(hook_output.as_object().map(|keys| keys.len()), Some(1), "{hook_output}");
    assert_contains(&hook_output["systemMessage"], expected_text);
}
