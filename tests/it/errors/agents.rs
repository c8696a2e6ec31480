//! Errors of the `agents` module and those below it.

use serde_json::json;

use crate::support::*;
use crate::workers::{build_analyze_args, create_worker_env};

#[test]
fn a_program_name_resolves_to_the_built_in_agent_id() {
    let test_env = TestEnvironment::new();
    test_env.define_agent("gemini-cli", json!({}));

    let result = test_env.start_host().ask_pair(json!([]), json!({"agent_id": " Gemini"}));

    assert_ne!(result["error"], "unknown_agent", "{result}");
    assert_eq!(result["agent_id"], "gemini-cli", "{result}");
}

#[test]
fn a_user_defined_agent_takes_precedence_over_an_alias() {
    let test_env = TestEnvironment::new();
    test_env.define_agent("claude", json!({}));

    let result = test_env.start_host().ask_pair(json!([]), json!({"agent_id": "claude"}));

    assert_eq!(result["status"], "success", "{result}");
    assert_eq!(result["agent_id"], "claude");
}

#[test]
fn settings_under_an_alias_apply_to_the_built_in_agent() {
    let test_env = TestEnvironment::new();
    test_env.append_user_config("[agents.claude]\nmodel = 7\n");

    let result = test_env.start_host().ask_pair(json!([]), json!({"agent_id": "claude-code"}));

    assert_failure(&result, "config_invalid", "`agents.claude.model` is not valid");
}

#[test]
fn an_unknown_agent_failure_lists_only_installed_agents() {
    let test_env = TestEnvironment::new();

    let result = test_env.start_host().ask_pair(json!([]), json!({"agent_id": "nobody"}));

    assert_failure(&result, "unknown_agent", "Use one of: alpha, beta.");
    assert_eq!(result["details"]["available_agents"], json!(["alpha", "beta"]));
}

#[test]
fn a_settings_path_that_is_a_directory_is_reported_as_such() {
    let test_env = TestEnvironment::new();
    test_env.write_file(".acp_bridge/config.toml/file", "");

    let result = test_env.start_host().ask_pair(json!([]), json!({}));

    assert_failure(&result, "config_invalid", "config.toml cannot be read: it is not a regular file");
}

#[test]
fn invalid_agy_settings_fail_the_job_instead_of_dropping_the_deny_rules() {
    let test_env = create_worker_env();
    test_env.write_file(test_env.home.join(".gemini/antigravity-cli/settings.json"), r#"{"permissions": {"deny": ["#);

    let result = test_env.start_host().call_tool("antigravity_run", build_analyze_args(json!([]), json!({})));

    assert_failure(&result, "config_invalid", "settings.json is not a valid JSON object");
}

#[test]
fn a_job_whose_session_record_cannot_be_saved_succeeds_with_a_warning() {
    let test_env = create_worker_env();
    test_env.write_file(test_env.get_state_directory().join("conversations"), "");

    let result = test_env.start_host().call_tool("codex_run", build_analyze_args(json!([]), json!({})));

    assert_eq!(result["status"], "success", "{result}");
    assert_contains(&result["warnings"], "may not be resumable");
}
