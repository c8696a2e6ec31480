//! Attributing changes to the worker, its checks or the user, based on the activity that the worker reports.

use serde_json::{Value, json};

use super::changes::{PausedJob, undo_job};
use super::{assert_outcome, build_check_command, build_implement_args, create_worker_env};
use crate::support::{TestEnvironment, assert_contains, build_prompt};

fn make_user_edits(test_env: &TestEnvironment) {
    // Exceeds the resolution of file timestamps, so that the edits are dated after the worker's activity.
    std::thread::sleep(std::time::Duration::from_millis(200));
    test_env.write_file("src/mine.py", "the user's");
    test_env.write_file("NOTES.md", "the user's");
}

#[test]
fn user_edits_while_the_worker_is_idle_are_not_attributed_to_the_job() {
    let test_env = create_worker_env();
    let host = test_env.start_host();
    let steps = json!([{"command": [{"write": "src/a.py"}]}, {"edit": "src/b.py"}]);

    let job = PausedJob::start(&test_env, &host, "job", steps, json!({}));
    make_user_edits(&test_env);
    let job = job.finish();
    assert_outcome(&job, "success");
    assert_eq!(job["files_changed"], json!(["src/a.py", "src/b.py"]));
    assert_eq!(job["other_changes"], json!(["NOTES.md", "src/mine.py"]));
    assert_eq!(undo_job(&host, &job)["removed"], job["files_changed"]);
    assert_eq!(test_env.run_git(&["status", "--porcelain"]), "?? NOTES.md\n?? src/mine.py\n");
}

#[test]
fn change_after_a_background_command_is_ambiguous() {
    let test_env = create_worker_env();
    let host = test_env.start_host();
    let item = json!({"id": "1", "type": "command_execution", "command": "npm run watch &", "status": "completed"});
    let steps = json!([{"event": {"type": "item.completed", "item": item}}]);

    let job = PausedJob::start(&test_env, &host, "job", steps, json!({}));
    make_user_edits(&test_env);
    assert_eq!(job.finish()["ambiguous_changes"], json!(["NOTES.md", "src/mine.py"]));
}

#[test]
fn out_of_scope_deletion_by_a_check_is_a_violation_and_can_be_undone() {
    for overrides in [json!({}), json!({"isolation": "worktree"})] {
        let test_env = create_worker_env();
        test_env.write_file("notes.txt", "precious");
        let steps = json!([{"remove": "notes.txt"}, {"write": "src/cache.py"}, {"write": "report.txt"}]);
        let mut arguments = build_implement_args(json!([{"write": "src/a.py"}]), overrides);
        arguments["verify_commands"] = json!([build_check_command(steps)]);
        let host = test_env.start_host();

        let job = host.call_tool("codex_run", arguments);
        assert_outcome(&job, "partial/scope_violation");
        assert_contains(&job["message"], "Nothing was reverted");
        assert_eq!(job["scope_violations"], json!(["notes.txt"]));
        assert_eq!(job["files_changed"], json!(["notes.txt", "report.txt", "src/a.py", "src/cache.py"]));

        host.call_tool("undo_job", json!({"job_id": job["job_id"], "paths": ["."]}));
        assert_eq!(test_env.run_git(&["status", "--porcelain"]), "?? notes.txt\n");
        assert_eq!(test_env.read_file("notes.txt"), "precious");
    }
}

#[test]
fn edit_requests_do_not_count_towards_the_output_limit() {
    let test_env = create_worker_env();
    let diff =
        json!({"type": "diff", "path": "src/a.py", "oldText": "a".repeat(200_000), "newText": "b".repeat(200_000)});
    let edits = json!({"ask": {"toolCallId": "1", "kind": "edit", "content": [diff]}, "times": 30});
    let steps: Value = json!([[edits, {"write": "src/a.py", "text": "b"}, {"say": "Done."}]]);
    let arguments =
        json!({"agent_id": "alpha", "goal": build_prompt(steps), "mode": "implement", "allowed_paths": ["src"]});

    assert_outcome(&test_env.start_host().call_tool("delegate", arguments), "success");
}
