//! Worker jobs, run with the fake programs in `tests/fakes/worker`.

mod agy;
mod attribution;
mod changes;
mod codex;
mod delegate;
mod format1;
mod pipeline;
mod roles;
mod soak;
mod status;
mod subdirectory;
mod undo;
mod verification;

use serde_json::{Value, json};

use crate::support::{FAKE_WORKER, TestEnvironment, install_program, merge_json};

/// Creates an environment with fakes of `codex` and `agy`, and with `check`, which runs the steps in its argument.
pub fn create_worker_env() -> TestEnvironment {
    let mut test_env = TestEnvironment::new();
    let [directory, codex, agy] = [test_env.root.join("workers"), test_env.bin.join("codex"), test_env.bin.join("agy")];
    test_env = test_env.with_env("FAKE_WORKER_DIR", directory);
    test_env = test_env.with_env("AGENTBRIDGE_CODEX_BIN", codex).with_env("AGENTBRIDGE_AGY_BIN", agy);
    for name in ["codex", "agy", "check"] {
        install_fake(&test_env, name, json!({}));
    }
    test_env
}

/// Installs the fake program `name` on `PATH`, or replaces its profile.
pub fn install_fake(test_env: &TestEnvironment, name: &str, profile: Value) {
    write_fake_profile(test_env, name, profile);
    if which::which(test_env.bin.join(name)).is_err() {
        install_program(FAKE_WORKER, test_env.bin.join(name));
    }
}

/// Writes the profile of every fake program called `name`, wherever it is installed.
pub fn write_fake_profile(test_env: &TestEnvironment, name: &str, profile: Value) {
    test_env.write_file(test_env.root.join(format!("workers/{name}.json")), profile.to_string());
}

/// Returns the `args`, `prompt`, `cwd` and `env` of every invocation of the fake program `name`.
pub fn get_invocations(test_env: &TestEnvironment, name: &str) -> Vec<Value> {
    let log = std::fs::read_to_string(test_env.root.join(format!("workers/{name}.jsonl"))).unwrap_or_default();
    log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// Returns the invocations of `name` that had a prompt, which excludes probes.
fn get_runs(test_env: &TestEnvironment, name: &str) -> Vec<Value> {
    get_invocations(test_env, name).into_iter().filter(|invocation| invocation["prompt"].is_string()).collect()
}

/// Returns the arguments of the last run of `name`, joined by spaces.
fn get_last_args(test_env: &TestEnvironment, name: &str) -> Value {
    let args: Vec<String> = serde_json::from_value(get_runs(test_env, name).pop().unwrap()["args"].take()).unwrap();
    args.join(" ").into()
}

/// Builds the arguments of a read-only job whose worker runs `steps`.
pub fn build_analyze_args(steps: Value, overrides: Value) -> Value {
    merge_json(json!({"goal": format!("Look at the cache. <<{steps}>>"), "mode": "analyze"}), overrides)
}

/// Builds the arguments of a job that may change `src` and whose worker runs `steps`.
pub fn build_implement_args(steps: Value, overrides: Value) -> Value {
    merge_json(build_analyze_args(steps, json!({"mode": "implement", "allowed_paths": ["src"]})), overrides)
}

/// Builds an entry of `verify_commands` that runs `steps`.
pub fn build_check_command(steps: Value) -> String {
    shell_words::join(["check", &format!("<<{steps}>>")])
}

/// Asserts the `status` and `error` of a result, written as `success` or `partial/no_changes`.
#[track_caller]
fn assert_outcome(result: &Value, expected: &str) {
    let parts: Vec<_> = ["status", "error"].iter().filter_map(|key| result[key].as_str()).collect();
    assert_eq!(parts.join("/"), expected, "{result}");
}
