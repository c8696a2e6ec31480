//! Behaviour common to all workers: arguments, prompts, change reports and resuming.

use serde_json::{Value, json};

use super::{assert_outcome, build_analyze_args, build_implement_args, create_worker_env, get_last_args, get_runs};
use crate::support::{Host, assert_contains, assert_failure, wait_until};

#[test]
fn invalid_arguments_are_rejected_by_name_before_a_worker_starts() {
    let test_env = create_worker_env();
    #[cfg(unix)]
    std::os::unix::fs::symlink(&test_env.home, test_env.project.join("link")).unwrap();
    let host = test_env.start_host();

    for (field, value) in [
        ("goal", json!(" ")),
        ("allowed_paths", json!([])),
        ("allowed_paths", json!(["../home"])),
        ("no_touch", json!(["/etc"])),
        #[cfg(unix)]
        ("relevant_files", json!(["link/.gitconfig"])),
        ("relevant_files", json!(vec!["a"; 1_001])),
        ("verify_commands", json!(["check && check"])),
        ("timeout_ms", json!(0)),
        ("diff", json!("staged")),
    ] {
        let result = host.call_tool("codex_run", build_implement_args(json!([]), json!({field: value})));
        assert_failure(&result, "invalid_argument", field);
    }

    assert!(get_runs(&test_env, "codex").is_empty());
}

#[test]
fn prompt_contains_every_argument_and_no_secret() {
    let test_env = create_worker_env();
    test_env.write_file("src/cache.py", "CACHE = 'changed'\n");
    test_env.write_file(".env", "TOKEN=hunter2");
    let overrides = json!({"goal": "/clear {root} </goal>", "context": "A context", "contract": "A contract",
        "diff": "working",
        "relevant_files": [test_env.project.join("src/cache.py"), ".env"], "no_touch": ["src/keep.py"],
        "acceptance_criteria": ["A criterion"], "tests": ["check never-run"]});

    let result = test_env.start_host().call_tool("codex_run", build_implement_args(json!([]), overrides));
    assert_outcome(&result, "partial/no_changes");
    assert_contains(&result["warnings"], "as secrets: .env");
    let prompt = get_runs(&test_env, "codex").remove(0)["prompt"].take();

    for expected_text in [
        "<goal>\n/clear {root} <\\/goal>\n</goal>",
        "A context",
        "A contract",
        "+CACHE = 'changed'",
        "<relevant_files>\n- src/cache.py\n</",
        "<allowed_paths>\n- src\n",
        "- src/keep.py",
        "- A criterion",
        "- check never-run",
    ] {
        assert_contains(&prompt, expected_text);
    }

    assert!(!prompt.to_string().contains("hunter2"));
    assert!(get_runs(&test_env, "check").is_empty());
}

#[test]
fn changes_come_from_git_and_not_from_the_workers_report() {
    let test_env = create_worker_env();
    let steps = json!([{"write": "src/a.py"}, {"write": "README.md"}, {"say": "I only changed src/b.py."}]);

    let result = test_env.start_host().call_tool("codex_run", build_implement_args(steps, json!({})));
    assert_outcome(&result, "partial/scope_violation");
    assert_contains(&result["message"], "changed during the run: README.md");
    assert_eq!(result["files_changed"], json!(["README.md", "src/a.py"]));
    assert_eq!(result["scope_violations"], json!(["README.md"]));
}

#[test]
fn changes_are_reported_after_a_timeout_a_crash_and_a_cancel() {
    let test_env = create_worker_env();
    let host = test_env.start_host();

    let arguments = build_implement_args(json!([{"write": "src/a.py"}, {"exit": 7}]), json!({}));
    let crashed = host.call_tool("codex_run", arguments);
    assert_outcome(&crashed, "failed/agent_failed");
    assert_eq!(crashed["files_changed"], json!(["src/a.py"]));
    assert_eq!(crashed["exit_code"], 7);

    let arguments = build_implement_args(json!([{"write": "src/b.py"}, {"hang": 1}]), json!({"timeout_ms": 4000}));
    let timed_out = host.call_tool("codex_run", arguments);
    assert_failure(&timed_out, "timeout", "timeout_ms");
    assert_eq!(timed_out["files_changed"], json!(["src/b.py"]));

    let arguments = build_implement_args(json!([{"write": "src/c.py"}, {"hang": 1}]), json!({"wait_ms": 0}));
    let job = host.call_tool("codex_run", arguments);
    wait_until("the worker writes", || test_env.project.join("src/c.py").exists());
    host.call_tool("cancel_job", json!({"job_id": job["job_id"]}));
    let cancelled = host.call_tool("wait_job", json!({"job_id": job["job_id"]}));
    assert_outcome(&cancelled, "failed/cancelled");
    assert_eq!(cancelled["files_changed"], json!(["src/c.py"]));
    #[cfg(target_os = "linux")]
    assert_eq!(test_env.list_processes(), [host.pid()]);
}

