//! Inspecting a job's event log, patch and token usage.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::job_control::get_short_id;
use crate::support::*;
use crate::workers::{self, build_check_command, build_implement_args};

fn build_tool_call_step(kind: &str, status: &str, input: Value) -> Value {
    json!({"update": {"sessionUpdate": "tool_call", "toolCallId": input.to_string(), "kind": kind, "title": "A tool",
        "status": status, "rawInput": input}})
}

fn read_event_log(test_env: &TestEnvironment, job: &Value) -> String {
    test_env.read_file(
        test_env.home.join(".local/state/acp-bridge/jobs").join(job["job_id"].as_str().unwrap()).join("events.jsonl"),
    )
}

#[test]
fn event_log_records_actions_without_reasoning_or_credentials() {
    let test_env = workers::create_worker_env().with_env("SERVICE_TOKEN", "sk-live-0123456789");
    let host = test_env.start_host();
    let steps = json!([[{"think": "PRIVATE"}, {"read": "src/cache.py"},
        build_tool_call_step("execute", "failed", json!({"command": "deploy sk-live-0123456789"})),
        {"ask": {"kind": "edit", "rawInput": {"path": "stray.txt"}}},
        {"write": "src/a.py", "text": "x"}, build_tool_call_step("edit", "completed", json!({"path": "src/a.py"})),
        build_tool_call_step("execute", "in_progress", json!({"command": "serve"})), {"say": "Done \u{1b}[2J."}], []]);

    let arguments = build_implement_args(
        steps,
        json!({"agent_id": "alpha", "verify_commands": [build_check_command(json!([{"exit": 3}]))]}),
    );
    let job = host.call_tool("delegate", arguments);

    let CliOutput { exit_code, stdout, stderr } = run_cli(&test_env, &["logs", get_short_id(&job)]);
    let lines: Vec<_> = stdout.lines().map(|line| line[8..].to_owned()).collect();
    let expected_prefixes = [
        "read      src/cache.py",
        "ran       deploy [SERVICE_TOKEN]  (failed)",
        "refused   edit: stray.txt",
        "edited    src/a.py",
        "ran       serve  (not finished)",
        "answered  Done \\u{1b}[2J.",
        "checked   check",
    ];
    assert_eq!(lines.len(), 7, "{lines:#?}");
    assert!(lines.iter().zip(expected_prefixes).all(|(line, prefix)| line.starts_with(prefix)), "{lines:#?}");
    assert_eq!(exit_code, 0);
    assert_eq!(stderr, "partial [verification_failed]\n");
    assert!(["PRIVATE", "sk-live"].iter().all(|text| !read_event_log(&test_env, &job).contains(text)));

    let filtered_log = host.call_tool("show_job", json!({"job_id": get_short_id(&job), "paths": ["src/a.py"]}));
    assert_eq!(filtered_log["events"].as_array().unwrap().len(), 1);
    assert_eq!(filtered_log["events"][0]["event"], "edit");
}

#[test]
fn long_event_log_is_paginated_without_gaps() {
    let test_env = TestEnvironment::new().with_env("ACP_BRIDGE_MAX_RESULT_CHARS", "4000");
    let host = test_env.start_host();
    let files: Vec<_> = (0..200).map(|index| format!("src/{index}.py")).collect();
    let steps = files.iter().map(|file| json!({"read": file})).chain([say_opinion("agree")]);

    let job = host.ask_pair(json!([Value::from_iter(steps)]), json!({}));
    let mut offset = json!(0);
    let mut read_paths = Vec::new();
    let mut page_count = 0;

    while !offset.is_null() {
        let mut page = host.call_tool("show_job", json!({"job_id": job["job_id"], "part": "log", "offset": offset}));
        read_paths.extend(
            page["events"].as_array().unwrap().iter().filter_map(|event| event["path"].as_str().map(str::to_owned)),
        );
        offset = page["next_offset"].take();
        page_count += 1;
    }

    assert_eq!(read_paths, files);
    assert!(page_count > 2);
}

#[test]
fn job_of_another_bridge_can_be_followed_and_reports_idle_time() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let other_host = test_env.start_host();
    let release_file = test_env.root.join("release");

    let job = host.ask_pair(
        json!([[{"read": "src/cache.py"}, {"await_file": release_file}, say_opinion("partial")]]),
        json!({"wait_ms": 0}),
    );
    let mut follower = test_env
        .create_bridge_command()
        .args(["logs", get_short_id(&job), "--follow"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().ends_with("src/cache.py"));

    for bridge in [&host, &other_host] {
        let running = bridge.call_tool("wait_job", json!({"job_id": get_short_id(&job), "wait_ms": 300}));
        assert_eq!(running["activity"], "reading src/cache.py");
        assert_eq!(running["project"], json!(test_env.project));
        assert!(running["idle_ms"].as_u64().unwrap() >= 250, "{running}");
    }

    assert_eq!(other_host.call_tool("bridge_status", json!({}))["active_jobs"][0]["job_id"], job["job_id"]);

    test_env.write_file(&release_file, "");
    assert!(lines.next().unwrap().contains("never evicts"));
    assert!(follower.wait().unwrap().success());
}

