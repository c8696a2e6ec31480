//! Resuming jobs, cancelling them from another process, and deduplicating retried calls.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;
use crate::workers::{self, build_check_command, build_implement_args};

/// Exceeds the minimum age at which an identical call counts as a retry of a running job.
const RETRY_DELAY: Duration = Duration::from_millis(3_200);

pub fn get_short_id(job: &Value) -> &str {
    &job["job_id"].as_str().unwrap()[..8]
}

fn ask_about_cache(host: &Host, turns: &Value, wait_ms: u64) -> Value {
    host.ask_pair(turns.clone(), json!({"files": ["src/cache.py"], "wait_ms": wait_ms}))
}

#[test]
fn retry_joins_the_running_job_unless_simultaneous_or_its_files_changed() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let release_file = test_env.root.join("release");
    let turns = json!([[{"await_file": release_file}, say_opinion("partial")]]);
    let job_ids =
        [ask_about_cache(&host, &turns, 0), ask_about_cache(&host, &turns, 0)].map(|job| job["job_id"].clone());

    assert_ne!(job_ids[0], job_ids[1]);

    sleep(RETRY_DELAY);
    let retry = ask_about_cache(&host, &turns, 1);
    assert!(job_ids.contains(&retry["job_id"]));
    assert_contains(&retry["warnings"], "already running");

    test_env.write_file("src/cache.py", "CACHE = None\n");
    assert!(!job_ids.contains(&ask_about_cache(&host, &turns, 0)["job_id"]));
    wait_until("three prompts are sent", || test_env.get_prompts("alpha").len() == 3);
}

#[test]
fn cancelling_the_original_call_does_not_stop_its_retry() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let release_file = test_env.root.join("release");
    let arguments =
        build_question(json!([[{"await_file": release_file}, say_opinion("partial")]]), json!({"agent_id": "alpha"}));

    let first = host.start_call("ask_pair", arguments.clone());
    wait_until("the pair is prompted", || test_env.get_prompts("alpha").len() == 1);
    sleep(RETRY_DELAY);
    let job = host.call_tool("ask_pair", merge_json(arguments, json!({"wait_ms": 0})));
    host.send_notification("notifications/cancelled", json!({"requestId": first}));
    assert_eq!(host.call_tool("wait_job", json!({"job_id": job["job_id"], "wait_ms": 300}))["status"], "running");

    test_env.write_file(&release_file, "");
    assert_eq!(host.call_tool("wait_job", json!({"job_id": job["job_id"]}))["status"], "success");
    assert_eq!(test_env.get_prompts("alpha").len(), 1);
}

#[test]
fn job_cancelled_from_the_cli_reports_the_reason_and_usage() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();

    let job = host.ask_pair(
        json!([[{"update": {"sessionUpdate": "usage_update", "used": 30}}, {"say": "So far"}, {"sleep": 600_000}]]),
        json!({"wait_ms": 0}),
    );
    wait_until("the pair writes", || run_cli(&test_env, &["jobs", get_short_id(&job)]).stdout.contains("writing"));
    assert_contains(
        &run_cli(&test_env, &["cancel", get_short_id(&job)]).stdout,
        &format!("stopped. `acp-bridge jobs {}`", get_short_id(&job)),
    );

    let result = host.call_tool("wait_job", json!({"job_id": get_short_id(&job)}));
    assert_eq!(result["details"]["reason"], "caller");
    assert_eq!(result["answer"], "So far");
    assert_eq!(result["meta"]["usage"]["total_tokens"], 30);
    assert_contains(&run_cli(&test_env, &["jobs"]).stdout, "cancelled  ask");
}

#[cfg(unix)]
#[test]
fn answer_sent_while_the_bridge_is_suspended_does_not_time_out() {
    let test_env = TestEnvironment::new().with_env("ACP_BRIDGE_PROMPT_TIMEOUT_MS", "2000");
    let host = test_env.start_host();
    let release_file = test_env.root.join("release");

    let job = host.ask_pair(
        json!([[{"await_file": release_file}, {"say": " ", "times": 5000}, say_opinion("partial")]]),
        json!({"wait_ms": 0}),
    );
    wait_until("the pair is prompted", || test_env.get_prompts("alpha").len() == 1);
    host.send_signal(rustix::process::Signal::STOP);
    test_env.write_file(&release_file, "");
    sleep(Duration::from_millis(2_500));
    host.send_signal(rustix::process::Signal::CONT);
    assert_eq!(host.call_tool("wait_job", json!({"job_id": job["job_id"]}))["status"], "success");
}

