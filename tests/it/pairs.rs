//! Single consultations: the opinion, model selection and failures.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn result_contains_the_opinion_and_usage_metadata() {
    let test_env = TestEnvironment::new();
    let usage = json!([{"model": "title-writer", "token_count": {"outputTokens": 1}},
        {"model": "small-2", "token_count": {"outputTokens": 9}}]);
    let prompt_response =
        json!({"stopReason": "brand_new", "usage": {"inputTokens": 7}, "_meta": {"quota": {"model_usage": usage}}});
    let steps = json!([say_opinion("agree"), {"think": "private"}, {"read": "src/cache.py"}, say_opinion("disagree"),
        {"result": prompt_response}]);

    let result = test_env.start_host().ask_pair(json!([steps]), json!({"context": "It is a hot path."}));
    assert_eq!(result["answer"], build_opinion("disagree"), "narration and reasoning are not the answer");
    let expected_opinion = json!({"stance": "disagree", "summary": "The cache never evicts.", "agreements": [],
        "concerns": ["Memory grows."],
        "recommendation": "Bound it.", "follow_up_questions": [], "evidence": [], "parse_status": "parsed"});
    assert_eq!(result["structured_opinion"], expected_opinion);
    let expected_meta = json!({"elapsed_ms": 0, "stop_reason": "brand_new", "agent_id": "alpha",
        "agent_model": "small-2",
        "usage": {"input_tokens": 7, "cached_read_tokens": 0, "cached_write_tokens": 0, "output_tokens": 0,
            "thought_tokens": 0, "total_tokens": 7},
        "read_only": ["gate"], "denied": [], "files_read": ["src/cache.py"],
        "files_opened": ["src/cache.py"]});
    assert_eq!(merge_json(result["meta"].clone(), json!({"elapsed_ms": 0})), expected_meta);
    let prompt = &test_env.get_prompts("alpha")[0];
    assert_contains(prompt, POSITION);
    assert_contains(prompt, "It is a hot path.");
}

#[test]
fn unparsable_answer_is_retried_exactly_once() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();

    let result = host.ask_pair(json!([[{"say": "Looks wrong."}], [say_opinion("disagree")]]), json!({}));
    assert_eq!(result["structured_opinion"]["stance"], "disagree");
    assert_contains(&result["answer"], "Looks wrong.");

    let result =
        host.ask_pair(json!([[{"say": "I agree."}], [{"say": "Yes, I do."}], [say_opinion("agree")]]), json!({}));
    let opinion = &result["structured_opinion"];
    let fields =
        ["parse_status", "stance", "recommendation", "raw_answer"].map(|field| opinion[field].as_str().unwrap());
    assert_eq!(fields, ["fallback", "insufficient_info", "", "I agree.\n\nYes, I do."]);
    assert_eq!(test_env.get_prompts("alpha").len(), 4);
}

#[test]
fn first_answer_is_kept_if_the_retry_crashes() {
    let test_env = TestEnvironment::new();
    let result = test_env.start_host().ask_pair(json!([[{"say": "Looks wrong."}], [{"exit": 1}]]), json!({}));
    assert_eq!(result["structured_opinion"]["raw_answer"], "Looks wrong.");
    assert_contains(&result["warnings"], "exited with code 1");
}

#[test]
fn model_and_effort_come_from_the_call_or_settings_and_are_validated() {
    let test_env = TestEnvironment::new();
    test_env.write_file(".acp_bridge/config.toml", "[agents.alpha]\nmodel = \"large\"\nreasoning = \"high\"\n");
    let host = test_env.start_host();

    assert_eq!(host.ask_pair(json!([]), json!({}))["meta"]["agent_model"], "large");
    assert_eq!(host.ask_pair(json!([]), json!({"model": "SMALL", "effort": "light"}))["meta"]["agent_model"], "small");

    let selected_values: Vec<_> = test_env
        .get_received_params("alpha", "session/set_config_option")
        .iter()
        .map(|params| params["value"].clone())
        .collect();
    assert_eq!(selected_values, ["large", "high", "plan", "small", "low", "plan"]);

    let refused = host.ask_pair(json!([]), json!({"model": "huge"}));
    assert_failure(&refused, "requested_model_unavailable", "small, large");
    assert_eq!(refused["details"]["available_models"], json!(["small", "large"]));
    assert_failure(&host.ask_pair(json!([]), json!({"effort": "max"})), "invalid_effort", "low, high");
    assert_eq!(test_env.get_prompts("alpha").len(), 2);
}

