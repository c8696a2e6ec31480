//! Selecting the diff to send, reporting it in the result, and the related command-line options.

use std::process::Stdio;

use serde_json::json;

use crate::support::*;
use crate::workers::build_analyze_args;

const ASK_ARGS: [&str; 5] = ["ask", "alpha", "Well?", "-p", "Fine."];

/// Runs `acp-bridge` in the directory `src`, asserts success and returns its stdout.
fn run_cli_in_src(test_env: &TestEnvironment, args: &[&str]) -> String {
    let output =
        test_env.create_bridge_command().current_dir(test_env.project.join("src")).args(args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn get_last_prompt(test_env: &TestEnvironment) -> String {
    test_env.get_received_params("alpha", "session/prompt").pop().unwrap().to_string()
}

#[test]
fn result_and_prompt_describe_the_diff() {
    let test_env = TestEnvironment::new();
    let base = test_env.run_git(&["rev-parse", "HEAD"]);
    test_env.run_git(&["branch", "-M", "main"]);
    test_env.run_git(&["checkout", "-qb", "topic"]);
    test_env.write_file("src/limit.py", "LIMIT = 1\n");
    test_env.write_file("uv.lock", "LOCKED\n");
    test_env.run_git(&["add", "-A"]);
    test_env.run_git(&["commit", "-qm", "Bound the cache"]);
    let host = test_env.start_host();
    let expected_subject = json!({"root": test_env.project, "base": base.trim(), "head": null, "base_name": "main",
        "files": 1,
        "added": 1, "removed": 0, "left_out": [{"path": "uv.lock", "why": "lock_file"}]});

    assert_eq!(host.ask_pair(json!([]), json!({"diff": "branch"}))["subject"], expected_subject);
    let prompt = get_last_prompt(&test_env);
    let expected_texts =
        ["from main", "Checked out: topic", "Bound the cache", "src/limit.py +1 -0", "uv.lock (a lock file)"];
    assert!(expected_texts.iter().all(|text| prompt.contains(text)), "{prompt}");
    assert!(!prompt.contains("LOCKED"), "{prompt}");

    let arguments = build_analyze_args(json!([]), json!({"agent_id": "alpha", "diff": "branch", "paths": "uv.lock"}));
    let job = host.call_tool("delegate", arguments);
    assert_eq!(job["subject"]["files"], 1, "{job}");
    assert_eq!(job["subject"]["left_out"], json!([]), "{job}");
    assert!(get_last_prompt(&test_env).contains("LOCKED"));
    assert!(!get_last_prompt(&test_env).contains("LIMIT"));
}

#[test]
fn in_a_subdirectory_the_project_is_the_repository_and_paths_are_relative_to_cwd() {
    let test_env = TestEnvironment::new();
    test_env.write_file("tests/test_cache.py", "OUTSIDE = 1\n");
    test_env.write_file("src/new.py", "INSIDE = 1\n");

    let stdout = run_cli_in_src(&test_env, &[&ASK_ARGS[..], &["--diff", "working", "--file", "cache.py"]].concat());
    assert!(stdout.starts_with("Sent 2 files, +2 -0, from HEAD ("), "{stdout}");
    assert!(["OUTSIDE", "INSIDE", "File src/cache.py"].iter().all(|text| get_last_prompt(&test_env).contains(text)));

    test_env.commit_all();
    test_env.write_file("src/later.py", "LATER = 1\n");
    assert!(
        run_cli_in_src(&test_env, &[&ASK_ARGS[..], &["--commit", "HEAD", "--path", "."]].concat())
            .starts_with("Sent 1 file, +1 -0, from HEAD^ (")
    );
    assert!(get_last_prompt(&test_env).contains("INSIDE"));
    assert!(!get_last_prompt(&test_env).contains("LATER"));
}

#[test]
fn delayed_piped_stdin_is_appended_to_the_context() {
    let test_env = TestEnvironment::new();
    // Only on Linux can the bridge detect that an empty pipe has a writer.
    let delay_ms = if cfg!(target_os = "linux") { 1_000 } else { 0 };
    let steps = json!([{"sleep": delay_ms}, {"stdout_bytes": b"FAILED \xff"}, {"exit": 0}]);
    test_env.define_agent("beta", json!({"on": {"start": steps}}));
    let mut writer = test_env.create_command(FAKE_AGENT);
    writer.arg(test_env.root.join("agents/beta")).stdin(Stdio::null()).stdout(Stdio::piped());

    let mut writer = writer.spawn().unwrap();
    test_env
        .create_bridge_command()
        .args(ASK_ARGS)
        .args(["--context", "Given."])
        .stdin(writer.stdout.take().unwrap())
        .output()
        .unwrap();
    writer.wait().unwrap();
    assert!(get_last_prompt(&test_env).contains("<context>\\nGiven.\\n\\nFAILED"), "{}", get_last_prompt(&test_env));
}

#[test]
fn open_stdin_without_input_does_not_block() {
    let test_env = TestEnvironment::new();
    let mut command = test_env.create_bridge_command();
    command.args(ASK_ARGS).stdin(Stdio::piped());

    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let _open_stdin = child.stdin.take();
    wait_until("the pair is prompted", || !test_env.get_prompts("alpha").is_empty());
    assert!(child.wait().unwrap().success());
}

#[test]
fn staged_diff_in_a_pre_commit_hook_uses_the_pending_commit() {
    let test_env = TestEnvironment::new();
    let hook = test_env.project.join(".git/hooks/pre-commit");
    test_env.write_file(
        &hook,
        format!("#!/bin/sh\n'{}' ask alpha Well? -p Fine. -d staged\n", env!("CARGO_BIN_EXE_acp-bridge")),
    );
    #[cfg(unix)]
    std::fs::set_permissions(hook, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    test_env.write_file("src/cache.py", "NEVER_ADDED = 1\n");
    test_env.run_git(&["commit", "-qam", "change"]);

    assert!(get_last_prompt(&test_env).contains("+NEVER_ADDED"));
}

#[test]
fn host_plan_files_can_be_attached_and_other_external_files_need_read_roots() {
    let test_env = TestEnvironment::new();
    for file in [".claude/plans/a.md", ".gemini/tmp/1f/plans/b.md", ".claude/history.jsonl"] {
        test_env.write_file(test_env.home.join(file), format!("Text of {file}"));
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink("../history.jsonl", test_env.home.join(".claude/plans/link.md")).unwrap();
    let host = test_env.start_host();

    host.ask_pair(json!([]), json!({"files": ["~/.claude/plans/a.md", "~/.gemini/tmp/1f/plans/b.md"]}));
    assert_eq!(get_last_prompt(&test_env).matches("Text of").count(), 2);

    for file in ["~/.claude/history.jsonl"].into_iter().chain(cfg!(unix).then_some("~/.claude/plans/link.md")) {
        assert_failure(&host.ask_pair(json!([]), json!({"files": [file]})), "invalid_argument", "`read_roots`");
    }
}

#[test]
fn run_and_undo_resolve_paths_from_the_working_directory() {
    let test_env = TestEnvironment::new();
    let goal = build_prompt(json!([[{"write": "new.py", "text": "x"}, {"say": "Done."}]]));

    let job = parse_json(&run_cli_in_src(&test_env, &["run", &goal, "-a", "alpha", "--allow", "new.py", "--json"]));
    assert_eq!(job["files_changed"], json!(["src/new.py"]));

    run_cli_in_src(&test_env, &["undo", job["job_id"].as_str().unwrap(), "new.py"]);
    assert!(!test_env.project.join("src/new.py").exists());
}
