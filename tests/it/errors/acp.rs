//! Errors of the `acp` module and those below it.

use serde_json::{Value, json};

use crate::support::*;

/// Runs one turn of `steps` as an analyze job, whose `summary` is the agent's message text.
fn run_turn(steps: Value) -> Value {
    let test_env = TestEnvironment::new();
    test_env.define_agent("alpha", json!({"turns": [steps]}));
    test_env.start_host().call_tool("delegate", json!({"agent_id": "alpha", "mode": "analyze", "goal": "Look."}))
}

fn build_nested_arrays() -> String {
    "[".repeat(500) + &"]".repeat(500)
}

fn build_raw_chunk_step(text_json: &str) -> Value {
    let update = format!(r#"{{"sessionUpdate":"agent_message_chunk","content":{{"type":"text","text":{text_json}}}}}"#);
    json!({"stdout": format!(r#"{{"jsonrpc":"2.0","method":"session/update","params":{{"update":{update}}}}}"#) + "\n"})
}

#[test]
fn unpaired_surrogate_in_an_update_or_a_response_is_replaced() {
    let response = r#"{"jsonrpc":"2.0","id":$ID,"result":{"stopReason":"end_turn","_meta":"\udc00"},"error":null}"#;

    let result = run_turn(json!([build_raw_chunk_step(r#""a\ud83d b""#), {"raw_response": response}, {"hang": true}]));

    assert_eq!(result["summary"], "a\u{fffd} b", "{result}");
}

#[test]
fn unparsable_update_is_reported_as_a_warning() {
    let result = run_turn(json!([build_raw_chunk_step(&build_nested_arrays()), {"say": "Done."}]));

    assert_eq!(result["summary"], "Done.");
    assert_contains(&result, "Skipped an update");
}

#[test]
fn every_request_gets_a_response() {
    let nested_arrays = build_nested_arrays();
    let permission = r#""jsonrpc":"2.0","method":"session/request_permission""#;

    for (request, expected_id, expected_code) in [
        (r#"{"jsonrpc":"2.0","id":1,"method":"unknown"}"#.to_owned(), json!(1), -32601),
        (r#"{"jsonrpc":"2.0","id":1,"method":"x","params":["\ud83d"]}"#.to_owned(), json!(1), -32601),
        (r#"{"id":"a","method":"session/request_permission"}"#.to_owned(), json!("a"), -32600),
        (r#"{"jsonrpc":"2.0","id":2,"method":7}"#.to_owned(), json!(2), -32600),
        (r#"{"jsonrpc":"2.0","id":3}"#.to_owned(), json!(3), -32600),
        (format!(r#"{{{permission},"id":4,"params":7}}"#), json!(4), -32600),
        (format!(r#"{{{permission},"id":1.5,"params":{{}}}}"#), json!(1.5), -32600),
        (format!(r#"{{{permission},"id":{{}},"params":{{}}}}"#), Value::Null, -32600),
        (format!(r#"{{{permission},"params":{nested_arrays},"id":5}}"#), json!(5), -32700),
        (format!(r#"{{{permission},"params":{{"a":NaN}},"id":6}}"#), json!(6), -32700),
        (format!(r#"{{{permission},"params":{{"a":"#), Value::Null, -32700),
        (format!(r#"[{{{permission},"id":7}}]"#), json!(7), -32600),
    ] {
        let result = run_turn(json!([{"raw_request": request}]));

        let response: Value = serde_json::from_str(result["summary"].as_str().unwrap()).unwrap();
        let response = response.get(0).unwrap_or(&response);
        assert_eq!((&response["id"], &response["error"]["code"]), (&expected_id, &json!(expected_code)), "{request}");
    }
}

#[test]
fn malformed_response_fails_the_call_even_if_valid_messages_follow() {
    for response in [
        format!(r#"{{"jsonrpc":"2.0","result":{},"id":$ID}}"#, build_nested_arrays()),
        r#"{"jsonrpc":"2.0","id":$ID,"result":{"method":NaN}}"#.to_owned(),
        r#"{"jsonrpc":"2.0","id":$ID,"error":{"code":99999999999,"message":"x"}}"#.to_owned(),
        r#"{"jsonrpc":"2.0","id":$ID}"#.to_owned(),
        r#"{"id":$ID,"result":{"stopReason":"end_turn"}}"#.to_owned(),
        r#"[{"jsonrpc":"2.0","id":$ID,"result":{}}]"#.to_owned(),
    ] {
        let result = run_turn(json!([{"raw_response": response}, {"think": "Hm."}, {"hang": true}]));

        assert_failure(&result, "output_parse_failed", "not valid ACP");
    }
}

#[test]
fn log_line_with_the_pending_request_id_is_ignored() {
    let result = run_turn(json!([{"raw_response": r#"{"level":"debug","id":$ID}"#}, {"say": "Done."}]));

    assert_eq!(result["summary"], "Done.", "{result}");
}

#[test]
fn generic_error_takes_its_cause_from_the_marked_message() {
    let marker = json!({"sessionUpdate": "x", "_meta": {"codex": {"threadStatus": {"type": "systemError"}}}});
    for (error_type, message, expected_kind) in [
        ("other", "Your credit balance is too low", "quota_exhausted"),
        ("other", "The widget is malformed", "agent_failed"),
        ("contextWindowExceeded", "The widget is too large", "context_too_long"),
    ] {
        let error = json!({"code": -32603, "message": "Internal error", "data": {"codexErrorInfo": error_type}});

        let result = run_turn(json!([{"say": "Looking."}, {"update": marker}, {"say": message}, {"error": error}]));

        assert_failure(&result, expected_kind, message);
        assert_eq!(result["summary"], "Looking.");
    }
}

#[test]
fn missing_conversation_is_session_lost() {
    let lost_thread = json!([{"error": {"code": -32603, "message": "thread not found: 1"}}]);
    let internal_error = json!([{"error": {"code": -32603, "message": "Service failure"}}]);
    let capabilities = json!({"loadSession": true, "sessionCapabilities": {"list": {}}});

    for (steps_by_method, expected_kind) in [
        (json!({"session/set_config_option": lost_thread}), "session_lost"),
        (json!({"session/load": internal_error, "session/list": [{"result": {"sessions": []}}]}), "session_lost"),
        (json!({"session/load": internal_error, "session/list": internal_error}), "agent_failed"),
    ] {
        let test_env = TestEnvironment::new();
        let first_turn = test_env.start_host().ask_pair(json!([]), json!({}));
        test_env.define_agent("alpha", json!({"capabilities": capabilities, "on": steps_by_method}));

        let result = test_env.start_host().continue_pair(&first_turn, json!([]));

        assert_eq!(result["error"], expected_kind, "{result}");
    }
}

#[test]
fn unreadable_instruction_file_is_reported_as_a_warning() {
    let test_env = TestEnvironment::new();
    test_env.append_user_config("[agents.alpha.files]\ninstructions = [\"RULES.md\"]");
    test_env.write_file("RULES.md", vec![b'x'; 17 * 1024 * 1024]);

    let result = test_env.start_host().ask_pair(json!([]), json!({}));

    assert_contains(&result["warnings"], "RULES.md is larger than");
}