#[test]
fn model_mismatch_produces_a_warning() {
    let test_env = TestEnvironment::new();
    let prompt_response = json!({"stopReason": "end_turn", "_meta": {"quota": {"model_usage": [{"model": "small"}]}}});

    let result = test_env
        .start_host()
        .ask_pair(json!([[say_opinion("agree"), {"result": prompt_response}]]), json!({"model": "large"}));
    assert_eq!(result["meta"]["agent_model"], "small");
    assert_contains(&result["warnings"], "was asked for");
}

#[test]
fn legacy_adapter_is_configured_with_set_model_and_set_mode() {
    let test_env = TestEnvironment::new();
    let modes = json!({"currentModeId": "write", "availableModes": [{"id": "plan"}]});
    let models = json!({"currentModelId": "a", "availableModels": [{"modelId": "a"}, {"modelId": "b", "name": "Bee"}]});
    test_env.define_agent("alpha", json!({"capabilities": {}, "session": {"modes": modes, "models": models}}));
    let host = test_env.start_host();

    let result = host.ask_pair(json!([]), json!({"model": "bee", "files": ["src/cache.py"]}));
    assert_eq!(result["meta"]["agent_model"], "b");
    assert_eq!(test_env.get_received_params("alpha", "session/set_model")[0]["modelId"], "b");
    assert_eq!(test_env.get_received_params("alpha", "session/set_mode")[0]["modeId"], "plan");
    let blocks = &test_env.get_received_params("alpha", "session/prompt")[0]["prompt"];
    assert!(blocks.as_array().unwrap().iter().all(|block| block["type"] == "text"));
    assert_contains(&test_env.get_prompts("alpha")[0], "5\t    return CACHE[key]");
    assert_failure(&host.ask_pair(json!([]), json!({"effort": "high"})), "invalid_effort", "no effort setting");
}

fn build_error_steps(code: i32, message: &str) -> Value {
    json!([{"error": {"code": code, "message": message}}])
}

#[test]
fn failures_are_classified_with_their_fix_and_never_retried() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let response_without_usage = json!({"result": {"stopReason": "end_turn", "usage": null}});
    let system_error =
        json!({"sessionUpdate": "session_info_update", "_meta": {"codex": {"threadStatus": {"type": "systemError"}}}});
    let cases = [
        (build_error_steps(-32000, "Authentication required"), "authentication_required", "sign in"),
        (build_error_steps(400, "model_not_found"), "requested_model_unavailable", "Name a model"),
        (
            json!([{"say": "{\"error\": {\"message\": \"bad thing\"}}"}, response_without_usage]),
            "agent_failed",
            "bad thing",
        ),
        (json!([{"update": system_error}, {"say": "Anything at all"}]), "agent_failed", "Anything at all"),
    ];

    for (steps, kind, expected_text) in &cases {
        let result = host.ask_pair(json!([steps]), json!({}));
        assert_failure(&result, kind, expected_text);
        assert_eq!(result["session_id"], Value::Null);
        assert_eq!(result["answer"], "");
    }

    assert_eq!(test_env.get_prompts("alpha").len(), cases.len());

    let answer_about_errors = json!({"say": r#"{"stance": "agree", "summary": "The quota error is handled."}"#});
    assert_eq!(host.ask_pair(json!([[answer_about_errors, response_without_usage]]), json!({}))["status"], "success");
}

fn find_agent(listing: &Value, id: &str) -> Value {
    listing["agents"].as_array().unwrap().iter().find(|agent| agent["agent_id"] == id).unwrap().clone()
}

#[test]
fn missing_agent_is_listed_with_its_fix() {
    let test_env = TestEnvironment::new().with_env("ACP_BRIDGE_CODEX_COMMAND", "no-such-program");
    let host = test_env.start_host();

    let listing = host.call_tool("list_agents", json!({}));
    assert_eq!(find_agent(&listing, "codex")["available"], false);
    assert_eq!(find_agent(&listing, "alpha")["available"], true);
    assert_contains(&find_agent(&listing, "codex")["fix"], "npm install");
    assert_failure(&host.ask_pair(json!([]), json!({"agent_id": "codex"})), "executable_not_found", "npm install");
}

#[test]
fn answer_that_mentions_errors_succeeds_without_token_usage() {
    let answer = "The rate limit check has an off-by-one error.";
    let turns = json!([[{"say": answer}, {"result": {"stopReason": "end_turn", "usage": null}}]]);
    assert_eq!(TestEnvironment::new().start_host().ask_pair(turns, json!({"blind": true}))["blind_answer"], answer);
}

/// Has the agent log a rate limit, then `last_error` with a stack trace, and exit.
fn crash_agent(host: &Host, last_error: &str) -> Value {
    let log = format!("rate limit hit, retrying\nok\n{last_error}\n    at a\n    at b\n    at c\n\nNode.js v22\n");
    host.ask_pair(json!([[{"stderr": log}, {"exit": 1}]]), json!({}))
}

#[test]
fn crash_is_classified_by_the_last_error_on_stderr() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();

    assert_failure(&crash_agent(&host, "TypeError: x is undefined"), "agent_failed", "code 1");
    assert_failure(&crash_agent(&host, "Error: not logged in"), "authentication_required", "code 1");
}

