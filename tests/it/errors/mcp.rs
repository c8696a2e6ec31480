//! Errors of the `mcp` module and those below it.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::*;

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;

const HANDSHAKE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test-host","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
"#;

/// Returns the commands of the main server and of the reader server.
fn create_server_commands(test_env: &TestEnvironment) -> [Command; 2] {
    let project = json!({"root": test_env.project, "cwd": test_env.project, "read_roots": []});
    let mut reader = test_env.create_bridge_command();
    reader.arg("serve-reader").arg(project.to_string());
    [test_env.create_bridge_command(), reader]
}

/// Sends the handshake and `input` to `server`, and closes its stdin. Returns its output lines after the handshake.
fn exchange_lines(mut server: Command, input: &[u8]) -> Vec<String> {
    let mut child = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&[HANDSHAKE.as_bytes(), input].concat()).unwrap();

    let stdout = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    stdout.lines().skip(1).map(str::to_owned).collect()
}

/// Returns a `ping` request whose last member is its `id`.
fn build_ping(id_json: &str, value_json: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":"ping","params":{{"value":{value_json}}},"id":{id_json}}}"#)
}

#[test]
fn invalid_request_gets_an_error_with_its_id() {
    let cases = [
        (build_ping("1", &("[".repeat(200) + &"]".repeat(200))), PARSE_ERROR, "recursion limit"),
        (build_ping("2", "1e999"), PARSE_ERROR, "out of range"),
        (build_ping("3", &json!("x".repeat(17 << 20)).to_string()), INVALID_REQUEST, "limit is 16777216"),
        (build_ping("4", &json!({"nested": vec![[1]; 15_000]}).to_string()), INVALID_REQUEST, "limit is 20000"),
        (r#"{"jsonrpc":"1.0","id":5,"method":"ping"}"#.into(), INVALID_REQUEST, "`jsonrpc`"),
        (r#"{"jsonrpc":"2.0","id":6,"method":7}"#.into(), INVALID_REQUEST, "`method`"),
        (r#"{"jsonrpc":"2.0","id":7}"#.into(), INVALID_REQUEST, "JSON-RPC"),
        (r#"{"jsonrpc":"2.0","id":8,"method":"pi"#.into(), PARSE_ERROR, "EOF"),
    ];
    let input = cases.iter().map(|(request, ..)| request.as_str()).collect::<Vec<_>>().join("\n");

    let test_env = TestEnvironment::new();
    for server in create_server_commands(&test_env) {
        let lines = exchange_lines(server, input.as_bytes());

        assert_eq!(lines.len(), cases.len(), "{lines:?}");
        for (id, (line, (_, expected_code, expected_text))) in (1..).zip(lines.iter().zip(&cases)) {
            let response: Value = serde_json::from_str(line).unwrap();
            assert_eq!(response["id"], id);
            assert_eq!(response["error"]["code"], *expected_code, "{line}");
            assert_contains(&response["error"]["message"], expected_text);
        }
    }
}

#[test]
fn unsupported_id_is_repeated_verbatim() {
    let ids = ["1.5", "null", "99999999999999999999999", "1e999", r#""\ud83d""#];
    let input = ids.map(|id| build_ping(id, "0")).join("\n");

    let lines = exchange_lines(TestEnvironment::new().create_bridge_command(), input.as_bytes());

    assert_eq!(lines.len(), ids.len(), "{lines:?}");
    for (line, id) in lines.iter().zip(ids) {
        assert!(line.contains(&format!(r#""id":{id},"error""#)), "{line}");
    }
}

#[test]
fn invalid_unicode_batches_and_an_unterminated_line_get_results() {
    let mut input =
        format!("{}\n[{},{}]\n", build_ping("1", r#""\ud83d""#), build_ping("2", "0"), build_ping("3", "0"))
            .into_bytes();
    input.extend(b"{\"jsonrpc\":\"2.0\",\"id\":4,\"method\":\"ping\",\"params\":{\"value\":\"\xff\"}}\n");
    // None of these gets a response.
    input.extend(b"not JSON\n{\"jsonrpc\":\"2.0\",\"method\":\"notifications/cancelled\",\"params\":1e999}\n");
    input.extend(b"{\"jsonrpc\":\"2.0\",\"id\":9,\"result\":1e999}\n");
    input.extend(build_ping("5", "0").as_bytes());

    let test_env = TestEnvironment::new();
    for server in create_server_commands(&test_env) {
        let mut responses: Vec<Value> =
            exchange_lines(server, &input).iter().map(|line| serde_json::from_str(line).unwrap()).collect();
        responses.sort_by_key(|response| response["id"].as_u64());

        let expected: Vec<_> = (1..=5).map(|id| json!({"jsonrpc": "2.0", "id": id, "result": {}})).collect();
        assert_eq!(responses, expected);
    }
}

#[test]
fn long_list_inside_a_string_is_rejected() {
    let test_env = TestEnvironment::new();
    let files_json = json!(vec![1; 30_000]).to_string();

    let result = test_env.start_host().ask_pair(json!([]), json!({"files": files_json}));

    assert_failure(&result, "invalid_argument", "more than 20000 JSON values");
}

/// Starts a server whose working directory is the home directory, as desktop hosts do.
fn start_stateless_host(test_env: &TestEnvironment) -> Host {
    let mut command = test_env.create_bridge_command();
    command.current_dir(&test_env.home);
    Host::start(command, |_, _| json!({}))
}

/// Returns `call` with the state of `input_required`, and `response` as the answer to its one request for `method`.
fn build_repeated_call(call: &Value, input_required: &Value, method: &str, response: Value) -> Value {
    let (key, input_request) = input_required["inputRequests"].as_object().unwrap().iter().next().unwrap();
    assert_eq!(input_request["method"], method);

    merge_json(call.clone(), json!({"requestState": input_required["requestState"], "inputResponses": {key: response}}))
}

fn build_roots_response(directory: &Path) -> Value {
    json!({"roots": [{"uri": url::Url::from_file_path(directory).unwrap().as_str()}]})
}

#[test]
fn stateless_host_is_asked_for_roots_and_then_for_consent() {
    let test_env = TestEnvironment::new();
    let host = start_stateless_host(&test_env);
    let call = json!({
        "name": "ask_pair",
        "arguments": build_question(json!([[say_opinion("agree")]]), json!({"agent_id": "alpha"})),
        "_meta": build_protocol_meta(json!({"roots": {}, "elicitation": {"form": {}}})),
    });

    let roots_request = host.call_method("tools/call", call.clone());
    let with_roots = build_repeated_call(&call, &roots_request, "roots/list", build_roots_response(&test_env.project));
    let consent_request = host.call_method("tools/call", with_roots);
    let with_consent = build_repeated_call(&call, &consent_request, "elicitation/create", json!({"action": "accept"}));
    let result = host.wait_for_result(host.send_request("tools/call", with_consent));

    assert_eq!(result["status"], "success", "{result}");
    assert_eq!(result["project"], json!(test_env.project));
}

#[test]
fn stateless_host_that_lists_no_roots_gets_a_result_with_a_warning() {
    let test_env = TestEnvironment::new();
    let host = start_stateless_host(&test_env);
    let call =
        json!({"name": "wait_job", "arguments": {"job_id": "0"}, "_meta": build_protocol_meta(json!({"roots": {}}))});

    let roots_request = host.call_method("tools/call", call.clone());
    let repeated_call = build_repeated_call(&call, &roots_request, "roots/list", json!({}));
    let result = host.wait_for_result(host.send_request("tools/call", repeated_call));

    assert_contains(&result["warnings"], "has not listed its roots");
}
