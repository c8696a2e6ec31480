//! Job results, event logs, conversations and resume options.

use std::fs;

use serde_json::json;

use super::scenario::{Scenario, read_json};
use crate::support::{assert_contains, run_cli};
use crate::workers::get_invocations;

#[test]
fn every_stored_result_is_returned_unchanged() {
    for name in ["pairs", "workers", "held", "review"] {
        let scenario = Scenario::install(name);
        let host = scenario.test_env.start_host();

        for entry in fs::read_dir(scenario.get_state_path("jobs")).unwrap() {
            let entry = entry.unwrap();
            let stored = read_json(&entry.path().join("result.json"));

            let result = host.call_tool("wait_job", json!({"job_id": entry.file_name().to_str()}));

            assert_eq!(result, stored["record"]["result"]);
        }
    }
}

#[test]
fn an_event_log_is_shown() {
    let scenario = Scenario::install("workers");

    let output = run_cli(&scenario.test_env, &["logs", &scenario.get_id("implement")]);

    assert_contains(&output.stdout, "src/new/added.py");
    assert_contains(&output.stdout, "1 test failed");
}

#[test]
fn a_job_is_resumed_with_its_conversation_and_options() {
    let scenario = Scenario::install("workers");
    let job_id = scenario.get_id("implement");
    let conversation = read_json(&scenario.get_state_path(&format!("conversations/{job_id}.json")));

    let arguments = json!({"goal": r#"Continue. <<[{"edit": "src/more.py"}]>>"#, "resume": job_id});
    let result = scenario.test_env.start_host().call_tool("codex_run", arguments);

    assert_eq!([&result["mode"], &result["model"], &result["effort"]], ["implement", "gpt-small", "high"], "{result}");
    assert_eq!(result["verification"][0]["output_tail"], "1 test failed");
    // The fake reports 240 tokens for the conversation, of which the stored job used 120.
    assert_eq!(result["usage"]["total_tokens"], 120);

    let invocations = get_invocations(&scenario.test_env, "codex");
    let invocation = invocations.iter().find(|invocation| invocation["prompt"].is_string()).unwrap();
    assert_contains(&invocation["args"], conversation["record"]["session"].as_str().unwrap());
    assert_contains(&invocation["prompt"], "src/vendor");
    assert_contains(&invocation["prompt"], "failed with exit code 1");
}
