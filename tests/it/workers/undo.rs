//! Undo and apply after a killed bridge, in a moved project and as a dry run.

use std::fs;

use serde_json::{Value, json};

use super::changes::undo_job;
use super::{assert_outcome, build_implement_args, create_worker_env};
use crate::support::{Host, TestEnvironment, WAIT_TIMEOUT, assert_contains, assert_failure};

const FILE_COUNT: usize = 600;

/// Creates [`FILE_COUNT`] files and returns the arguments of a job that rewrites all of them.
fn prepare_bulk_rewrite(test_env: &TestEnvironment, overrides: Value) -> Value {
    let mut steps = Vec::new();
    for index in 0..FILE_COUNT {
        let path = format!("src/many/{index:03}");
        test_env.write_file(&path, "old\n");
        steps.push(json!({"write": path}));
    }

    build_implement_args(steps.into(), overrides)
}

/// Kills the bridge as soon as `condition` is true. It polls without sleeping, to interrupt a short operation.
fn kill_bridge_when(host: Host, condition: impl Fn() -> bool) {
    let start = std::time::Instant::now();
    while !condition() {
        assert!(start.elapsed() < WAIT_TIMEOUT);
    }
    drop(host);
}

fn assert_all_files_contain(test_env: &TestEnvironment, text: &str) {
    let files =
        fs::read_dir(test_env.project.join("src/many")).unwrap().map(|file| test_env.read_file(file.unwrap().path()));
    assert_eq!(files.collect::<Vec<_>>(), vec![text; FILE_COUNT]);
}

#[test]
fn apply_interrupted_by_a_kill_is_completed_by_the_next_bridge() {
    let test_env = create_worker_env();
    let host = test_env.start_host();

    let job =
        host.call_tool("codex_run", prepare_bulk_rewrite(&test_env, json!({"isolation": "worktree", "wait_ms": 0})));
    kill_bridge_when(host, || test_env.read_file("src/many/000") == "new\n");
    let job = test_env.start_host().call_tool("wait_job", json!({"job_id": job["job_id"]}));
    assert_all_files_contain(&test_env, "new\n");
    assert_outcome(&undo_job(&test_env.start_host(), &job), "success");
    assert_all_files_contain(&test_env, "old\n");
}

fn has_staged_files(test_env: &TestEnvironment) -> bool {
    fs::read_dir(test_env.project.join("src/many")).unwrap().count() > FILE_COUNT
}

#[test]
fn undo_killed_during_staging_leaves_no_temporary_file() {
    let test_env = create_worker_env();
    let host = test_env.start_host();

    let job = host.call_tool("codex_run", prepare_bulk_rewrite(&test_env, json!({})));
    host.start_call("undo_job", json!({"job_id": job["job_id"]}));
    kill_bridge_when(host, || has_staged_files(&test_env) || test_env.read_file("src/many/000") == "old\n");
    undo_job(&test_env.start_host(), &job);
    assert_all_files_contain(&test_env, "old\n");
}

#[test]
fn dry_run_reports_the_same_paths_as_the_undo() {
    let test_env = create_worker_env();
    let host = test_env.start_host();

    let arguments = build_implement_args(json!([{"write": "src/a.py"}, {"write": "src/cache.py"}]), json!({}));
    let job = host.call_tool("codex_run", arguments);
    let stdout = test_env
        .create_bridge_command()
        .args(["undo", "--dry-run", job["job_id"].as_str().unwrap()])
        .output()
        .unwrap()
        .stdout;
    assert_contains(&String::from_utf8(stdout).unwrap(), "Would remove");

    let dry_run = host.call_tool("undo_job", json!({"job_id": job["job_id"], "dry_run": true}));
    assert_eq!([test_env.read_file("src/a.py"), test_env.read_file("src/cache.py")], ["new\n"; 2]);
    let undone = undo_job(&host, &job);
    for result in [&dry_run, &undone] {
        assert_eq!(result["restored"], json!(["src/cache.py"]));
        assert_eq!(result["removed"], json!(["src/a.py"]));
    }

    assert_contains(&undone["to_take_back"], undone["job_id"].as_str().unwrap());
}

#[test]
fn moved_project_is_undone_at_its_new_path() {
    let mut test_env = create_worker_env();
    let arguments = build_implement_args(json!([{"remove": "src/cache.py"}]), json!({}));
    let job = test_env.start_host().call_tool("codex_run", arguments);
    let old_path = test_env.project.clone();
    let new_path = test_env.home.join("moved");
    fs::rename(&old_path, &new_path).unwrap();
    test_env.project = test_env.bin.clone();
    assert_failure(&undo_job(&test_env.start_host(), &job), "conflict", "no longer at");

    test_env.project = new_path;
    assert_outcome(&undo_job(&test_env.start_host(), &job), "success");
    assert!(test_env.run_git(&["status", "--porcelain"]).is_empty());
    assert!(!old_path.exists());
}
