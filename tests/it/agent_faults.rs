//! Agents that violate the protocol, exceed the output limit, hang or crash.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn non_protocol_output_and_unknown_messages_are_ignored() {
    let test_env = TestEnvironment::new();
    test_env.define_agent("alpha", json!({"on": {"start": [{"stdout": "Welcome!\n\n[1]\nLoading... "}]}}));
    let invalid_output = json!([
        {"stdout_bytes": [255, 254, 10]},
        {"stdout": "{\"jsonrpc\":\"2.0\",\"method\":\"auth/status_update\",\"params\":{}}\n"},
        {"stdout": "{\"jsonrpc\":\"2.0\",\"id\":\"x\",\"method\":\"fs/write_text_file\",\"params\":{}}\n"},
        {"stdout": "{\"jsonrpc\":\"2.0\",\"id\":\"nobody asked\",\"result\":{}}\n"},
        {"update": {"sessionUpdate": "brand_new"}},
        {"update": 7},
        {"stderr": "x", "width": 1_000_000, "times": 20},
        say_opinion("partial"),
    ]);

    let result = test_env.start_host().ask_pair(json!([invalid_output]), json!({}));
    assert_eq!(result["structured_opinion"]["stance"], "partial");
}

/// Builds a consultation in which the agent writes to stderr, runs `step` and hangs.
fn build_fault_args(step: &Value) -> Value {
    build_question(
        json!([[{"stderr": "final line\n"}, {"sleep": 100}, step, {"hang": true}]]),
        json!({"agent_id": "alpha"}),
    )
}

#[test]
fn each_fault_is_classified_and_other_sessions_are_unaffected() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();

    let other_session = host.ask_pair(json!([]), json!({"agent_id": "beta"}));
    let cases = [
        (json!({"exit": 7}), "agent_failed", "exited with code 7"),
        (json!({"close_stdout": true}), "agent_failed", "closed its output"),
        (
            json!({"stdout": "{\"jsonrpc\":\"2.0\",\"id\":3,\"result\":{\"stopRe\n"}),
            "output_parse_failed",
            "not valid ACP",
        ),
        (json!({"result": "garbage"}), "output_parse_failed", "not valid ACP"),
        (json!({"error": "garbage"}), "output_parse_failed", "not valid ACP"),
        (json!({"say": "x", "width": 9_000_000}), "output_too_large", "8 MB"),
        (json!({"stderr": "final line ", "width": 100_000, "times": 10}), "output_too_large", "8 MB"),
    ];
    let calls: Vec<_> = cases.iter().map(|(step, ..)| host.start_call("ask_pair", build_fault_args(step))).collect();

    for (call, (_, kind, expected_text)) in calls.into_iter().zip(&cases) {
        let result = host.wait_for_result(call);
        assert_failure(&result, kind, expected_text);
        assert_contains(&result["stderr_tail"], "final line");
    }

    assert_eq!(host.continue_pair(&other_session, json!([]))["status"], "success");
    wait_until("the agents exit", || {
        test_env.get_received_params("alpha", "start").iter().all(|start| !is_alive(&start["pid"]))
    });
}

#[test]
fn startup_failures_are_classified() {
    let cases = [
        (
            json!([{"stdout": "Enter the authorization code: "}, {"hang": true}]),
            "authentication_required",
            "sign-in prompt",
        ),
        (
            json!([{"stderr": "Open this page to sign in\n"}, {"hang": true}]),
            "authentication_required",
            "sign-in prompt",
        ),
        (json!([{"stderr": "Error: Not logged in\n"}, {"exit": 1}]), "authentication_required", "code 1"),
        (json!([{"stderr": "Unknown argument: acp\n"}, {"exit": 2}]), "cli_incompatible", "Update it"),
        (json!([{"result": {"protocolVersion": 2}}]), "cli_incompatible", "protocol version"),
    ];
    let test_env = TestEnvironment::new();
    for (index, (steps, ..)) in cases.iter().enumerate() {
        test_env.define_agent(&format!("a{index}"), json!({"on": {"initialize": steps}}));
    }
    let host = test_env.start_host();

    let calls: Vec<_> = (0..cases.len())
        .map(|index| host.start_call("ask_pair", build_question(json!([]), json!({"agent_id": format!("a{index}")}))))
        .collect();
    for (call, (_, kind, expected_text)) in calls.into_iter().zip(&cases) {
        assert_failure(&host.wait_for_result(call), kind, expected_text);
    }
}

#[test]
fn credentials_in_agent_errors_are_redacted() {
    let test_env = TestEnvironment::new().with_env("SOME_API_KEY", "sk-0123456789");
    let test_env = test_env.with_env("DB_PASSWORD", "postgres");
    test_env.append_user_config("[agents.alpha.env]\nOWN_TOKEN = \"t0ken-of-its-own\"");
    let error_step =
        json!({"error": {"code": 401, "message": "sk-0123456789 is wrong for postgres, t0ken-of-its-own"}});
    test_env.define_agent("alpha", json!({"turns": [[{"stderr": "using sk-0123456789"}, {"sleep": 100}, error_step]]}));

    let result = test_env.start_host().ask_pair(json!([]), json!({"prompt": "Well?"}));
    assert_failure(&result, "authentication_required", "[SOME_API_KEY] is wrong for postgres, [OWN_TOKEN]");
    assert_eq!(result["stderr_tail"], "using [SOME_API_KEY]");
}

fn start_ask(host: &Host, steps: Value) -> u64 {
    host.start_call("ask_pair", build_question(json!([steps]), json!({"agent_id": "alpha"})))
}

#[test]
fn sign_in_prompt_fails_the_turn_only_if_the_agent_is_otherwise_silent() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let sign_in_prompt = json!({"stderr": "Open this page to sign in\n"});
    let silent_call = start_ask(&host, json!([sign_in_prompt, {"hang": true}]));
    let active_call =
        start_ask(&host, json!([sign_in_prompt, {"think": "Hm."}, {"sleep": 4_000}, say_opinion("agree")]));

    assert_failure(&host.wait_for_result(silent_call), "authentication_required", "sign-in prompt");
    assert_eq!(host.wait_for_result(active_call)["status"], "success");
}

#[test]
fn unresponsive_startup_times_out() {
    let test_env = TestEnvironment::new().with_env("ACP_BRIDGE_OPERATION_TIMEOUT_MS", "200");
    test_env.define_agent("alpha", json!({"on": {"start": [{"hang": true}]}}));
    assert_failure(&test_env.start_host().ask_pair(json!([]), json!({})), "timeout", "operation_timeout_ms");
}

#[cfg(target_os = "linux")]
#[test]
fn memory_stays_bounded_under_400_mb_of_agent_output() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let unknown_request =
        format!("{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"x\",\"params\":[\"{}\"]}}\n", "x".repeat(1_000));

    for (step_name, chunk) in [
        ("say", "x"),
        ("think", "x"),
        ("stdout", "x"),
        ("stdout", "noise\n"),
        ("stdout", &unknown_request),
        ("stderr", "x"),
    ] {
        let output_step = json!({step_name: chunk, "width": 100_000 / chunk.len(), "times": 4_000});
        assert_failure(&host.ask_pair(json!([[output_step, {"hang": true}]]), json!({})), "output_too_large", "8 MB");
    }

    let status = test_env.read_file(format!("/proc/{}/status", host.pid()));
    let peak_kb: u64 = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak_kb < 100_000, "{peak_kb} kB");
}
