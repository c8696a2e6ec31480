//! Selecting the agent, model and effort of a job by role.

use serde_json::{Value, json};

use super::{assert_outcome, build_analyze_args, create_worker_env, get_runs};
use crate::support::{Host, TestEnvironment, assert_contains, assert_failure};

/// Excludes the agents installed on this machine from default selection.
fn disable_builtin_agents(mut test_env: TestEnvironment) -> TestEnvironment {
    let ids = ["CLAUDE_CODE", "CODEX", "GEMINI_CLI", "OPENCODE", "CURSOR", "COPILOT", "QWEN", "CLINE", "VIBE"];
    for id in ids {
        test_env = test_env.with_env(&format!("ACP_BRIDGE_{id}_COMMAND"), "/nowhere/agent");
    }
    test_env
}

fn get_reviewer_agent(host: &Host) -> Value {
    let arguments = json!({});
    host.call_tool("bridge_status", arguments)["roles"]["reviewer"]["agent"].take()
}

#[test]
fn default_roles_select_a_reviewer_from_another_model_family() {
    let claude = env!("CARGO_BIN_EXE_fake-agent");
    let test_env = disable_builtin_agents(create_worker_env()).with_env("ACP_BRIDGE_CLAUDE_CODE_COMMAND", claude);
    let host = test_env.start_host();

    let result = host.call_tool("delegate", build_analyze_args(json!([]), json!({})));
    assert_eq!(result["status"], "success");
    assert_eq!(result["role"], "scout");
    assert_eq!(result["agent_id"], "codex-exec");
    assert_eq!(get_reviewer_agent(&host), "claude-code");

    test_env.append_user_config("[roles.implementer]\nagent = 'claude-code'");
    assert_eq!(get_reviewer_agent(&host), "codex-exec");
}

fn delegate_to_scout(test_env: &TestEnvironment) -> Value {
    let arguments = build_analyze_args(json!([]), json!({"role": "scout"}));
    test_env.start_host().call_tool("delegate", arguments)
}

#[test]
fn antigravity_is_selected_for_a_role_only_explicitly() {
    let test_env = disable_builtin_agents(create_worker_env()).with_env("AGENTBRIDGE_CODEX_BIN", "/nowhere/codex");
    std::fs::remove_file(test_env.home.join(".config/acp-bridge/config.toml")).unwrap();

    assert_failure(&delegate_to_scout(&test_env), "executable_not_found", "[roles.scout] to one of: agy, antigravity");

    crate::support::run_cli(&test_env, &["doctor", "--live"]);
    assert!(get_runs(&test_env, "agy").is_empty());

    test_env.append_user_config("[roles.scout]\nagent = 'agy'");
    assert_outcome(&delegate_to_scout(&test_env), "success");
}

#[test]
fn role_sets_the_model_and_effort_unless_the_call_overrides_them() {
    let test_env = create_worker_env();
    test_env.append_user_config("[agents.codex]\nmodel = 'gpt-large'");
    test_env.append_user_config("[roles.Tester]\nagent = 'Codex Exec'\nmodel = 'gpt-small'\neffort = 'light'");
    let host = test_env.start_host();

    let result = host.call_tool("delegate", build_analyze_args(json!([]), json!({"role": "TESTER", "effort": "high"})));
    assert_eq!(result["provider"], "codex");
    assert_eq!(result["model"], "gpt-small");
    assert_eq!(result["effort"], "high");
    assert_eq!(result["chosen_by"], json!({"model": "role", "effort": "call"}));

    let arguments = build_analyze_args(json!([[{"say": "Hi."}]]), json!({"role": "tester", "agent_id": "alpha"}));
    let result = host.call_tool("delegate", arguments);
    assert_eq!(result["agent_id"], "alpha");
    assert_eq!(result["model"], "small");
    assert_contains(&result["warnings"], "was ignored");
}

#[test]
fn unusable_role_error_lists_the_alternatives() {
    let test_env = disable_builtin_agents(create_worker_env());
    test_env.append_user_config(
        "[roles.scout]\nagent = 'gemini-cli'\n[roles.typo]\nagent = 'codx'\n[roles.bare]\nmodel = 'm'",
    );
    test_env.append_user_config("[roles.dated]\nagent = 'codex-exec'\nmodel = 'gpt-gone'");
    let host = test_env.start_host();

    for (role, kind, expected_text) in [
        ("scout", "executable_not_found", "one of: codex-exec"),
        ("typo", "unknown_agent", "one of: codex-exec"),
        ("bare", "config_invalid", "[roles.bare]"),
        ("dated", "requested_model_unavailable", "from the role"),
        ("poet", "invalid_argument", "architect"),
    ] {
        let result = host.call_tool("delegate", build_analyze_args(json!([]), json!({"role": role})));
        assert_failure(&result, kind, expected_text);
    }
}
