//! `antigravity_run`, with each supported version of `agy`.

use serde_json::{Value, json};

use super::{
    assert_outcome, build_analyze_args, build_implement_args, create_worker_env, get_last_args, get_runs, install_fake,
};
use crate::support::{Host, TestEnvironment, assert_contains, assert_failure};

/// One version from each range that differs in its options, model list or failure reporting.
const VERSIONS: [&str; 9] = ["1.0.15", "1.1.5", "1.1.8", "1.1.11", "1.1.15", "1.1.28", "1.2.2", "1.4.12", "1.5.12"];

fn create_agy_env(version: &str) -> TestEnvironment {
    let test_env = create_worker_env();
    install_fake(&test_env, "agy", json!({"version": version}));
    test_env
}

#[test]
fn every_version_gets_only_supported_options_and_accepts_a_large_prompt() {
    for version in VERSIONS {
        let test_env = create_agy_env(version);
        let host = test_env.start_host();
        for (file, context) in [("src/a.py", "short".to_owned()), ("src/b.py", "긴 글 ".repeat(100_000) + "end")] {
            let overrides = json!({"context": context, "model": "Gemini Flash 3.7", "effort": "high"});
            let result = host.call_tool("antigravity_run", build_implement_args(json!([{"edit": file}]), overrides));
            assert_outcome(&result, "success");
            assert_eq!(result["files_changed"], json!([file]));
            assert_eq!(result["summary"], "Done.");
            assert!(
                get_runs(&test_env, "agy").pop().unwrap()["prompt"].as_str().unwrap().contains(&context),
                "{version}"
            );
            let model_id = if version == "1.0.15" { "Gemini 3.7 Flash (High)" } else { "gemini-3.7-flash-high" };
            assert_eq!(result["model"], model_id);
            assert_contains(&result["warnings"], &format!("resolved to {model_id}"));
            assert_eq!(result["warnings"].to_string().contains("may ignore"), VERSIONS[..4].contains(&version));
        }
    }
}

#[test]
fn failures_are_detected_in_every_version() {
    for version in VERSIONS {
        let test_env = create_agy_env(version);
        let host = test_env.start_host();
        for (steps, expected) in [
            (json!([{"end": "timeout"}]), "failed/timeout"),
            (json!([{"end": "error"}]), "failed/agent_failed"),
            (json!([{"say": ""}]), "failed/agent_failed"),
            (json!([{"say": ""}, {"end": "denied"}]), "failed/agent_failed"),
            (json!([{"edit": "src/a.py"}, {"end": "denied"}]), "partial/agent_failed"),
            (json!([{"end": "quota"}]), "failed/quota_exhausted"),
        ] {
            assert_outcome(&host.call_tool("antigravity_run", build_implement_args(steps, json!({}))), expected);
        }
    }
}

#[test]
fn successful_result_is_kept_if_agy_then_hangs_or_crashes() {
    let test_env = create_worker_env();
    let host = test_env.start_host();
    for exit_behaviour in ["hang", "crash"] {
        let arguments = build_analyze_args(json!([{"then": exit_behaviour}]), json!({}));
        let result = host.call_tool("antigravity_run", arguments);
        assert_outcome(&result, "success");
    }
}

#[test]
fn read_only_job_requires_permission_settings_or_trust_read_only() {
    let arguments = build_analyze_args(json!([{"edit": "src/cache.py"}]), json!({}));
    let current_env = create_worker_env();

    let result = current_env.start_host().call_tool("antigravity_run", arguments.clone());
    assert_outcome(&result, "success");
    assert_eq!(result["model"], "gemini-3.8-flash-medium");
    assert_eq!(result["read_only"], json!(["agent"]));
    assert_eq!(current_env.run_git(&["status", "--porcelain"]), "");

    let old_env = create_agy_env("1.2.2");
    let response = old_env.start_host().call_tool("antigravity_run", arguments.clone());
    assert_failure(&response, "read_only_unavailable", "trust_read_only");
    assert!(get_runs(&old_env, "agy").is_empty());

    old_env.append_user_config("[agents.antigravity]\ntrust_read_only = true");
    let response = old_env.start_host().call_tool("antigravity_run", arguments.clone());
    assert_contains(&response["warnings"], "changed during it: src/cache.py");
}

#[test]
fn commands_require_a_sandbox_or_opt_in_and_user_deny_rules_are_kept() {
    let test_env = create_worker_env();
    let user_settings = json!({"permissions": {"allow": ["command(*)"], "deny": ["command(rm)"]}});
    test_env.write_file(test_env.home.join(".gemini/antigravity-cli/settings.json"), user_settings.to_string());
    let arguments = build_implement_args(json!([{"edit": "src/a.py"}]), json!({}));

    test_env.start_host().call_tool("antigravity_run", arguments.clone());
    assert_contains(&get_last_args(&test_env, "agy"), r#"{"allow":[],"deny":["command(rm)","command(*)","mcp(*)"]}"#);
    assert_eq!(get_runs(&test_env, "agy")[0]["env"]["AGY_CLI_DISABLE_AUTO_UPDATE"], "true");

    test_env.append_user_config("[agents.antigravity]\nunconfined_commands = true");
    test_env.start_host().call_tool("antigravity_run", arguments.clone());
    assert_contains(&get_last_args(&test_env, "agy"), r#"{"allow":["command(*)"],"deny":["command(rm)","mcp(*)"]}"#);
}

fn run_analysis(host: &Host, overrides: Value) -> Value {
    let arguments = build_analyze_args(json!([]), overrides);
    host.call_tool("antigravity_run", arguments)
}

#[test]
fn non_gemini_model_unlisted_effort_and_missing_sign_in_are_rejected() {
    let test_env = create_worker_env();
    install_fake(&test_env, "agy", json!({"signed_out": true}));
    let host = test_env.start_host();

    assert_failure(&run_analysis(&host, json!({})), "authentication_required", "Run `agy`");

    install_fake(&test_env, "agy", json!({}));
    assert_failure(
        &run_analysis(&host, json!({"model": "claude-opus-5-5-high"})),
        "requested_model_unavailable",
        "only Gemini",
    );
    let result = run_analysis(&host, json!({"model": "Gemini 3.7 Flash", "effort": "medium"}));
    assert_eq!(result["details"]["supported_efforts"], json!(["light", "high"]));
    assert!(get_runs(&test_env, "agy").is_empty());
}

fn resume_job(host: &Host, first: &Value) -> Value {
    let arguments = build_analyze_args(json!([]), json!({"resume": first["job_id"]}));
    host.call_tool("antigravity_run", arguments)
}

#[test]
fn resume_fails_with_session_lost_if_agy_starts_a_new_conversation() {
    let test_env = create_worker_env();
    let host = test_env.start_host();

    let first = host.call_tool("antigravity_run", build_analyze_args(json!([]), json!({})));
    assert_outcome(&resume_job(&host, &first), "success");
    assert_contains(&get_last_args(&test_env, "agy"), "--conversation conversation-");

    install_fake(&test_env, "agy", json!({"forgets": true}));
    assert_failure(&resume_job(&host, &first), "session_lost", "new session");
}

#[test]
fn model_substituted_by_agy_is_reported() {
    let init = json!({"event": {"event": "init", "init": {"model": "gemini-3.7-flash-low"}}});
    let arguments = build_analyze_args(json!([init]), json!({"model": "gemini-4-neon"}));
    let result = create_worker_env().start_host().call_tool("antigravity_run", arguments);
    assert_eq!(result["model"], "gemini-3.7-flash-low");
    assert_contains(&result["warnings"], "was asked for");
}