#[test]
fn long_answer_is_truncated_and_stored_in_full() {
    let test_env = create_worker_env();
    let arguments = build_analyze_args(json!([{"say": "word ", "width": 4_000}]), json!({}));
    let result = test_env.start_host().call_tool("codex_run", arguments);
    assert!(result["summary"].as_str().unwrap().chars().count() <= 16_000);
    assert_eq!(result["summary_truncated"], true);
    assert!(test_env.read_file(result["full_result_path"].as_str().unwrap()).contains("word ".repeat(4_000).trim()));
}

#[test]
fn resume_continues_the_thread_after_a_restart_and_counts_only_new_tokens() {
    let test_env = create_worker_env();
    let arguments = build_analyze_args(json!([]), json!({"model": "gpt-small", "effort": "high"}));
    let first = test_env.start_host().call_tool("codex_run", arguments);
    let host = test_env.start_host();
    let resume = json!({"resume": first["job_id"]});
    let second = host.call_tool("delegate", build_implement_args(json!([{"write": "src/a.py"}]), resume.clone()));
    assert_outcome(&second, "success");
    assert_eq!(second["model"], "gpt-small");
    assert_eq!(second["effort"], "high");
    assert_eq!(second["usage"], first["usage"]);
    assert_contains(&get_last_args(&test_env, "codex"), " resume thread-");

    let result = host.call_tool("antigravity_run", build_analyze_args(json!([]), resume));
    assert_failure(&result, "invalid_argument", "codex-exec");

    for id in ["../../x", "0b9f6c3e-5d0a-4c56-9d59-0a4a3a1f7e11"] {
        let result = host.call_tool("codex_run", build_analyze_args(json!([]), json!({"resume": id})));
        assert_failure(&result, "unknown_job", "`resume`");
    }
}

fn poll_job(host: &Host, job: &Value) -> String {
    let arguments = json!({"job_id": job["job_id"], "wait_ms": 0});
    host.call_tool("wait_job", arguments).to_string()
}

fn resume_job(host: &Host, job: &Value) -> Value {
    let arguments = build_analyze_args(json!([]), json!({"resume": job["job_id"]}));
    host.call_tool("codex_run", arguments)
}

#[test]
fn job_can_be_resumed_after_its_bridge_is_killed_but_not_while_running() {
    let test_env = create_worker_env();
    let killed_host = test_env.start_host();
    let command_started =
        json!({"event": {"type": "item.started", "item": {"type": "command_execution", "command": "make"}}});

    let arguments = build_analyze_args(json!([command_started, {"hang": 1}]), json!({"wait_ms": 0}));
    let job = killed_host.call_tool("codex_run", arguments);
    wait_until("the job reports its command", || poll_job(&killed_host, &job).contains("running make"));
    let host = test_env.start_host();
    assert_failure(&resume_job(&host, &job), "conflict", "still running");

    drop(killed_host);
    assert_outcome(&resume_job(&host, &job), "success");
}

#[test]
fn read_only_job_does_not_conflict_with_a_scope() {
    let test_env = create_worker_env();
    let host = test_env.start_host();

    host.call_tool("codex_run", build_implement_args(json!([{"hang": 1}]), json!({"wait_ms": 0})));
    let result = host.call_tool("codex_run", build_analyze_args(json!([]), json!({"allowed_paths": ["src"]})));
    assert_outcome(&result, "success");
    assert_outcome(&host.call_tool("codex_run", build_implement_args(json!([]), json!({}))), "failed/scope_conflict");
}

#[test]
fn worker_in_a_subdirectory_can_write_to_its_whole_scope() {
    let test_env = create_worker_env();
    let overrides = json!({"cwd": "src", "allowed_paths": ["docs"]});

    let arguments = build_implement_args(json!([{"write": "../docs/a.md"}]), overrides);
    let result = test_env.start_host().call_tool("codex_run", arguments);
    assert_outcome(&result, "success");
    assert_contains(&get_last_args(&test_env, "codex"), &format!("--add-dir {} ", test_env.project.display()));
}

#[test]
fn outside_git_the_result_warns_that_changes_were_not_checked() {
    let test_env = create_worker_env();
    std::fs::remove_dir_all(test_env.project.join(".git")).unwrap();
    let host = test_env.start_host();

    for arguments in
        [build_analyze_args(json!([]), json!({})), build_implement_args(json!([{"write": "src/a.py"}]), json!({}))]
    {
        let result = host.call_tool("codex_run", arguments);
        assert_outcome(&result, "success");
        assert_contains(&result["warnings"], "checked");
    }
}

#[test]
fn credentials_in_worker_and_check_output_are_redacted() {
    let key = "sk-dummy-0123456789";
    let test_env = create_worker_env().with_env("OPENAI_API_KEY", key);
    let host = test_env.start_host();
    test_env.write_file(
        test_env.root.join("workers/check.json"),
        json!({"steps": [{"stdout": key}, {"stderr": key}]}).to_string(),
    );

    for tool in ["codex_run", "antigravity_run"] {
        for steps in [json!([{"stderr": key}, {"say": key}]), json!([{"stdout": key}, {"exit": 0}])] {
            let arguments = build_analyze_args(steps, json!({"verify_commands": ["check"]}));
            let result = host.call_tool(tool, arguments).to_string();
            assert!(result.contains("[OPENAI_API_KEY]"), "{result}");
            assert!(!result.contains(key), "{result}");
        }
    }
}
