//! The `ask`, `panel`, `run`, `jobs`, `undo`, `doctor` and `completions` commands.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn ask_prints_verified_evidence_without_escape_codes() {
    let test_env = TestEnvironment::new();
    let evidence = json!([{"concern": 0, "path": "src/cache.py", "line": 9, "quote": "return CACHE[key]"}]);
    let answer = json!({"stance": "disagree", "summary": "Red \u{1b}[31m\u{9b}alert.", "concerns": ["It throws."],
        "evidence": evidence});
    let prompt = build_prompt(json!([[{"say": answer.to_string()}]]));

    let CliOutput { exit_code, stdout, stderr } =
        run_cli_with_stdin(&test_env, &["ask", "alpha", "--position", "- it is fine"], &prompt);
    assert_eq!(exit_code, 0);
    assert_eq!(stderr, "");
    assert_contains(&stdout, "alpha  disagree  small");
    assert_contains(&stdout, "  1. It throws.\n     src/cache.py:5  moved  return CACHE[key]\n");

    let json_output = run_cli_with_stdin(&test_env, &["ask", "alpha", "-", "-p", "Fine.", "--json"], &prompt).stdout;
    assert_eq!(parse_json(&json_output)["structured_opinion"]["summary"], answer["summary"]);
    assert!([stdout, json_output].iter().all(|text| !text.contains(['\u{1b}', '\u{9b}'])));
}

#[test]
fn exit_code_reflects_the_outcome() {
    let test_env = TestEnvironment::new();
    test_env.define_agent("beta", json!({"turns": [[{"stderr": "boom"}, {"exit": 1}]]}));

    for (args, expected_exit_code, expected_text) in [
        (["ask", "beta", "Well?", "-p", "Fine."], 1, "| boom"),
        (["ask", "gamma", "Well?", "-p", "Fine."], 2, "[unknown_agent]"),
        (["ask", "alpha", "Well?", "-p", " "], 2, "is blank"),
        (["panel", "-aalpha,beta", "Well?", "-p", "Fine."], 3, "error: beta: "),
    ] {
        let CliOutput { exit_code, stderr, .. } = run_cli(&test_env, &args);
        assert_eq!(exit_code, expected_exit_code, "{args:?}");
        assert_contains(&stderr, expected_text);
    }
}

#[test]
fn job_commands_accept_an_id_prefix() {
    let test_env = TestEnvironment::new();
    let goal = build_prompt(json!([[{"write": "src/new.py", "text": "x"}, {"say": "Added it."}]]));

    let CliOutput { exit_code, stdout, stderr } =
        run_cli(&test_env, &["run", &goal, "--agent", "alpha", "--allow", "src"]);
    assert_eq!(exit_code, 0, "{stderr}");
    assert_contains(&stdout, "Changed\n  - src/new.py");

    let listing = parse_json(&run_cli(&test_env, &["jobs", "--json"]).stdout);
    let id_prefix = listing["jobs"][0]["job_id"].as_str().unwrap()[..8].to_owned();
    assert_contains(&stdout, &format!("acp-bridge undo {id_prefix}"));
    assert_contains(&run_cli(&test_env, &["jobs"]).stdout, &id_prefix);
    assert_contains(&run_cli(&test_env, &["jobs", &id_prefix]).stdout, "Added it.");
    assert_contains(&run_cli(&test_env, &["undo", &id_prefix]).stdout, "Removed\n  - src/new.py");
    assert!(!test_env.project.join("src/new.py").exists());
    assert_eq!(run_cli(&test_env, &["undo", "zzz"]).exit_code, 2);
}

#[cfg(unix)]
#[test]
fn sigint_cancels_the_turn_and_prints_the_partial_answer() {
    use std::process::Stdio;
    let test_env = TestEnvironment::new();
    let marker_file = test_env.root.join("answered");
    let prompt = build_prompt(json!([[{"say": "So far"}, {"write": marker_file, "text": ""}, {"sleep": 600_000}]]));

    let child = test_env
        .create_bridge_command()
        .args(["ask", "alpha", &prompt, "-p", "Fine."])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the pair has sent text", || marker_file.exists());
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), rustix::process::Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert!(String::from_utf8(output.stdout).unwrap().contains("So far"));
    assert!(!is_alive(&test_env.get_received_params("alpha", "start")[0]["pid"]));
}

fn find_check(report: &Value, name: &str) -> Value {
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap().clone()
}

#[test]
fn doctor_prompts_agents_only_with_live_and_prints_each_fix() {
    let test_env = TestEnvironment::new();
    test_env.define_agent(
        "beta",
        json!({"on": {"session/new": [{"error": {"code": -32000, "message": "Authentication required"}}]}}),
    );

    let CliOutput { exit_code, stdout, .. } = run_cli(&test_env, &["doctor"]);
    assert_eq!(exit_code, 3);
    assert_contains(&stdout, "in a terminal and sign in");
    assert_eq!(test_env.get_prompts("alpha").len(), 0);

    let report = parse_json(&run_cli(&test_env, &["doctor", "--live", "--json"]).stdout);
    assert_eq!(
        ["alpha", "beta", "git"].map(|name| find_check(&report, name)["state"].clone()),
        ["ok", "problem", "ok"]
    );
    assert_eq!(test_env.get_prompts("alpha").len(), 1);
    assert_eq!(test_env.get_prompts("beta").len(), 0);
}

#[test]
fn completions_include_command_options() {
    assert_contains(&run_cli(&TestEnvironment::new(), &["completions", "zsh"]).stdout, "--position");
}
