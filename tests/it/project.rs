//! Resolving the project and its paths from imprecise roots and arguments.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;
use crate::workers::{build_implement_args, create_worker_env};

#[test]
fn cwd_selects_the_project_in_a_directory_of_repositories() {
    let test_env = create_worker_env();
    std::fs::remove_dir_all(test_env.project.join(".git")).unwrap();
    test_env.write_file("backend/src/app.py", "APP = 1\n");
    test_env.run_git(&["init", "-q", "backend"]);
    let host = test_env.start_host();

    assert_failure(
        &host.ask_pair(json!([]), json!({"diff": "working"})),
        "invalid_argument",
        "as the working directory (cwd)",
    );

    let files = ["src/app.py", "backend/src/app.py", "src/cache.py"];
    let result = host.ask_pair(json!([]), json!({"diff": "working", "cwd": "backend/src", "files": files}));
    assert_eq!(result["subject"]["root"], json!(test_env.project.join("backend")), "{result}");
    assert_eq!(result["meta"]["files_read"], json!([test_env.project.join("src").join("cache.py"), "src/app.py"]));

    for scope in ["src", "backend/src"] {
        let steps = json!([{"write": "src/app.py"}]);
        let arguments = build_implement_args(steps, json!({"cwd": "backend", "allowed_paths": [scope]}));
        let job = host.call_tool("codex_run", arguments);
        assert_eq!(job["status"], "success", "{job}");
        assert_eq!(job["files_changed"], json!(["src/app.py"]), "{job}");

        host.call_tool("undo_job", json!({"job_id": job["job_id"]}));
        assert_eq!(test_env.read_file("backend/src/app.py"), "APP = 1\n");
    }
}

#[test]
fn delayed_roots_reply_still_selects_the_project() {
    let test_env = TestEnvironment::new();
    let root = test_env.root.join("open");
    test_env.write_file(root.join("a.txt"), "a");
    let roots = json!({"roots": [{"uri": format!("file://{}", root.display())}]});
    let mut delay_ms = 5_500;
    let host = Host::start(test_env.create_bridge_command(), move |_, _| {
        std::thread::sleep(Duration::from_millis(std::mem::take(&mut delay_ms)));
        roots.clone()
    });
    host.initialize("test-host", json!({"roots": {}}));
    wait_until("the bridge requests the roots", || !host.get_incoming_params("roots/list").is_empty());

    assert_eq!(host.ask_pair(json!([]), json!({"files": ["a.txt"]}))["meta"]["files_read"], json!(["a.txt"]));
    assert!(!test_env.project.join(".acp_bridge").exists());
}

fn undo_with(host: &Host, job: &Value, overrides: Value) -> Value {
    let arguments = merge_json(json!({"jobId": job["job_id"]}), overrides);
    host.call_tool("undo_job", arguments)
}

#[test]
fn argument_aliases_are_accepted_and_unknown_scope_arguments_are_rejected() {
    let test_env = create_worker_env();
    let host = test_env.start_host();
    let steps = json!([{"write": "src/a"}, {"write": "src/b"}, {"write": "docs/c"}]);

    let arguments = build_implement_args(steps, json!({"allowed-paths": "docs", "noTouch": ["src/b"], "note": "x"}));
    let job = host.call_tool("codex_run", arguments);
    assert_eq!(job["scope_violations"], json!(["src/b"]), "{job}");
    assert_contains(&job["warnings"], "`note` is not an argument");

    assert_failure(&undo_with(&host, &job, json!({"only": "src/a"})), "invalid_argument", "`only`");
    assert_eq!(undo_with(&host, &job, json!({"path": "src/a"}))["status"], "success");
    assert_eq!(["src/a", "docs/c"].map(|file| test_env.project.join(file).exists()), [false, true]);
    let args_with_exclude = build_implement_args(json!([]), json!({"exclude": ["src/b"]}));
    assert_failure(&host.call_tool("codex_run", args_with_exclude), "invalid_argument", "no_touch");
}
