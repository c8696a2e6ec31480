//! An agent is not terminated during a token refresh, and an agent with an expired sign-in cannot open a browser.

use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

/// How long a test waits to confirm that an agent does not exit or start.
const OBSERVATION_PERIOD: Duration = Duration::from_millis(700);

/// Creates an environment in which the token of `alpha` has expired and its lock file indicates a refresh in progress.
fn create_refreshing_env() -> TestEnvironment {
    let test_env = TestEnvironment::new();
    test_env.append_user_config(
        "[agents.alpha.renewal]\nfile = \"~/tokens.json\"\nexpiry = \"/expires\"\nlock = \"~/lock\"",
    );
    test_env.write_file(test_env.home.join("tokens.json"), "\u{feff}{\"expires\": 1}\r\n");
    test_env.write_file(test_env.home.join("lock"), "");
    test_env
}

fn complete_refresh(test_env: &TestEnvironment) {
    test_env.write_file(test_env.home.join("tokens.json"), json!({"expires": 99_000_000_000_u64}).to_string());
    fs::remove_file(test_env.home.join("lock")).unwrap();
}

fn wait_for_first_pid(test_env: &TestEnvironment) -> Value {
    wait_until("the agent starts", || !test_env.get_received_params("alpha", "initialize").is_empty());
    test_env.get_received_params("alpha", "start")[0]["pid"].clone()
}

#[track_caller]
fn assert_alive_until_refreshed(test_env: &TestEnvironment) {
    let pid = wait_for_first_pid(test_env);
    sleep(OBSERVATION_PERIOD);

    assert!(is_alive(&pid), "the agent was terminated during its token refresh");

    complete_refresh(test_env);
    wait_until("the agent exits", || !is_alive(&pid));
}

#[test]
fn close_status_probe_and_bridge_kill_wait_for_the_token_refresh() {
    let terminations: &[fn(&Host)] = &[
        |host| {
            _ = host.start_call("close_pair", json!({"session_id": host.ask_pair(json!([]), json!({}))["session_id"]}))
        },
        |host| _ = host.call_tool("bridge_status", json!({})),
        // After the bridge is killed, the supervisor does the waiting.
        #[cfg(unix)]
        |host| {
            host.ask_pair(json!([]), json!({}));
            kill_process(&host.pid().into());
        },
    ];
    for terminate in terminations {
        let test_env = create_refreshing_env();
        let host = test_env.start_host();
        terminate(&host);
        assert_alive_until_refreshed(&test_env);
    }
}

#[test]
fn cli_command_waits_for_a_token_refresh_longer_than_server_shutdown() {
    let cli_env = create_refreshing_env();
    let server_env = create_refreshing_env();

    let mut doctor =
        cli_env.create_bridge_command().arg("doctor").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("doctor opens a session", || !cli_env.get_received_params("alpha", "session/new").is_empty());
    let mut host = server_env.start_host();
    host.ask_pair(json!([]), json!({}));
    assert!(host.close_and_wait().success());
    assert!(!is_alive(&wait_for_first_pid(&server_env)));
    assert_alive_until_refreshed(&cli_env);

    doctor.wait().unwrap();
}

#[cfg(unix)]
#[test]
fn second_bridge_starts_its_agent_only_after_the_token_refresh() {
    let test_env = create_refreshing_env();
    let first = test_env.start_host();
    let second = test_env.start_host();

    first.ask_pair(json!([]), json!({}));
    let job = second.ask_pair(json!([]), json!({"wait_ms": OBSERVATION_PERIOD.as_millis()}));
    assert_eq!(test_env.get_received_params("alpha", "start").len(), 1, "{job}");

    complete_refresh(&test_env);
    assert_eq!(second.call_tool("wait_job", json!({"job_id": job["job_id"]}))["status"], "success");
}

#[test]
fn token_that_is_never_refreshed_does_not_block_indefinitely() {
    let test_env = create_refreshing_env();
    fs::remove_file(test_env.home.join("lock")).unwrap();
    let host = test_env.start_host();

    for session in [host.ask_pair(json!([]), json!({})), host.ask_pair(json!([]), json!({}))] {
        assert_eq!(host.call_tool("close_pair", json!({"session_id": session["session_id"]}))["status"], "success");
    }

    wait_until("the agent exits", || !is_alive(&wait_for_first_pid(&test_env)));
}

/// Runs `xdg-open` with `PATH` set to `path` and returns its stdout.
#[cfg(unix)]
fn run_xdg_open(test_env: &TestEnvironment, path: &str) -> Vec<u8> {
    test_env.create_command("xdg-open").env("PATH", path).output().unwrap().stdout
}

#[cfg(unix)]
#[test]
fn browser_launchers_are_disabled_for_agents() {
    let test_env = TestEnvironment::new();
    let opener = test_env.bin.join("xdg-open");
    test_env.write_file(&opener, "#!/bin/sh\necho opened\n");
    fs::set_permissions(&opener, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let test_env = test_env.with_env("BROWSER", opener);

    test_env.start_host().ask_pair(json!([]), json!({}));
    let env = &test_env.get_received_params("alpha", "start")[0]["env"];
    assert_eq!(run_xdg_open(&test_env, &test_env.variables["PATH"]), b"opened\n");
    assert_eq!(run_xdg_open(&test_env, env["PATH"].as_str().unwrap()), b"");
    assert_eq!(env["BROWSER"], "true");
    assert_eq!(env["NO_BROWSER"], "true");
}

#[test]
fn interactive_login_prompt_is_classified_as_authentication_required() {
    for (prompt, next_step) in [("Enter the authorization code: ", "echo"), ("Open the login page? [Y/n]: ", "hang")] {
        let test_env = TestEnvironment::new();
        test_env.define_agent("stale", json!({"on": {"start": [{"stdout": prompt}, {next_step: true}]}}));
        let result = test_env.start_host().ask_pair(json!([]), json!({"agent_id": "stale"}));
        assert_failure(&result, "authentication_required", "sign in");
    }
}
