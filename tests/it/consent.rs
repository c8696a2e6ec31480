//! The consent prompt that precedes the first use of an agent's quota.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

/// Starts a host that answers elicitations with `actions` in order. Each answer is delayed so that concurrent calls
/// queue behind it.
fn start_eliciting_host(test_env: &TestEnvironment, actions: &'static [&str]) -> Host {
    let mut actions = actions.iter();
    let host = Host::start(test_env.create_bridge_command(), move |_, _| {
        std::thread::sleep(Duration::from_millis(300));
        json!({"action": actions.next(), "content": {}})
    });
    host.initialize("test-host", json!({"elicitation": {}}));
    host
}

fn build_ask_args() -> Value {
    build_question(json!([]), json!({"agent_id": "alpha"}))
}

fn ask_concurrently(host: &Host) -> [Value; 3] {
    [(); 3].map(|()| host.start_call("ask_pair", build_ask_args())).map(|call| host.wait_for_result(call))
}

#[test]
fn concurrent_calls_share_one_consent_prompt_and_a_later_call_prompts_again() {
    let test_env = TestEnvironment::new();
    let host = start_eliciting_host(&test_env, &["decline", "cancel", "accept"]);

    assert_failure(&host.ask_pair(json!([]), json!({"agent_id": "gamma"})), "unknown_agent", "gamma");

    for refused in ask_concurrently(&host).iter().chain([&host.call_tool("ask_pair", build_ask_args())]) {
        assert_failure(refused, "consent_required", "did not consent");
    }

    assert_eq!(host.get_incoming_params("elicitation/create").len(), 2);
    assert_eq!(test_env.get_received_params("alpha", "start").len(), 0);

    for result in ask_concurrently(&host).iter().chain([&host.call_tool("ask_pair", build_ask_args())]) {
        assert_eq!(result["status"], "success");
    }

    assert_eq!(host.get_incoming_params("elicitation/create").len(), 3);
}

/// Builds the retry of `call` that answers `input_request` with `action`.
fn build_consent_response(call: &Value, input_request: &Value, action: &str) -> Value {
    let key = input_request["inputRequests"].as_object().unwrap().keys().next().unwrap();
    merge_json(
        call.clone(),
        json!({"requestState": input_request["requestState"], "inputResponses": {key: {"action": action}}}),
    )
}

#[test]
fn newest_protocol_returns_the_consent_prompt_as_a_result_once() {
    let test_env = TestEnvironment::new();
    let host = Host::start(test_env.create_bridge_command(), |_, _| unreachable!("the server may send no request"));
    let call = json!({"name": "ask_pair", "arguments": build_ask_args(),
        "_meta": build_protocol_meta(json!({"elicitation": {"form": {}}}))});
    let unsolicited_response = merge_json(
        call.clone(),
        json!({"requestState": "made up", "inputResponses": {"consent": {"action": "accept"}}}),
    );

    let input_request = host.call_method("tools/call", unsolicited_response);
    assert_eq!(input_request["resultType"], "input_required");
    let result =
        host.wait_for_result(host.send_request("tools/call", build_consent_response(&call, &input_request, "decline")));
    assert_failure(&result, "consent_required", "did not consent");

    let input_request = host.call_method("tools/call", call.clone());
    let concurrent_call = host.send_request("tools/call", call.clone());
    assert_eq!(test_env.get_received_params("alpha", "start").len(), 0);

    for id in
        [host.send_request("tools/call", build_consent_response(&call, &input_request, "accept")), concurrent_call]
    {
        assert_eq!(host.wait_for_result(id)["status"], "success");
    }
}

#[test]
fn headless_host_or_host_without_elicitation_is_not_blocked() {
    let plain_env = TestEnvironment::new();
    let claude_env = TestEnvironment::new().with_env("CLAUDE_CODE_ENTRYPOINT", "sdk-cli");
    let codex_env = TestEnvironment::new();
    let exec_meta = json!({"x-codex-turn-metadata": {"turn_trigger": "exec"}});

    for (mut host, meta) in [
        (plain_env.start_host(), json!({})),
        (start_eliciting_host(&claude_env, &[]), json!({})),
        (start_eliciting_host(&codex_env, &[]), exec_meta),
    ] {
        let call =
            host.send_request("tools/call", json!({"name": "ask_pair", "arguments": build_ask_args(), "_meta": meta}));
        assert_eq!(host.wait_for_result(call)["status"], "success");

        host.close_and_wait();
        assert_eq!(host.read_stderr().matches("[acp-bridge] pair-consult invoked: ").count(), 1);
        assert_eq!(host.get_incoming_params("elicitation/create").len(), 0);
    }
}

#[test]
fn immediate_decline_from_a_known_auto_declining_host_does_not_block() {
    for (host_name, entry_point, reply_delay_ms, expected_status) in [
        ("codex-mcp-client", "", 0, "success"),
        ("claude-code", "sdk-ts", 0, "success"),
        ("codex-mcp-client", "", 400, "failed"),
        ("claude-code", "cli", 0, "failed"),
    ] {
        let test_env = TestEnvironment::new().with_env("CLAUDE_CODE_ENTRYPOINT", entry_point);
        let host = Host::start(test_env.create_bridge_command(), move |_, _| {
            std::thread::sleep(Duration::from_millis(reply_delay_ms));
            json!({"action": "decline"})
        });
        host.initialize(host_name, json!({"elicitation": {}}));
        let result = host.call_tool("ask_pair", build_ask_args());
        assert_eq!(result["status"], expected_status, "{host_name} {entry_point}");

        if expected_status == "failed" {
            assert_failure(&result, "consent_required", "`consent = false`");
        }
    }
}

#[test]
fn consent_can_be_disabled() {
    let test_env = TestEnvironment::new().with_env("ACP_BRIDGE_CONSENT", "false");
    let host = start_eliciting_host(&test_env, &[]);

    assert_eq!(host.call_tool("ask_pair", build_ask_args())["status"], "success");
    assert_eq!(host.get_incoming_params("elicitation/create").len(), 0);
}

#[test]
fn consent_delay_counts_against_wait_ms() {
    let test_env = TestEnvironment::new();
    let host = start_eliciting_host(&test_env, &["accept"]);
    let arguments =
        build_question(json!([[{"sleep": 50}, say_opinion("agree")]]), json!({"agent_id": "alpha", "wait_ms": 300}));

    let running = host.call_tool("ask_pair", arguments);
    assert_eq!(running["status"], "running");
    assert_eq!(host.call_tool("wait_job", json!({"job_id": running["job_id"]}))["status"], "success");
}
