//! The supervisor process (`acp-keeper`), observed through `/proc`.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Terminates a bridge with `signal`, or by closing its stdin, and asserts that all its descendants exit.
fn assert_descendants_exit(signal: Option<Signal>, sandbox: &str) {
    let test_env = TestEnvironment::new().with_env("ACP_BRIDGE_OS_SANDBOX", sandbox);
    let mut host = test_env.start_host();
    let marker_file = test_env.root.join("agents/alpha/stubborn");

    let job = host.ask_pair(json!([[{"stubborn_child": marker_file}, {"sleep": 600_000}]]), json!({"wait_ms": 0}));
    wait_until(&format!("the grandchild of {job} starts"), || marker_file.exists());

    match signal {
        Some(signal) => host.send_signal(signal),
        None => assert!(host.close_and_wait().success()),
    }
    wait_until("all processes exit", || test_env.list_processes().is_empty());

    if sandbox == "off" {
        assert_eq!(test_env.read_file(&marker_file), "terminated", "SIGTERM must precede SIGKILL");
    }

    let is_graceful = ![Some(Signal::KILL), Some(Signal::ABORT)].contains(&signal);
    assert_eq!(test_env.get_received_params("alpha", "session/cancel").len(), usize::from(is_graceful));
}

#[test]
fn detached_grandchild_that_ignores_sigterm_is_killed_on_every_bridge_exit() {
    let signals = [None, Some(Signal::INT), Some(Signal::TERM), Some(Signal::KILL), Some(Signal::ABORT)];
    std::thread::scope(|scope| {
        for signal in signals {
            for sandbox in ["off", "auto"] {
                scope.spawn(move || assert_descendants_exit(signal, sandbox));
            }
        }
    });
}

#[test]
fn orphans_of_an_agent_are_killed_while_the_bridge_keeps_running() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();

    let crashed = host.ask_pair(json!([[{"stubborn_child": test_env.root.join("a")}, {"exit": 1}]]), json!({}));
    assert_failure(&crashed, "agent_failed", "code 1");

    let session =
        host.ask_pair(json!([[{"stubborn_child": test_env.root.join("b")}, say_opinion("agree")]]), json!({}));
    host.call_tool("close_pair", json!({"session_id": session["session_id"]}));
    wait_until("only the bridge is running", || test_env.list_processes() == [host.pid()]);
}

#[test]
fn orphans_of_a_killed_supervisor_are_killed() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let marker_file = test_env.root.join("stubborn");

    host.ask_pair(json!([[{"stubborn_child": marker_file}, {"hang": true}]]), json!({"wait_ms": 0}));
    wait_until("the grandchild starts", || marker_file.exists());
    let stat = test_env.read_file(format!("/proc/{}/stat", test_env.get_received_params("alpha", "start")[0]["pid"]));
    let supervisor_pid = rustix::process::Pid::from_raw(stat.split(' ').nth(3).unwrap().parse().unwrap()).unwrap();
    rustix::process::kill_process(supervisor_pid, Signal::KILL).unwrap();
    wait_until("only the bridge is running", || test_env.list_processes() == [host.pid()]);
}

#[test]
fn without_a_subreaper_a_detached_grandchild_gets_sigterm_before_sigkill() {
    let test_env = TestEnvironment::new().with_env("ACP_BRIDGE_TEST_NO_SUBREAPER", "1");
    let host = test_env.start_host();
    let marker_file = test_env.root.join("stubborn");

    host.ask_pair(json!([[{"stubborn_child": marker_file}, {"hang": true}]]), json!({"wait_ms": 0}));
    wait_until("the grandchild starts", || marker_file.exists());
    host.send_signal(Signal::KILL);
    wait_until("all processes exit", || test_env.list_processes().is_empty());
    assert_eq!(test_env.read_file(&marker_file), "terminated");
}

#[test]
fn without_a_subreaper_close_does_not_wait_the_full_grace_period_for_a_short_lived_child() {
    let test_env = TestEnvironment::new().with_env("ACP_BRIDGE_TEST_NO_SUBREAPER", "1");
    let script = format!("(trap '' TERM; exec /bin/sleep 0.5) & exec {FAKE_AGENT}");
    let args = json!(["-c", script]);
    test_env.append_user_config(&format!(
        "[agents.wrapped]\ncommand = \"/bin/sh\"\nargs = {args}\nread_only_mode = \"plan\""
    ));
    let host = test_env.start_host();

    // With the defect, every close takes at least the grace period, so one faster close is enough to pass.
    wait_until("a close takes less than the grace period", || {
        let started = std::time::Instant::now();
        let session = host.ask_pair(json!([]), json!({"agent_id": "wrapped"}));
        assert_eq!(host.call_tool("close_pair", json!({"session_id": session["session_id"]}))["status"], "success");
        wait_until("only the bridge is running", || test_env.list_processes() == [host.pid()]);
        started.elapsed().as_secs() < 3
    });
}