#[test]
fn answers_completed_before_a_bridge_kill_are_returned() {
    let test_env = workers::create_worker_env();
    test_env.define_agent("beta", json!({"turns": [[{"hang": true}]]}));
    let host = test_env.start_host();
    let panel_args = json!({"agent_ids": ["alpha", "beta"], "prompt": "Well?", "wait_ms": 0});
    let slow_check = json!({"verify_commands": [build_check_command(json!([{"sleep": 600_000}]))], "wait_ms": 0});

    let worker_args = build_implement_args(json!([{"write": "src/a.py"}, {"say": "Added it."}]), slow_check);
    let jobs = [
        (host.call_tool("consult_panel", build_question(json!([]), panel_args)), "Ship it."),
        (host.call_tool("codex_run", worker_args), "Added it."),
    ];

    for (job, answer) in &jobs {
        wait_until("the answer is logged", || read_event_log(&test_env, job).contains(answer));
    }

    drop(host);

    for (job, answer) in jobs {
        let result = test_env.start_host().call_tool("wait_job", json!({"job_id": job["job_id"]}));
        assert_failure(&result, "internal", "ended before the job did");
        assert_contains(&result["answers"][0]["answer"], answer);
        assert_contains(&run_cli(&test_env, &["jobs", get_short_id(&job)]).stdout, answer);
    }
}

fn wait_for_job(host: &Host, job: &Value, wait_ms: u64) -> Value {
    let arguments = json!({"job_id": job["job_id"], "wait_ms": wait_ms});
    host.call_tool("wait_job", arguments)
}

#[test]
fn position_is_not_logged_while_any_member_is_blind() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let release_file = test_env.root.join("release");
    test_env.define_agent(
        "alpha",
        json!({"turns": [[{"say": "Alone."}], [{"read": POSITION}, {"say": POSITION}, say_opinion("agree")]]}),
    );
    test_env.define_agent("beta", json!({"turns": [[{"await_file": release_file}, {"say": "Alone too."}]]}));
    let panel_args = json!({"agent_ids": ["alpha", "beta"], "prompt": "Well?", "blind": true, "wait_ms": 0});

    let job = host.call_tool("consult_panel", build_question(json!([]), panel_args));
    wait_until("alpha has seen the position", || {
        wait_for_job(&host, &job, 10)["activity"].as_str().unwrap().contains("alpha: done")
    });
    assert!(read_event_log(&test_env, &job).contains("Alone."));
    assert!(!read_event_log(&test_env, &job).contains(POSITION));

    test_env.write_file(&release_file, "");
    assert_eq!(wait_for_job(&host, &job, 60_000)["status"], "success");
    assert!(read_event_log(&test_env, &job).contains(POSITION));
}

fn get_worker_usage(host: &Host, tool: &str) -> Value {
    host.call_tool(tool, workers::build_analyze_args(json!([{"say": "Small."}]), json!({})))["usage"].take()
}

fn list_keys(usage: &Value) -> Vec<String> {
    usage.as_object().unwrap().keys().cloned().collect()
}

fn summarize_total(total: &Value) -> Value {
    json!([total["agent_id"], total["turns"], total["usage"]["total_tokens"]])
}

#[test]
fn token_usage_has_the_same_keys_for_every_agent_and_is_totalled() {
    let test_env = workers::create_worker_env();
    let host = test_env.start_host();

    let usages = [
        host.ask_pair(json!([]), json!({}))["meta"]["usage"].take(),
        get_worker_usage(&host, "codex_run"),
        get_worker_usage(&host, "antigravity_run"),
    ];
    assert!(usages.iter().all(|usage| list_keys(usage) == list_keys(&usages[0])), "{usages:?}");

    host.ask_pair(json!([]), json!({}));
    let totals = parse_json(&run_cli(&test_env, &["usage", "--days", "1", "--json"]).stdout)["totals"].take();

    let rows = Value::from_iter(totals.as_array().unwrap().iter().map(summarize_total));
    assert_eq!(rows, json!([["agy", 1, 940], ["alpha", 2, 240], ["codex-exec", 1, 120]]));
    assert_contains(&run_cli(&test_env, &["usage"]).stdout, "1,300");
}