fn resume_job(host: &Host, first: &Value, steps: Value, overrides: Value) -> Value {
    let arguments = merge_json(json!({"goal": build_prompt(json!([steps])), "resume": get_short_id(first)}), overrides);
    host.call_tool("delegate", arguments)
}

#[test]
fn resumed_job_keeps_its_options_and_receives_the_failed_check_output() {
    let test_env = workers::create_worker_env();
    let host = test_env.start_host();
    let failing_check = build_check_command(json!([{"stderr": "THE-REASON"}, {"exit": 3}]));
    let options = json!({"agent_id": "alpha", "no_touch": ["src/cache.py"], "verify_commands": [failing_check]});

    let first = host.call_tool("delegate", build_implement_args(json!([[{"write": "src/a.py", "text": ""}]]), options));

    let second = resume_job(&host, &first, json!([{"write": "src/b.py", "text": ""}]), json!({}));
    assert_eq!(second["error"], "verification_failed");
    assert_eq!(second["files_changed"], json!(["src/b.py"]));
    assert_contains(&test_env.get_prompts("alpha")[1], "exit code 3:\nTHE-REASON");
    assert_contains(&test_env.get_prompts("alpha")[1], "<no_touch>\n- src/cache.py");

    let new_options = json!({"allowed_paths": ["docs"], "verify_commands": [build_check_command(json!([]))]});
    assert_eq!(
        resume_job(&host, &first, json!([{"write": "docs/a.md", "text": ""}]), new_options)["status"],
        "success"
    );
    let analysis = resume_job(&host, &first, json!([{"say": "Because."}]), json!({"mode": "analyze"}));
    assert_eq!(analysis["status"], "success");
    assert_eq!(analysis["verification"], json!([]));
    assert_failure(&host.call_tool("delegate", json!({"goal": "Go."})), "invalid_argument", "`mode` is missing");
}

fn run_cli_json(test_env: &TestEnvironment, args: &[&str]) -> Value {
    parse_json(&run_cli(test_env, &[args, &["--json"]].concat()).stdout)
}

fn build_write_prompt(file: &str) -> String {
    build_prompt(json!([[{"write": file, "text": ""}]]))
}

#[test]
fn continue_command_resumes_a_pair_a_panel_and_a_worker() {
    let test_env = TestEnvironment::new();
    let next_prompt = build_prompt(json!([[say_opinion("partial")]]));

    let first = run_cli_json(&test_env, &["ask", "alpha", "Well?", "-p", "Fine."]);
    let continued = run_cli_json(&test_env, &["continue", get_short_id(&first), &next_prompt]);
    assert_eq!(continued["session_id"], first["session_id"]);
    assert_eq!(continued["structured_opinion"]["stance"], "partial");

    let panel = run_cli_json(&test_env, &["panel", "-aalpha,beta", "Well?", "-p", "Fine."]);
    assert_eq!(
        run_cli_json(&test_env, &["continue", get_short_id(&panel), &next_prompt])["stance_tally"]["partial"],
        2
    );

    test_env.start_host().call_tool("close_pair", json!({"session_id": panel["results"][1]["session_id"]}));
    let partial_panel = run_cli_json(&test_env, &["continue", get_short_id(&panel), &next_prompt]);
    assert_eq!(partial_panel["status"], "partial");
    assert_eq!(partial_panel["errors"][0]["error"], "unknown_session");

    let job = run_cli_json(&test_env, &["run", &build_write_prompt("src/a.py"), "--agent", "beta", "--allow", "src"]);
    assert_eq!(
        run_cli_json(&test_env, &["continue", get_short_id(&job), &build_write_prompt("src/b.py")])["files_changed"],
        json!(["src/b.py"])
    );
}

fn list_tool_names(test_env: &TestEnvironment) -> Value {
    let tools = test_env.start_host().call_method("tools/list", json!({}))["tools"].take();
    Value::from_iter(tools.as_array().unwrap().iter().map(|tool| tool["name"].clone()))
}

#[test]
fn tools_setting_selects_the_tool_groups() {
    let test_env = TestEnvironment::new();
    assert_contains(&list_tool_names(&test_env), "delegate");
    let settings_file = test_env.home.join(".config/acp-bridge/config.toml");
    test_env.write_file(&settings_file, format!("tools = [\"Pairs\"]\n{}", test_env.read_file(&settings_file)));
    let tool_names = list_tool_names(&test_env).to_string();
    assert!(tool_names.contains("ask_pair"), "{tool_names}");
    assert!(tool_names.contains("show_job"), "{tool_names}");
    assert!(!tool_names.contains("delegate"), "{tool_names}");

    let result = test_env.start_host().call_tool("delegate", json!({"goal": "Go.", "mode": "analyze"}));
    assert_failure(&result, "config_invalid", "\"workers\"");
}
