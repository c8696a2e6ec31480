//! Runs the command line and compares its output with snapshots.

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use super::TestEnvironment;

/// The result of one `acp-bridge` command.
pub struct CliOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `acp-bridge` with `args` and an empty stdin, and waits for it to exit.
pub fn run_cli(test_env: &TestEnvironment, args: &[&str]) -> CliOutput {
    run_cli_with_stdin(test_env, args, "")
}

pub fn run_cli_with_stdin(test_env: &TestEnvironment, args: &[&str], stdin: &str) -> CliOutput {
    let mut command = test_env.create_bridge_command();
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();

    // The write fails if the command exits without reading stdin.
    let _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
    let output = child.wait_with_output().unwrap();

    CliOutput {
        exit_code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[track_caller]
pub fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Compares `text` with the snapshot `name`, after replacing paths, IDs, durations and versions with placeholders.
pub fn assert_output_snapshot(name: &str, test_env: &TestEnvironment, text: &str) {
    let mut text = text.to_owned();
    for (path, placeholder) in [(test_env.root.to_str().unwrap(), "ROOT"), (super::FAKE_AGENT, "FAKE_AGENT")] {
        text = text.replace(&path.replace('\\', r"\\"), placeholder).replace(path, placeholder);
    }
    let mut filters = vec![
        (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "ID"),
        (r"\b[0-9a-f]{40}\b", "COMMIT"),
        (r"\b[0-9a-f]{7,12}\b", "SHORT_ID"),
        (r#"(_ms|_seconds)": \d+"#, r#"$1": 0"#),
        (r" +[\d.]+ (s|min|h|d)\b", " 0 s"),
        (r"(linux|macos|windows)-\w+", "PLATFORM"),
        (env!("CARGO_PKG_VERSION"), "VERSION"),
    ];
    if cfg!(windows) {
        // Each repetition of the filter converts one backslash in every path to a slash.
        filters.extend([(r"(ROOT[\w./-]*)\\+(\w|\.)", "$1/$2"); 8]);
        filters.push((r"(?i)\.exe\b", ""));
    }
    insta::with_settings!({filters => filters, snapshot_path => "../snapshots", prepend_module_to_snapshot => false,
        omit_expression => true}, { insta::assert_snapshot!(name, text) });
}

/// Runs `acp-bridge` with `args` and formats its stdout, stderr and exit code for a snapshot.
pub fn capture_transcript(test_env: &TestEnvironment, args: &[&str]) -> String {
    let CliOutput { exit_code, stdout, stderr } = run_cli(test_env, args);
    format!("{stdout}--- stderr\n{stderr}--- exit {exit_code}\n\n")
}
