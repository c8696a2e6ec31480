//! Projects that are one package of a larger repository.

use serde_json::json;

use super::{assert_outcome, build_implement_args, create_worker_env, get_runs};
use crate::support::{Host, TestEnvironment, assert_contains, wait_until};

fn create_monorepo_env() -> TestEnvironment {
    let test_env = create_worker_env();
    for file in ["apps/web/src/a.py", "apps/api/src/a.py", "apps/api/server.log", "LICENSE"] {
        test_env.write_file(file, "old\n");
    }
    test_env.write_file(".gitignore", "*.log\n");
    test_env.commit_all();
    test_env
}

fn start_host_in(test_env: &TestEnvironment, package: &str) -> Host {
    let mut bridge = test_env.create_bridge_command();
    bridge.env("ACP_BRIDGE_PROJECT_DIR", test_env.project.join(package));
    let host = Host::start(bridge, |_, _| json!({}));
    host.initialize("test", json!({}));
    host
}

#[test]
fn change_outside_the_package_is_a_violation() {
    let test_env = create_monorepo_env();
    let steps = json!([
        {"write": "src/a.py"}, {"write": "../api/src/a.py"}, {"write": "../api/server.log"},
            {"remove": "../../LICENSE"},
    ]);

    let job = start_host_in(&test_env, "apps/web").call_tool("codex_run", build_implement_args(steps, json!({})));
    assert_outcome(&job, "partial/scope_violation");
    assert_eq!(job["scope_violations"], json!(["../../LICENSE", "../api/src/a.py"]));
    assert_contains(&job["warnings"], "an undo cannot restore them");
}

#[test]
fn isolated_change_outside_the_package_is_saved_in_the_patch() {
    let test_env = create_monorepo_env();
    let steps = json!([{"write": "src/a.py"}, {"write": "../api/src/a.py"}, {"write": "../../NEW"}]);

    let job = start_host_in(&test_env, "apps/web")
        .call_tool("codex_run", build_implement_args(steps, json!({"isolation": "worktree"})));
    assert_eq!(job["scope_violations"], json!(["../../NEW", "../api/src/a.py"]), "{job}");
    assert_eq!(test_env.run_git(&["status", "--porcelain"]), " M apps/web/src/a.py\n");

    test_env.run_git(&["apply", job["rejected_patch_path"].as_str().unwrap()]);
    assert_eq!([test_env.read_file("apps/api/src/a.py"), test_env.read_file("NEW")], ["new\n"; 2]);
}

#[test]
fn jobs_in_two_packages_run_concurrently_with_separate_attribution() {
    let test_env = create_monorepo_env();
    let web_host = start_host_in(&test_env, "apps/web");
    let api_host = start_host_in(&test_env, "apps/api");
    let release_file = test_env.root.join("release");

    let arguments =
        build_implement_args(json!([{"await_file": release_file}, {"write": "src/a.py"}]), json!({"wait_ms": 0}));
    let first = web_host.call_tool("codex_run", arguments);
    wait_until("the first job starts", || !get_runs(&test_env, "codex").is_empty());
    let result = api_host.call_tool("codex_run", build_implement_args(json!([{"write": "src/a.py"}]), json!({})));
    assert_outcome(&result, "success");

    test_env.write_file(release_file, "");
    let first = web_host.call_tool("wait_job", json!({"job_id": first["job_id"]}));
    assert_outcome(&first, "success");
    assert_eq!(first["files_changed"], json!(["src/a.py"]));
}
