//! Long-running calls: waiting, progress, cancellation and stored results.

#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

fn build_job_args(job: &Value) -> Value {
    json!({"job_id": job["job_id"]})
}

fn get_job_directory(test_env: &TestEnvironment, job: &Value) -> PathBuf {
    test_env.get_state_directory().join("jobs").join(job["job_id"].as_str().unwrap())
}

#[test]
fn wait_job_returns_the_same_result_from_every_bridge() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let other_host = test_env.start_host();
    let release_file = test_env.root.join("release");

    let job = host.ask_pair(
        json!([[{"read": "src/cache.py"}, {"await_file": release_file}, say_opinion("partial")]]),
        json!({"wait_ms": 0, "extra": 1}),
    );
    assert_eq!(job["status"], "running");

    let poll_args = merge_json(build_job_args(&job), json!({"wait_ms": 10}));
    wait_until("the activity is reported", || {
        host.call_tool("wait_job", poll_args.clone())["activity"] == "reading src/cache.py"
    });
    assert_eq!(other_host.call_tool("wait_job", poll_args)["status"], "running");

    let pending_call = other_host.start_call("wait_job", build_job_args(&job));
    test_env.write_file(&release_file, "");
    let result = host.call_tool("wait_job", build_job_args(&job));
    assert_eq!(result["structured_opinion"]["stance"], "partial");
    assert_contains(&result["warnings"], "`extra`");
    assert_eq!(other_host.wait_for_result(pending_call), result);
    assert_eq!(host.call_tool("cancel_job", build_job_args(&job))["cancelled"], false);

    drop(host);
    assert_eq!(test_env.start_host().call_tool("wait_job", build_job_args(&job)), result);

    #[cfg(unix)]
    for path in [get_job_directory(&test_env, &job), get_job_directory(&test_env, &job).join("result.json")] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}

#[test]
fn job_fails_when_its_bridge_is_killed() {
    let test_env = TestEnvironment::new();
    let job = test_env.start_host().ask_pair(json!([[{"hang": true}]]), json!({"wait_ms": 0}));
    let result = test_env.start_host().call_tool("wait_job", build_job_args(&job));
    assert_failure(&result, "internal", "ended before the job did");
}

#[test]
fn graceful_shutdown_stores_the_partial_answer() {
    let test_env = TestEnvironment::new();
    let mut host = test_env.start_host();

    let job = host.ask_pair(json!([[{"say": "So far"}, {"sleep": 600_000}]]), json!({"wait_ms": 0}));
    wait_until("the pair writes", || {
        let arguments = merge_json(build_job_args(&job), json!({"wait_ms": 10}));
        host.call_tool("wait_job", arguments)["activity"] == "writing"
    });
    assert!(host.close_and_wait().success());

    let result = test_env.start_host().call_tool("wait_job", build_job_args(&job));
    assert_eq!(result["error"], "cancelled");
    assert_eq!(result["answer"], "So far");
}

