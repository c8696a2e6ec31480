//! Errors of the `worker`, `bridge`, `job` and `report` modules.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::review::{build_answer, create_review_env, run_review, script_answers};
use crate::support::{TestEnvironment, assert_contains, assert_failure, parse_json, run_cli};
use crate::workers::{build_analyze_args, build_implement_args, create_worker_env};

fn get_job_id(job: &Value) -> &str {
    job["job_id"].as_str().unwrap()
}

fn get_job_directory(test_env: &TestEnvironment, job: &Value) -> PathBuf {
    test_env.get_state_directory().join("jobs").join(get_job_id(job))
}

fn get_checkpoint_directory(test_env: &TestEnvironment, job: &Value) -> PathBuf {
    test_env.get_state_directory().join("workspace/checkpoints").join(get_job_id(job))
}

/// Runs a job that adds `src/one.py`.
fn run_first_job(test_env: &TestEnvironment, overrides: Value) -> Value {
    let arguments = build_implement_args(json!([{"edit": "src/one.py"}]), overrides);
    let job = test_env.start_host().call_tool("codex_run", arguments);

    assert_eq!(job["files_changed"], json!(["src/one.py"]), "{job}");
    job
}

/// Resumes `job` with a goal that adds `src/two.py`.
fn resume_job(test_env: &TestEnvironment, job: &Value) -> Value {
    let arguments = json!({"goal": r#"Continue. <<[{"edit": "src/two.py"}]>>"#, "resume": job["job_id"]});
    test_env.start_host().call_tool("codex_run", arguments)
}

/// Asserts that the diff, the undo and the apply of `job` each fail with `kind` and `expected_text`.
#[track_caller]
fn assert_change_commands_fail(test_env: &TestEnvironment, job: &Value, kind: &str, expected_text: &str) {
    let host = test_env.start_host();
    let job_id = get_job_id(job);

    assert_failure(&host.call_tool("show_job", json!({"job_id": job_id, "part": "diff"})), kind, expected_text);
    assert_failure(&host.call_tool("undo_job", json!({"job_id": job_id})), kind, expected_text);
    assert_failure(&host.call_tool("apply_job", json!({"job_id": job_id})), kind, expected_text);
}

#[test]
fn resume_is_rejected_if_the_held_change_is_damaged() {
    for file_name in ["outcome", "claim.json"] {
        let test_env = create_worker_env();
        let job = run_first_job(&test_env, json!({"apply": false}));
        test_env.write_file(get_checkpoint_directory(&test_env, &job).join(file_name), "");

        let result = resume_job(&test_env, &job);

        assert_failure(&result, "internal", "its held change cannot be loaded");
        assert_contains(&result["message"], file_name);
    }
}

#[test]
fn resume_is_rejected_if_the_held_change_is_deleted() {
    let test_env = create_worker_env();
    let job = run_first_job(&test_env, json!({"apply": false}));
    fs::remove_dir_all(get_checkpoint_directory(&test_env, &job)).unwrap();

    assert_failure(&resume_job(&test_env, &job), "session_lost", "held change was deleted");
}

#[test]
fn resume_is_rejected_if_the_options_are_damaged_or_deleted() {
    let test_env = create_worker_env();
    let job = run_first_job(&test_env, json!({"apply": false}));
    let options_path = test_env.get_state_directory().join(format!("conversations/{}.terms", get_job_id(&job)));

    test_env.write_file(&options_path, "{");
    assert_failure(&resume_job(&test_env, &job), "session_lost", ".terms");

    fs::remove_file(options_path).unwrap();
    assert_failure(&resume_job(&test_env, &job), "session_lost", "mode, scope and checks cannot be loaded");
}

#[test]
fn applied_job_is_resumed_without_its_checkpoint() {
    let test_env = create_worker_env();
    let job = run_first_job(&test_env, json!({}));
    let checkpoint_directory = get_checkpoint_directory(&test_env, &job);

    test_env.write_file(checkpoint_directory.join("claim.json"), "");
    let result = resume_job(&test_env, &job);
    assert_eq!(result["files_changed"], json!(["src/two.py"]), "{result}");
    assert_contains(&result["warnings"], "claim.json");

    fs::remove_dir_all(checkpoint_directory).unwrap();
    fs::remove_file(test_env.project.join("src/two.py")).unwrap();
    assert_eq!(resume_job(&test_env, &job)["status"], "success");
}

#[test]
fn change_commands_name_the_kind_of_a_read_only_job() {
    let test_env = create_worker_env();
    let pair_job = test_env.start_host().ask_pair(json!([]), json!({}));
    assert_change_commands_fail(&test_env, &pair_job, "no_changes", "is a consultation of a pair");

    let worker_job = test_env.start_host().call_tool("codex_run", build_analyze_args(json!([]), json!({})));
    assert_change_commands_fail(&test_env, &worker_job, "no_changes", "read-only worker job in `analyze` mode");

    let review_env = create_review_env();
    script_answers(&review_env, "alpha", &[build_answer(&[])]);
    let review_job = run_review(&review_env, json!({}));
    assert_change_commands_fail(&review_env, &review_job, "no_changes", "is a review");
}

#[test]
fn change_commands_distinguish_a_rejected_job_from_a_deleted_checkpoint() {
    let test_env = create_worker_env();
    let rejected_job = test_env.start_host().call_tool("codex_run", json!({"goal": "Fix it.", "mode": "implement"}));
    assert_change_commands_fail(&test_env, &rejected_job, "no_changes", "without recording a change");

    let job = run_first_job(&test_env, json!({}));
    fs::remove_dir_all(get_checkpoint_directory(&test_env, &job)).unwrap();
    assert_change_commands_fail(&test_env, &job, "unknown_job", "checkpoint was deleted");
}

#[test]
fn damaged_or_deleted_job_record_is_reported_and_other_jobs_are_listed() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let [damaged_job, deleted_job, intact_job] = [(); 3].map(|()| host.ask_pair(json!([]), json!({})));
    test_env.write_file(get_job_directory(&test_env, &damaged_job).join("job.json"), "{");
    fs::remove_file(get_job_directory(&test_env, &deleted_job).join("job.json")).unwrap();

    let status = host.call_tool("bridge_status", json!({}));

    assert_eq!(status["recent_jobs"].as_array().unwrap().len(), 1, "{status}");
    assert_eq!(status["recent_jobs"][0]["job_id"], intact_job["job_id"]);
    for job in [&damaged_job, &deleted_job] {
        let expected_text = format!("Failed to load job {}", get_job_id(job));
        assert_contains(&status["warnings"], &expected_text);

        let result = host.call_tool("wait_job", json!({"job_id": &get_job_id(job)[..7]}));
        assert_failure(&result, "unknown_job", &expected_text);
    }
}

#[test]
fn failed_write_of_the_usage_log_is_a_warning() {
    let test_env = TestEnvironment::new();
    test_env.write_file(test_env.get_state_directory().join("usage"), "a file where the directory should be");

    let result = test_env.start_host().ask_pair(json!([]), json!({}));

    assert_eq!(result["status"], "success");
    assert_contains(&result["warnings"], "Failed to append to the usage log");
}

#[test]
fn damaged_lines_of_the_usage_log_are_reported() {
    let test_env = TestEnvironment::new();
    test_env.start_host().ask_pair(json!([]), json!({}));
    let day_file = fs::read_dir(test_env.get_state_directory().join("usage")).unwrap().next().unwrap().unwrap().path();
    test_env.write_file(&day_file, test_env.read_file(&day_file) + "{\n");

    let result = parse_json(&run_cli(&test_env, &["usage", "--json"]).stdout);

    assert_eq!(result["totals"][0]["turns"], 1);
    assert_contains(&result["warnings"], "exclude 1 of the 2 lines");
}
