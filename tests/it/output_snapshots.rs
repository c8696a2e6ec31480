//! Snapshots of tool results and command output. `INSTA_UPDATE=always cargo test output_snapshots` accepts a change.

use serde_json::{Value, json};

use crate::support::*;
use crate::workers::{self, build_analyze_args, build_check_command, build_implement_args};

fn assert_json_snapshot(name: &str, test_env: &TestEnvironment, mut results: Value) {
    results.sort_all_objects();
    assert_output_snapshot(name, test_env, &format!("{results:#}"));
}

fn say_full_opinion() -> Value {
    let evidence = json!([{"concern": 0, "path": "src/cache.py", "line": 9, "quote": "return CACHE[key]"},
        {"path": "src/cache.py", "line": 2, "quote": "MAX_SIZE = None"}]);
    let opinion = json!({"stance": "disagree", "summary": "A miss throws.", "agreements": ["It is small."],
        "concerns": ["It throws.", "It grows."], "evidence": evidence, "recommendation": "Use lru_cache.",
        "follow_up_questions": ["Who calls it?"]});
    json!({"say": opinion.to_string()})
}

/// `alpha` and `beta` disagree with the caller, and `gamma` crashes.
fn create_panel_env() -> TestEnvironment {
    let test_env = TestEnvironment::new();
    test_env.define_agent("alpha", json!({"turns": [[say_full_opinion()]]}));
    test_env.define_agent("beta", json!({"turns": [[say_full_opinion()]]}));
    test_env.define_agent("gamma", json!({"turns": [[{"stderr": "boom"}, {"exit": 1}]]}));
    test_env
}

fn build_out_of_scope_steps() -> Value {
    json!([{"write": "src/new.py", "text": "x"}, {"write": "stray.txt", "text": "y"},
        {"say": "Added it.\nTests or checks run: none\nConcerns or blockers: It is untested."}])
}

#[test]
fn tool_list_matches_snapshot() {
    let test_env = TestEnvironment::new();
    assert_json_snapshot("tools", &test_env, test_env.start_host().call_method("tools/list", json!({})));
}

#[test]
fn pair_results_match_snapshot() {
    let test_env = create_panel_env();
    let host = test_env.start_host();

    let first_result =
        host.ask_pair(json!([[{"say": "It throws."}], [say_full_opinion()]]), json!({"blind": true, "odd": 1}));
    let panel_args = json!({"agent_ids": ["alpha", "beta", "gamma"], "prompt": "Well?", "rounds": 2});
    let running = host.ask_pair(json!([[{"sleep": 600_000}]]), json!({"wait_ms": 0}));
    wait_until("the pair is prompted", || test_env.get_prompts("alpha").len() == 3);
    let job_args = json!({"job_id": running["job_id"]});
    let results = json!([
        host.call_tool("list_agents", json!({})),
        first_result,
        host.continue_pair(&first_result, json!([[{"say": "No idea."}], [{"say": "None."}]])),
        host.call_tool("close_pair", json!({"session_id": first_result["session_id"]})),
        host.call_tool("consult_panel", build_question(json!([]), panel_args)),
        host.call_tool("wait_job", merge_json(job_args.clone(), json!({"wait_ms": 0}))),
        host.call_tool("cancel_job", job_args.clone()),
        host.call_tool("wait_job", job_args),
        host.ask_pair(json!([]), json!({"agent_id": "nobody"})),
    ]);
    assert_json_snapshot("pairs", &test_env, results);
}

#[test]
fn worker_results_match_snapshot() {
    let test_env = workers::create_worker_env();
    let host = test_env.start_host();
    let checks = json!({"verify_commands": [build_check_command(json!([{"exit": 3}]))]});

    let job = host.call_tool("codex_run", build_implement_args(build_out_of_scope_steps(), checks));
    let results = json!([
        job,
        host.call_tool("undo_job", json!({"job_id": job["job_id"]})),
        host.call_tool(
            "delegate",
            build_analyze_args(json!([[{"say": "It is small."}]]), json!({"agent_id": "alpha"}))
        ),
        host.call_tool("antigravity_run", build_analyze_args(json!([{"say": "It is small."}]), json!({}))),
    ]);
    assert_json_snapshot("workers", &test_env, results);
}

#[test]
fn bridge_status_matches_snapshot() {
    let test_env = workers::create_worker_env();
    let host = test_env.start_host();

    host.ask_pair(json!([]), json!({}));
    let mut status = host.call_tool("bridge_status", json!({}));
    // Whether a sandbox can start depends on the machine.
    (status["os_sandbox"]["available"], status["os_sandbox"]["reason"]) = (Value::Null, Value::Null);
    assert_json_snapshot("status", &test_env, status);
}

#[test]
fn consultation_output_matches_snapshot() {
    let test_env = create_panel_env();
    let transcripts = [
        capture_transcript(&test_env, &["ask", "alpha", "Well?", "-p", "Fine."]),
        capture_transcript(&test_env, &["panel", "-aalpha,beta,gamma", "Well?", "-p", "Fine."]),
        capture_transcript(&test_env, &["ask", "nobody", "Well?", "-p", "Fine."]),
    ];
    assert_output_snapshot("consultation_screens", &test_env, &transcripts.concat());
}

#[test]
fn job_output_matches_snapshot() {
    let test_env = workers::create_worker_env();
    let goal = format!("Add it. <<{}>>", build_out_of_scope_steps());
    let failing_check = build_check_command(json!([{"stderr": "no"}, {"exit": 3}]));

    let run_transcript = capture_transcript(&test_env, &["run", &goal, "--allow", "src", "--verify", &failing_check]);
    let id = parse_json(&run_cli(&test_env, &["jobs", "--json"]).stdout)["jobs"][0]["job_id"].take();
    let id = id.as_str().unwrap();
    let transcripts = [
        run_transcript,
        capture_transcript(&test_env, &["jobs"]),
        capture_transcript(&test_env, &["jobs", id]),
        capture_transcript(&test_env, &["undo", id]),
    ];
    assert_output_snapshot("job_screens", &test_env, &transcripts.concat());
}

#[test]
fn doctor_and_help_output_match_snapshots() {
    let test_env = workers::create_worker_env();
    let doctor = capture_transcript(&test_env, &["doctor"]).replace(test_env.run_git(&["--version"]).trim(), "GIT");
    assert_output_snapshot("doctor_screen", &test_env, &doctor);
    assert_output_snapshot("help_screen", &test_env, &capture_transcript(&test_env, &["--help"]));
}
