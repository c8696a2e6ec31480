//! Records in storage format 1. Every later release must read them, directly or through a migration.

use serde_json::{Value, json};

use crate::support::*;

const ID: &str = "0b672a02-dc72-41e7-9e9b-214e7439c1ac";

fn write_record(test_env: &TestEnvironment, path: &str, record: Value) {
    test_env.write_file(
        test_env.home.join(".local/state/acp-bridge").join(path),
        json!({"format": 1, "record": record}).to_string(),
    );
}

#[test]
fn format_1_jobs_of_each_kind_are_listed_returned_and_printed() {
    let test_env = TestEnvironment::new();
    for line in include_str!("results-format-1.jsonl").lines() {
        let stored: Value = serde_json::from_str(&line.replace("\"ID\"", &format!("{ID:?}"))).unwrap();
        let job = json!({"tool": stored["tool"], "project": test_env.project, "agents": ["alpha"], "about": "Well?",
            "started_at": 1});
        write_record(&test_env, &format!("jobs/{ID}/job.json"), job);
        write_record(
            &test_env,
            &format!("jobs/{ID}/result.json"),
            json!({"result": stored["result"], "user_request": "Ask."}),
        );

        let result = test_env.start_host().call_tool("wait_job", json!({"job_id": ID}));
        assert_eq!(result, merge_json(stored["result"].clone(), json!({"project": test_env.project})));
        assert_contains(&run_cli(&test_env, &["jobs", ID]).stdout, stored["shows"].as_str().unwrap());

        let listing = capture_transcript(&test_env, &["jobs"]);
        assert!(listing.starts_with(&ID[..8]), "{listing}");
        assert!(listing.contains("Well?"), "{listing}");
    }
}

#[test]
fn format_1_session_is_restored() {
    let test_env = TestEnvironment::new();
    let project = json!({"root": test_env.project, "cwd": test_env.project, "read_roots": []});
    let session = json!({"agent_id": "alpha", "project": project, "loads_as": "theirs", "model": "large",
        "effort": "high",
        "has_seen_code": true, "idle_timeout": {"secs": 1800, "nanos": 0}});
    write_record(&test_env, &format!("sessions/{ID}/session.json"), session);

    let result = test_env.start_host().continue_pair(&json!({"session_id": ID}), json!([]));
    assert_eq!(result["meta"]["agent_model"], "large");
    assert_eq!(test_env.get_received_params("alpha", "session/load")[0]["sessionId"], "theirs");
}
