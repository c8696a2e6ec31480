//! Checkpoints written by version 0.1.0 for a finished job and for a job whose bridge was killed.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::create_worker_env;
use crate::support::TestEnvironment;

const FINISHED_JOB_ID: &str = "99229192-d308-4642-8610-6d74f1890751";
const KILLED_JOB_ID: &str = "b150ea39-edfb-4787-a900-b2c922550555";

/// Copies the directory `source` recursively, replacing `PROJECT` in each `claim.json` with the project's path.
fn copy_fixture(test_env: &TestEnvironment, source: &Path, destination: &Path) {
    for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
        let source = entry.path();
        let destination = destination.join(entry.file_name());
        if source.is_dir() {
            copy_fixture(test_env, &source, &destination);
        } else if source.ends_with("claim.json") {
            test_env.write_file(
                destination,
                test_env.read_file(source).replace("PROJECT", json!(test_env.project).to_string().trim_matches('"')),
            );
        } else {
            test_env.write_file(destination, fs::read(source).unwrap());
        }
    }
}

#[test]
fn format_1_checkpoints_can_be_undone_and_redone() {
    let test_env = create_worker_env();
    for (path, text) in [("src/cache.py", "worker\n"), ("src/new/a.py", "worker\n"), ("notes.txt", "half\n")] {
        test_env.write_file(path, text);
        #[cfg(unix)]
        fs::set_permissions(test_env.project.join(path), std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    }
    let workspace_directory = test_env.home.join(".local/state/acp-bridge/workspace");
    copy_fixture(
        &test_env,
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/workers/format1"),
        &workspace_directory,
    );
    test_env.write_file(workspace_directory.join("live").join(KILLED_JOB_ID), "");

    let host = test_env.start_host();

    assert_eq!(host.call_tool("undo_job", json!({"job_id": KILLED_JOB_ID}))["restored"], json!(["notes.txt"]));

    let undone = host.call_tool("undo_job", json!({"job_id": FINISHED_JOB_ID}));
    let files = ["notes.txt", "src/cache.py", "src/gone.py"];
    assert_eq!(files.map(|path| test_env.read_file(path)), ["notes\n", "uncommitted\n", "gone\n"], "{undone}");
    assert!(!test_env.project.join("src/new").exists());

    host.call_tool("undo_job", json!({"job_id": undone["job_id"]}));
    assert_eq!(test_env.read_file("src/new/a.py"), "worker\n");
}