#[test]
fn cli_prints_text_outside_the_opinion_and_names_flags_in_errors() {
    let test_env = TestEnvironment::new();
    let prompt =
        build_prompt(json!([[{"say": format!("```diff\n+    fixed\n```\n```json\n{}\n```", build_opinion("agree"))}]]));

    assert_contains(
        &run_cli(&test_env, &["ask", "alpha", &prompt, "-p", "Fine."]).stdout,
        "It also wrote\n```diff\n+    fixed\n```\n",
    );
    assert_contains(&run_cli(&test_env, &["ask", "alpha", "Well?", "-p", " "]).stderr, "`--position` is blank");
}

#[test]
fn job_patch_contains_only_its_changes_and_applies_exactly() {
    let special_path = if cfg!(windows) { "src/pi 'ctür'.bin" } else { "src/pi \"ctür\".bin" };
    let test_env = workers::create_worker_env();

    for (path, text) in
        [("src/gone.py", "a\nb\n"), ("src/run.sh", "x\n"), ("src/crlf.txt", "a\r\nb\r\n"), ("src/was-file", "x")]
    {
        test_env.write_file(path, text);
    }

    test_env.commit_all();
    test_env.write_file("src/cache.py", "CACHE = {}\nMINE = 1\n");
    test_env.write_file("notes.txt", "Mine too.\n");
    test_env.run_git(&["add", "-A"]);
    let tree_before = test_env.run_git(&["write-tree"]);
    let host = test_env.start_host();
    let release_file = test_env.root.join("release");
    let source_directory = test_env.project.join("src");
    let started_marker = test_env.root.join("started");
    let steps = json!([[build_tool_call_step("execute", "in_progress", json!({"command": "edit"})),
        {"write": started_marker, "text": ""},
        {"await_file": release_file}, {"say": "Done."}]]);

    let job = host.call_tool("delegate", build_implement_args(steps, json!({"agent_id": "alpha", "wait_ms": 0})));
    wait_until("the worker starts", || started_marker.exists());

    // These edits are attributed to the job, whose command is still in progress.
    test_env.write_file("src/cache.py", "CACHE = {}\nMINE = 1\nNO_NEWLINE = 2");
    test_env.write_file("src/crlf.txt", "a\r\nc\r\n");
    test_env.write_file(special_path, [0, 159, 146, 150]);
    test_env.write_file("src/latin1.txt", b"caf\xe9\n");
    test_env.write_file("src/empty", "");
    test_env.write_file("src/.env", "PASSWORD=hunter2\n");
    for file in ["gone.py", "was-file"] {
        std::fs::remove_file(source_directory.join(file)).unwrap();
    }
    test_env.write_file("src/was-file/inner", "y\n");
    #[cfg(unix)]
    std::fs::set_permissions(source_directory.join("run.sh"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink("cache.py", source_directory.join("link")).unwrap();
    test_env.write_file(&release_file, "");
    let result = host.call_tool("wait_job", json!({"job_id": job["job_id"]}));

    for change in [
        json!({"path": "src/cache.py", "kind": "modified", "added": 1, "removed": 0}),
        json!({"path": "src/gone.py", "kind": "deleted", "added": 0, "removed": 2}),
        #[cfg(unix)]
        json!({"path": "src/run.sh", "kind": "modified", "added": 0, "removed": 0}),
        json!({"path": special_path, "kind": "added", "added": null, "removed": null}),
    ] {
        assert!(result["changes"].as_array().unwrap().contains(&change), "{change} is not in {result}");
    }

    test_env.run_git(&["add", "-A"]);
    let tree_after = test_env.run_git(&["write-tree"]);
    let patch = test_env.root.join("job.patch");
    test_env.write_file(
        &patch,
        test_env.create_bridge_command().args(["diff", get_short_id(&job)]).output().unwrap().stdout,
    );
    test_env.run_git(&["read-tree", tree_before.trim()]);
    test_env.run_git(&["apply", "--cached", patch.to_str().unwrap()]);
    assert_eq!(test_env.run_git(&["write-tree"]), tree_after);

    let full_diff = host.call_tool("show_job", json!({"job_id": get_short_id(&job), "part": "diff"}));
    assert_contains(&full_diff["diff"], "diff --git a/src/gone.py b/src/gone.py");
    assert_contains(&full_diff["warnings"], "as secrets: src/.env");
    assert!(!full_diff.to_string().contains("hunter2"));

    let arguments = json!({"job_id": get_short_id(&job), "part": "diff", "paths": ["src/gone.py"], "offset": 6});
    let diff_page = host.call_tool("show_job", arguments);
    assert_eq!(diff_page["diff"], "-a\n-b\n");
}
