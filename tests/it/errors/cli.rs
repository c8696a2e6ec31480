//! Errors of the `cli` module and those below it.

use serde_json::json;

use crate::support::*;

/// Creates a project with an uncommitted change, and an agent `alpha` whose review has no findings.
fn create_review_environment() -> TestEnvironment {
    let test_env = TestEnvironment::new();
    let answer = json!({"summary": "Read.", "findings": []}).to_string();
    test_env.define_agent("alpha", json!({"turns": [[{"say": answer}]]}));
    test_env.write_file("src/cache.py", "LIMIT = 1\n");
    test_env
}

/// Runs `acp-bridge` with `args` and `--json`, and returns the id of its job.
fn run_job(test_env: &TestEnvironment, args: &[&str]) -> String {
    let output = run_cli(test_env, &[args, &["--json"]].concat());
    parse_json(&output.stdout)["job_id"].as_str().unwrap().to_owned()
}

/// Runs a worker job that creates a file, and returns its id.
fn run_writing_job(test_env: &TestEnvironment) -> String {
    let goal = build_prompt(json!([[{"write": "src/new.py", "text": "x"}, {"say": "Added it."}]]));
    run_job(test_env, &["run", &goal, "--agent", "beta", "--allow", "src"])
}

#[cfg(target_os = "linux")]
mod unwritable_stdout {
    use std::fs::File;
    use std::process::{Output, Stdio};

    use super::*;

    const WRITE_ERROR: &str = "Failed to write to stdout";

    fn open_full_device() -> File {
        File::options().write(true).open("/dev/full").unwrap()
    }

    fn run_with_stdout(test_env: &TestEnvironment, args: &[&str], stdout: impl Into<Stdio>) -> Output {
        test_env.create_bridge_command().args(args).stdin(Stdio::null()).stdout(stdout).output().unwrap()
    }

    #[test]
    fn every_command_reports_a_failed_write_and_ignores_a_closed_pipe() {
        let test_env = create_review_environment();
        let job_id = run_writing_job(&test_env);

        for command_line in [
            "--help",
            "--version",
            "completions bash",
            "findings",
            "findings --json",
            "review -a alpha --format sarif",
            "review -a alpha --format markdown",
            "logs JOB",
            "diff JOB",
            "gate status",
            "doctor",
            "init --yes",
        ] {
            let command_line = command_line.replace("JOB", &job_id);
            let args: Vec<_> = command_line.split(' ').collect();

            let output = run_with_stdout(&test_env, &args, open_full_device());
            assert_eq!(output.status.code(), Some(1), "{command_line}");
            assert_contains(&String::from_utf8_lossy(&output.stderr), WRITE_ERROR);

            let (reader, writer) = std::io::pipe().unwrap();
            drop(reader);
            let output = run_with_stdout(&test_env, &args, writer);
            assert_eq!(output.status.code(), Some(run_cli(&test_env, &args).exit_code), "{command_line}");
            assert!(!String::from_utf8_lossy(&output.stderr).contains(WRITE_ERROR), "{command_line}");
        }
    }

    #[test]
    fn a_read_only_stdout_is_an_error() {
        let output = run_with_stdout(&TestEnvironment::new(), &["findings"], File::open("/dev/null").unwrap());

        assert_eq!(output.status.code(), Some(1));
        assert_contains(&String::from_utf8_lossy(&output.stderr), WRITE_ERROR);
    }

    #[test]
    fn an_unwritable_stderr_does_not_cause_a_panic() {
        let test_env = TestEnvironment::new();
        let mut command = test_env.create_bridge_command();
        command.args(["init", "--install", "unknown"]).stdout(open_full_device()).stderr(open_full_device());

        assert_eq!(command.status().unwrap().code(), Some(1));
    }

