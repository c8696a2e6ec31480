//! `delegate` with an ACP agent as the worker.

use serde_json::{Value, json};

use super::{assert_outcome, build_analyze_args, build_implement_args, create_worker_env};
use crate::support::{Host, assert_contains, assert_failure, merge_json};

/// Builds a step that requests permission to edit `path`, and writes it if permitted.
fn build_edit_step(path: &str) -> Value {
    json!({"ask": {"kind": "edit", "title": "Edit", "locations": [{"path": path}]},
           "allowed": [{"write": path, "text": "new\n"}]})
}

fn select_alpha(overrides: Value) -> Value {
    merge_json(json!({"agent_id": "alpha"}), overrides)
}

#[test]
fn out_of_scope_edit_is_denied_with_a_reason_and_the_job_continues() {
    let test_env = create_worker_env();
    let host = test_env.start_host();
    let turns = json!([[build_edit_step("README.md"), build_edit_step("src/keep.py"), build_edit_step("src/a.py")],
        [{"say": "Did what I could."}]]);

    let arguments = build_implement_args(turns, select_alpha(json!({"no_touch": ["src/keep.py"]})));
    let result = host.call_tool("delegate", arguments);
    assert_outcome(&result, "success");
    assert_eq!(result["files_changed"], json!(["src/a.py"]));
    assert_eq!(result["summary"], "Did what I could.");
    assert_eq!(result["denied"].as_array().unwrap().len(), 2);
    assert_contains(&test_env.get_prompts("alpha")[1], "outside the job's scope");

    let undone = host.call_tool("undo_job", json!({"job_id": result["job_id"]}));
    assert_eq!(undone["removed"], json!(["src/a.py"]));
    assert_eq!(test_env.run_git(&["status", "--porcelain"]), "");
}

#[test]
fn review_mode_is_pinned_read_only_and_denies_edits() {
    let test_env = create_worker_env();
    let turns = json!([[build_edit_step("src/a.py"), {"say": "One defect."}]]);

    let arguments = build_analyze_args(turns, select_alpha(json!({"mode": "review", "allowed_paths": ["src"]})));
    let result = test_env.start_host().call_tool("delegate", arguments);
    assert_outcome(&result, "success");
    assert_contains(&result["read_only"], "gate");
    assert_eq!(test_env.get_received_params("alpha", "session/set_config_option").pop().unwrap()["value"], "plan");
    assert_eq!(test_env.run_git(&["status", "--porcelain"]), "");
}

fn delegate_edit(host: &Host, overrides: Value) -> Value {
    let arguments = build_implement_args(json!([[build_edit_step("src/a.py")]]), select_alpha(overrides));
    host.call_tool("delegate", arguments)
}

#[test]
fn model_and_effort_are_validated_before_the_agent_is_prompted() {
    let test_env = create_worker_env();
    let host = test_env.start_host();

    assert_failure(&delegate_edit(&host, json!({"model": "huge"})), "requested_model_unavailable", "small, large");
    assert_failure(&delegate_edit(&host, json!({"effort": "max"})), "invalid_effort", "low, high");
    assert_failure(&delegate_edit(&host, json!({"agent_id": "nobody"})), "unknown_agent", "alpha");
    assert!(test_env.get_prompts("alpha").is_empty());
    let result = delegate_edit(&host, json!({"model": "large", "effort": "light"}));
    assert_eq!(result["status"], "success");
    assert_eq!(result["model"], "large");
    assert_eq!(result["effort"], "light");
}

#[test]
fn interrupted_turn_is_not_a_success_and_keeps_its_changes() {
    let test_env = create_worker_env();
    let host = test_env.start_host();
    let turns = json!([[build_edit_step("src/a.py"), {"result": {"stopReason": "max_tokens"}}]]);

    let response = host.call_tool("delegate", build_implement_args(turns, select_alpha(json!({}))));
    assert_outcome(&response, "partial/answer_cut_off");

    let arguments = build_implement_args(json!([[build_edit_step("src/b.py"), {"exit": 9}]]), select_alpha(json!({})));
    let result = host.call_tool("delegate", arguments);
    assert_outcome(&result, "failed/agent_failed");
    assert_eq!(result["files_changed"], json!(["src/b.py"]));
    assert_eq!(result["exit_code"], 9);

    let arguments = build_implement_args(json!([[{"sleep": 60_000}]]), select_alpha(json!({"timeout_ms": 200})));
    let result = host.call_tool("delegate", arguments);
    assert_failure(&result, "timeout", "timeout_ms");
}

#[test]
fn resume_loads_the_session_in_the_same_private_checkout() {
    let test_env = create_worker_env();
    let host = test_env.start_host();
    let isolated = json!({"isolation": "worktree"});

    let arguments = build_implement_args(json!([[build_edit_step("src/a.py")]]), select_alpha(isolated.clone()));
    let first = host.call_tool("delegate", arguments);
    let overrides = merge_json(isolated, json!({"resume": first["job_id"]}));
    let arguments = build_implement_args(json!([[build_edit_step("src/b.py"), {"say": "Again."}]]), overrides);
    let second = host.call_tool("delegate", arguments);
    assert_eq!(second["files_changed"], json!(["src/b.py"]));
    assert_eq!(second["summary"], "Again.");
    assert_eq!(
        test_env.get_received_params("alpha", "session/load")[0]["cwd"],
        test_env.get_received_params("alpha", "session/new")[0]["cwd"]
    );

    test_env.define_agent("alpha", json!({"capabilities": {}}));
    let result = host.call_tool("delegate", build_analyze_args(json!([]), json!({"resume": second["job_id"]})));
    assert_outcome(&result, "failed/session_lost");
}

#[test]
fn agent_specific_effort_is_accepted_for_workers_and_pairs() {
    let test_env = create_worker_env();
    let effort = json!({"id": "effort", "category": "thought_level", "currentValue": "minimal",
        "options": [{"value": "minimal"}, {"value": "high"}]});
    let session_options = json!({"sessionId": "one", "configOptions": [effort]});
    test_env.define_agent(
        "alpha",
        json!({"session": session_options, "on": {"session/set_config_option": [{"result": session_options}]}}),
    );
    let host = test_env.start_host();
    let overrides = json!({"agent_id": "alpha", "effort": "Minimal"});

    assert_eq!(host.ask_pair(json!([]), overrides.clone())["status"], "success");
    let result = host.call_tool("delegate", build_analyze_args(json!([[{"say": "Done."}]]), overrides));
    assert_eq!(result["effort"], "minimal");
}