#[test]
fn corrupt_record_affects_only_its_job_and_expired_jobs_are_pruned() {
    let test_env = TestEnvironment::new();
    let [corrupt, newer_format, expired, intact] =
        [(); 4].map(|()| test_env.start_host().ask_pair(json!([]), json!({})));
    test_env.write_file(get_job_directory(&test_env, &corrupt).join("result.json"), "{\"form");
    test_env
        .write_file(get_job_directory(&test_env, &newer_format).join("result.json"), r#"{"format": 2, "record": 0}"#);
    backdate_mtime(get_job_directory(&test_env, &expired), std::time::Duration::from_hours(8 * 24));
    let host = test_env.start_host();
    assert_failure(&host.call_tool("wait_job", build_job_args(&corrupt)), "unknown_job", "is damaged");
    assert_failure(&host.call_tool("wait_job", build_job_args(&newer_format)), "unknown_job", "newer acp-bridge");
    assert_failure(&host.call_tool("wait_job", json!({"job_id": "../sessions"})), "unknown_job", "no such job");

    host.ask_pair(json!([]), json!({}));
    wait_until("the expired job is pruned", || !get_job_directory(&test_env, &expired).exists());
    assert_eq!(host.call_tool("wait_job", build_job_args(&intact)), intact);
}

#[test]
fn unwritable_state_directory_returns_the_answer_with_a_warning() {
    let test_env = TestEnvironment::new();
    test_env.write_file(test_env.home.join(".local/state"), "a file where the directory should be");
    let host = test_env.start_host();

    let result = host.ask_pair(json!([[say_opinion("partial")]]), json!({}));
    assert_eq!(result["structured_opinion"]["stance"], "partial");
    assert_contains(&result["warnings"], "result could not be stored");
    assert_eq!(host.call_tool("wait_job", build_job_args(&result)), result);
    assert_eq!(host.continue_pair(&result, json!([]))["status"], "success");
}

fn get_progress(host: &Host) -> Vec<Value> {
    host.get_incoming_params("notifications/progress")
}

#[test]
fn progress_reports_activity_but_not_reasoning() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let release_file = test_env.root.join("release");
    let think_call = json!({"sessionUpdate": "tool_call", "toolCallId": "t", "kind": "think", "title": "PRIVATE"});
    let steps = json!([{"think": "PRIVATE"}, {"update": think_call}, {"sleep": 300}, {"read": "src/cache.py"},
        {"await_file": release_file}, say_opinion("agree")]);
    test_env.define_agent("alpha", json!({"turns": [steps]}));
    let arguments = build_question(json!([]), json!({"agent_ids": ["alpha", "beta"], "prompt": "Well?"}));

    let call = host.send_request(
        "tools/call",
        json!({"name": "consult_panel", "arguments": arguments, "_meta": {"progressToken": 7}}),
    );
    let expected = "1 of 2 done; alpha: reading src/cache.py; beta: done";
    wait_until("progress names the file", || {
        get_progress(&host).iter().any(|notification| notification["message"] == expected)
    });
    test_env.write_file(&release_file, "");
    host.wait_for_result(call);
    assert!(
        get_progress(&host).is_sorted_by(|previous, next| previous["progress"].as_f64() < next["progress"].as_f64())
    );
    assert!(!json!(get_progress(&host)).to_string().contains("PRIVATE"));
}

#[test]
fn host_cancellation_stops_the_turn_and_keeps_the_session_usable() {
    for (blocking_step, expected_start_count) in [(json!({"sleep": 600_000}), 1), (json!({"hang": true}), 2)] {
        let test_env = TestEnvironment::new();
        let host = test_env.start_host();

        let first = host.ask_pair(json!([]), json!({}));
        let call = host.start_continue_pair(&first, json!([[blocking_step]]));
        wait_until("the turn starts", || test_env.get_prompts("alpha").len() == 2);
        host.send_notification("notifications/cancelled", json!({"requestId": call}));
        let result = host.continue_pair(&first, json!([[say_opinion("partial")]]));
        assert_eq!(result["structured_opinion"]["stance"], "partial");
        assert_eq!(test_env.get_received_params("alpha", "session/cancel").len(), 1);
        assert_eq!(test_env.get_received_params("alpha", "start").len(), expected_start_count);
    }
}

#[test]
fn timeout_returns_the_partial_answer_and_cancel_job_cancels() {
    let test_env = TestEnvironment::new().with_env("ACP_BRIDGE_PROMPT_TIMEOUT_MS", "1500");
    let host = test_env.start_host();
    let blocking_turns = json!([[{"say": "So far"}, {"sleep": 600_000}]]);

    let timed_out = host.ask_pair(blocking_turns.clone(), json!({}));
    assert_failure(&timed_out, "timeout", "did not finish in time");
    assert_eq!(timed_out["answer"], "So far");
    assert_eq!(host.continue_pair(&timed_out, json!([]))["status"], "success");

    let job = host.ask_pair(blocking_turns, json!({"wait_ms": 0}));
    assert_eq!(host.call_tool("cancel_job", build_job_args(&job))["cancelled"], true);
    assert_failure(&host.call_tool("wait_job", build_job_args(&job)), "cancelled", "cancelled");
}
