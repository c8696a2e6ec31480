//! Sessions, used agents, quota and usage.

use std::fs;

use serde_json::{Value, json};

use super::scenario::{Scenario, get_only_entry, get_unix_time, read_json, replace_json_value};
use crate::support::{FAKE_AGENT, assert_failure, parse_json, run_cli, wait_until};

const SECONDS_PER_DAY: u64 = 24 * 60 * 60;

#[test]
fn a_session_is_continued_with_its_model_and_its_diff() {
    let scenario = Scenario::install("pairs");
    let test_env = &scenario.test_env;
    let session_id = scenario.get_id("session");
    let session = read_json(&scenario.get_state_path(&format!("sessions/{session_id}/session.json")));
    // Only the stored diff contains this line.
    let evidence = json!({"path": "src/cache.py", "line": 1, "quote": "CACHE = {}"});
    let opinion = json!({"stance": "agree", "summary": "Fine.", "recommendation": "Merge it.", "evidence": [evidence]});

    let turns = json!([[{"say": opinion.to_string()}]]);
    let result = test_env.start_host().continue_pair(&json!({"session_id": session_id}), turns);

    assert_eq!(result["meta"]["agent_model"], "large", "{result}");
    assert_eq!(result["structured_opinion"]["evidence"][0]["check"], "removed");
    assert_eq!(test_env.get_received_params("alpha", "session/load")[0]["sessionId"], session["record"]["loads_as"]);
}

#[test]
fn a_used_agent_is_prestarted() {
    let test_env = Scenario::install("pairs").test_env.with_env("ACP_BRIDGE_PRESTART", "true");

    let host = test_env.start_host();
    host.call_tool("list_agents", json!({}));

    wait_until("alpha is prestarted", || !test_env.get_received_params("alpha", "initialize").is_empty());
}

#[test]
fn an_agent_with_an_exhausted_quota_is_not_called() {
    let scenario = Scenario::install("pairs");
    let quota_path = get_only_entry(&scenario.get_state_path("quota"));
    replace_json_value(&quota_path, "/record/until/secs_since_epoch", get_unix_time() + SECONDS_PER_DAY);
    // The record's file name is a hash of the agent's id, arguments and environment, so `gamma` has no arguments.
    scenario
        .test_env
        .append_user_config(&format!("[agents.gamma]\ncommand = {FAKE_AGENT:?}\nread_only_mode = \"plan\""));

    let result = scenario.test_env.start_host().ask_pair(json!([]), json!({"agent_id": "gamma", "model": "large"}));

    assert_failure(&result, "quota_exhausted", "Resets in 2h");
    assert_eq!(result["details"]["remembered"], true);
}

#[test]
fn usage_records_are_counted() {
    let scenario = Scenario::install("pairs");
    let stored_path = get_only_entry(&scenario.get_state_path("usage"));
    let now = get_unix_time();
    let mut lines = String::new();
    for line in fs::read_to_string(&stored_path).unwrap().lines() {
        let mut record: Value = parse_json(line);
        record["at"] = now.into();
        lines += &format!("{record}\n");
    }
    fs::remove_file(&stored_path).unwrap();
    fs::write(stored_path.with_file_name(format!("{}.jsonl", now / SECONDS_PER_DAY)), &lines).unwrap();

    let report = parse_json(&run_cli(&scenario.test_env, &["usage", "--days", "1", "--json"]).stdout);

    let totals = report["totals"].as_array().unwrap();
    let beta_total = totals.iter().find(|total| total["agent_id"] == "beta").unwrap();
    assert_eq!([&beta_total["turns"], &beta_total["usage"]["total_tokens"]], [2, 240], "{report}");
}