    #[test]
    fn the_hook_reports_a_failed_write_and_exits_with_zero() {
        let test_env = TestEnvironment::new();
        // The damaged file makes the hook respond with a notice.
        test_env.write_file(test_env.get_state_directory().join("gate/switch.json"), "{");

        let output = run_with_stdout(&test_env, &["gate", "hook"], open_full_device());

        assert_eq!(output.status.code(), Some(0));
        assert_contains(&String::from_utf8_lossy(&output.stderr), WRITE_ERROR);
    }
}

#[test]
fn a_path_that_contains_a_tool_name_is_printed_unchanged() {
    let output = run_cli(&TestEnvironment::new(), &["review", "-a", "alpha", "--file", "src/list_agents.py"]);

    assert_contains(&output.stderr, "src/list_agents.py");
}

#[test]
fn each_interface_formats_the_hints_of_a_job_that_the_other_started() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let goal = build_prompt(json!([[{"say": "Done."}]]));

    let arguments = json!({"goal": goal, "agent_id": "alpha", "mode": "implement"});
    let mcp_result = host.call_tool("delegate", arguments);
    assert_contains(&mcp_result["message"], "`allowed_paths`");
    let stderr = run_cli(&test_env, &["jobs", mcp_result["job_id"].as_str().unwrap()]).stderr;
    assert_contains(&stderr, "`--allow`");
    assert!(!stderr.contains("allowed_paths"), "{stderr}");

    let job_id = run_job(&test_env, &["run", &goal, "--agent", "alpha", "--mode", "implement"]);
    assert_contains(&host.call_tool("wait_job", json!({"job_id": job_id}))["message"], "`allowed_paths`");
}

#[test]
fn a_hint_names_a_positional_argument_as_in_the_usage_line() {
    let test_env = TestEnvironment::new();
    let job_id = run_writing_job(&test_env);

    let stderr = run_cli(&test_env, &["undo", &job_id, "src/["]).stderr;

    assert_contains(&stderr, "PATHS");
    assert!(!stderr.contains("--path"), "{stderr}");
}

#[test]
fn continuing_another_kind_of_job_names_its_kind_and_an_alternative() {
    let test_env = create_review_environment();
    let review_id = run_job(&test_env, &["review", "-a", "alpha"]);
    let undo_id = run_job(&test_env, &["undo", &run_writing_job(&test_env)]);

    for (job_id, kind, alternative) in
        [(review_id, "is a review", "`acp-bridge review`"), (undo_id, "`acp-bridge undo`", "`acp-bridge jobs`")]
    {
        let CliOutput { exit_code, stderr, .. } = run_cli(&test_env, &["continue", &job_id, "Why?"]);
        assert_eq!(exit_code, 1);
        assert_contains(&stderr, kind);
        assert_contains(&stderr, alternative);
    }
}

#[test]
fn continuing_a_worker_job_without_a_session_suggests_a_new_job() {
    let test_env = TestEnvironment::new();
    // Without `--allow`, this job fails before its worker starts.
    let job_id = run_job(&test_env, &["run", "Add it.", "--agent", "alpha", "--mode", "implement"]);

    let stderr = run_cli(&test_env, &["continue", &job_id, "Again."]).stderr;

    assert_contains(&stderr, "is a worker job that cannot be continued. Start a new one with `acp-bridge run`.");
}

#[test]
fn gate_off_reports_an_unreadable_hook_file() {
    let test_env = TestEnvironment::new();
    std::fs::create_dir_all(test_env.home.join(".codex/hooks.json")).unwrap();

    let CliOutput { exit_code, stdout, .. } = run_cli(&test_env, &["gate", "off"]);

    assert_eq!(exit_code, 1);
    assert_contains(&stdout, "hooks.json cannot be used");
}

#[test]
fn init_reports_a_damaged_gate_state_file() {
    let test_env = TestEnvironment::new();
    test_env.write_file(test_env.get_state_directory().join("gate/switch.json"), "{");

    let CliOutput { stdout, stderr, .. } = run_cli(&test_env, &["init", "--yes"]);

    assert_contains(&stderr, "switch.json");
    assert!(!stdout.contains("The gate is off"), "{stdout}");
}