#[test]
fn model_switch_by_the_agent_is_reported() {
    let options = json!([{"id": "model", "category": "model", "currentValue": "small"}]);
    let switch = json!({"update": {"sessionUpdate": "config_option_update", "configOptions": options}});

    let result = TestEnvironment::new()
        .start_host()
        .ask_pair(json!([[switch, say_opinion("agree")]]), json!({"model": "large"}));
    assert_eq!(result["meta"]["agent_model"], "small");
    assert_contains(&result["warnings"], "was asked for, but");
}

#[test]
fn mode_matches_case_insensitively_and_uses_the_agents_spelling() {
    let test_env = TestEnvironment::new();
    let settings = test_env.home.join(".config/acp-bridge/config.toml");
    test_env.write_file(&settings, test_env.read_file(&settings).replace("\"plan\"", "\"Plan\""));

    test_env.start_host().ask_pair(json!([]), json!({}));
    assert_eq!(test_env.get_received_params("alpha", "session/set_config_option")[0]["value"], "plan");
}

#[test]
fn crash_under_an_old_node_reports_the_required_version() {
    let test_env = TestEnvironment::new();
    let error = "SyntaxError: The requested module 'node:zlib' does not provide an export named 'createZstdDecompress'";
    test_env.define_agent("alpha", json!({"on": {"start": [{"stderr": error}, {"exit": 1}]}}));

    assert_failure(&test_env.start_host().ask_pair(json!([]), json!({})), "cli_incompatible", "Node 26");
}

#[test]
fn credential_in_an_answer_is_redacted_from_the_result_and_stored_file() {
    const KEY: &str = "dummy-0123456789abcdef";
    let answer = json!({"stance": "agree", "summary": format!("The key is {KEY}.")});
    let turns = json!([[{"say": format!("{}{answer}", "Long. ".repeat(10_000))}]]);

    for (variable, is_shown) in [("MY_API_KEY", false), ("MY_COLOUR", true)] {
        let test_env = TestEnvironment::new().with_env(variable, KEY);
        test_env.define_agent("alpha", json!({"turns": turns}));
        let arguments = build_question(json!([]), json!({"agent_id": "alpha", "prompt": "Well?"}));
        let result = test_env.start_host().call_tool("ask_pair", arguments);
        assert_eq!(result.to_string().contains(KEY), is_shown, "{result}");
        assert_eq!(test_env.read_file(result["full_result_path"].as_str().unwrap()).contains(KEY), is_shown);
    }
}
