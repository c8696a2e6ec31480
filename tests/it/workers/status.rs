//! The worker sections of `bridge_status`.

use serde_json::json;

use super::{build_implement_args, create_worker_env, get_runs, install_fake};
use crate::support::assert_contains;

#[test]
fn status_lists_worker_models_and_efforts_without_sending_a_prompt() {
    let test_env = create_worker_env();
    let status = test_env.start_host().call_tool("bridge_status", json!({}));
    let codex = &status["workers"]["codex-exec"];
    let agy = &status["workers"]["agy"];
    assert_eq!(codex["version"], "0.177.4");
    assert_eq!(codex["auth"], "signed_in");
    assert_eq!(codex["model_source"], "codex debug models");
    let efforts = json!({"light": "low", "medium": "medium", "high": "high"});
    assert_eq!(codex["model_status"]["gpt-small"], json!({"status": "available", "efforts": efforts}));
    assert_eq!(codex["unsupported_efforts"], json!({"gpt-small": ["extra high", "max"]}));
    assert_eq!(agy["model_status"]["gemini-4-neon"]["efforts"], json!({"extra high": "gemini-4-neon-xhigh"}));
    assert!(codex["fix"].is_null(), "{status}");
    assert!(agy["fix"].is_null(), "{status}");
    assert_eq!(status["git_verification"], true);
    assert_eq!(status["codex_sandbox"]["implement"], "workspace-write");
    assert!(!status.to_string().contains("SECRET"));
    assert!(get_runs(&test_env, "codex").is_empty());
    assert!(get_runs(&test_env, "agy").is_empty());
}

#[test]
fn status_gives_the_fix_for_each_problem() {
    let test_env = create_worker_env();
    install_fake(&test_env, "codex", json!({"signed_out": true, "old": true, "broken_sandbox": true}));
    install_fake(&test_env, "agy", json!({"version": "1.2.2", "signed_out": true}));
    test_env.append_user_config("[agents.codex]\nmodel = 'gpt-gone'\n[roles.odd]\nagent = 'nobody'");

    let status = test_env.start_host().call_tool("bridge_status", json!({}));
    let codex = &status["workers"]["codex-exec"];
    let agy = &status["workers"]["agy"];
    // Codex's sandbox is not probed on Windows.
    let sandbox_fix = cfg!(unix).then_some("AGENTBRIDGE_CODEX_SANDBOX");
    for expected_text in ["--ignore-rules", "codex login", "gpt-gone"].into_iter().chain(sandbox_fix) {
        assert_contains(&codex["fix"], expected_text);
    }

    assert_eq!(codex["model_status"]["gpt-large"]["status"], "unverified");
    assert_eq!(codex["model_status"]["gpt-gone"]["status"], "unavailable");
    assert_eq!(agy["auth"], "signed_out");
    assert_eq!(agy["missing_flags"], json!(["--settings"]));
    assert_contains(&status["roles"]["odd"]["fix"], "[roles.odd]");
}

#[test]
fn status_shows_the_scopes_of_another_bridges_jobs() {
    let test_env = create_worker_env();
    let busy_host = test_env.start_host();

    let job = busy_host.call_tool("codex_run", build_implement_args(json!([{"hang": 1}]), json!({"wait_ms": 0})));
    let active_job = test_env.start_host().call_tool("bridge_status", json!({}))["active_jobs"][0].take();
    assert_eq!(active_job["job_id"], job["job_id"]);
    assert_eq!(active_job["allowed_paths"], json!(["src"]));
}

#[test]
fn program_without_help_output_is_not_reported_as_outdated() {
    let test_env = create_worker_env().with_env("AGENTBRIDGE_CODEX_BIN", "other");
    install_fake(&test_env, "other", json!({"steps": [{"stdout": "Hello."}]}));

    let codex = test_env.start_host().call_tool("bridge_status", json!({}))["workers"]["codex-exec"].take();
    assert_eq!(codex["installed"], true, "{codex}");
    assert!(codex["missing_flags"].is_null(), "{codex}");
}
