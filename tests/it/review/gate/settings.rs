//! `gate on`, `off` and `status`, and the hosts' settings.

use std::fs;

use super::*;

const CLAUDE_SETTINGS: &str = ".claude/settings.json";
const CODEX_SETTINGS: &str = ".codex/hooks.json";
const GEMINI_SETTINGS: &str = ".gemini/settings.json";

fn read_host_settings(test_env: &TestEnvironment) -> [Option<String>; 3] {
    [CLAUDE_SETTINGS, CODEX_SETTINGS, GEMINI_SETTINGS].map(|file| fs::read_to_string(test_env.home.join(file)).ok())
}

#[test]
fn gate_output_matches_snapshot() {
    let test_env = create_ungated_env();
    let transcripts =
        ["status", "on", "on", "status", "off"].map(|command| capture_transcript(&test_env, &["gate", command]));
    assert_output_snapshot("gate_screens", &test_env, &transcripts.concat());
}

#[test]
fn gate_on_preserves_user_settings_and_gate_off_restores_them() {
    let user_settings = "{\n  // Mine.\n  \"hooks\": {\n    \"Stop\": [\n      {\"hooks\": [{\"command\": \"say done\"}]} // Too.\n    ]\n  }\n}\n";
    let crlf_settings = format!("\u{feff}{}", user_settings.replace('\n', "\r\n"));

    for content in [
        user_settings,
        &crlf_settings,
        "{\n\t\"model\": \"x\"\n}",
        "{\n  \"hooks\": {\n    \"Stop\": []\n  }\n}\n",
        "{}\n",
    ] {
        let test_env = create_ungated_env();
        test_env.write_file(test_env.home.join(CLAUDE_SETTINGS), content);
        test_env.write_file(test_env.home.join(GEMINI_SETTINGS), content);
        let original_settings = read_host_settings(&test_env);
        run_gate_command(&test_env, &["on"]);
        let settings_with_hooks = read_host_settings(&test_env);
        let hook_counts = settings_with_hooks.clone().map(|text| text.unwrap().matches("gate hook").count());

        assert_eq!(hook_counts, [3, 2, 2]);

        run_gate_command(&test_env, &["on"]);
        assert_eq!(read_host_settings(&test_env), settings_with_hooks);

        run_gate_command(&test_env, &["off"]);
        assert_eq!(read_host_settings(&test_env), original_settings);
    }
}

#[test]
fn invalid_settings_file_is_unchanged_and_other_hosts_are_still_configured() {
    for invalid_settings in ["{\"hooks\": ", "{\"hooks\": {\"Stop\": 1}}", "[]"] {
        let test_env = create_ungated_env();
        test_env.write_file(test_env.home.join(CLAUDE_SETTINGS), invalid_settings);

        let CliOutput { exit_code, stdout, .. } = run_cli(&test_env, &["gate", "on"]);
        assert_contains(&stdout, "settings.json cannot be used");
        let [claude, codex, _] = read_host_settings(&test_env);
        assert_eq!(exit_code, 1);
        assert_eq!(claude.as_deref(), Some(invalid_settings));
        assert!(codex.is_some());
    }
}

#[test]
fn hooks_stay_installed_while_the_gate_is_enabled_in_any_repository() {
    let mut test_env = create_gated_env();
    test_env.project = test_env.root.join("other");
    test_env.write_file("a.py", "");

    assert_contains(&run_cli(&test_env, &["gate", "on"]).stderr, "--everywhere");

    test_env.run_git(&["init", "-q"]);
    assert_eq!(stop_turn(&test_env), Value::Null);
    assert_contains(&run_gate_command(&test_env, &["on", "--everywhere"]), "on in every repository");
    assert_turn_ends(&stop_turn(&test_env), "not reviewed");
    assert_contains(&run_gate_command(&test_env, &["off"]), "off here, and on in");
    assert!(stop_turn(&test_env).is_null());
    assert!(read_host_settings(&test_env).iter().all(Option::is_some));

    run_gate_command(&test_env, &["off", "--everywhere"]);
    assert_eq!(read_host_settings(&test_env), [None, None, None]);
}

fn copy_bridge(test_env: &TestEnvironment, path: &str) -> std::path::PathBuf {
    test_env.copy_program(env!("CARGO_BIN_EXE_acp-bridge"), test_env.root.join(path))
}

#[cfg(unix)]
fn run_hook_in_shell(test_env: &TestEnvironment, hook: &Value) -> std::process::Output {
    test_env.create_command("/bin/sh").args(["-c", hook["command"].as_str().unwrap()]).output().unwrap()
}

#[test]
fn hook_command_quotes_its_path_and_a_missing_binary_is_reported_without_blocking() {
    let test_env = create_ungated_env();
    let mut bridge_path = copy_bridge(&test_env, "it's a; `b`/acp-bridge");
    // Windows shells have no common quoting syntax, so the path is rejected there.
    if cfg!(windows) {
        let refusal = test_env.create_command(&bridge_path).args(["gate", "on"]).output().unwrap();
        assert_contains(
            &String::from_utf8([refusal.stdout, refusal.stderr].concat()).unwrap(),
            "without special characters in its path",
        );
        bridge_path = copy_bridge(&test_env, "plain/acp-bridge");
    }

    assert!(test_env.create_command(&bridge_path).args(["gate", "on"]).output().unwrap().status.success());
    let gemini: Value = serde_json::from_str(&test_env.read_file(test_env.home.join(GEMINI_SETTINGS))).unwrap();
    let hook = &gemini["hooks"]["AfterAgent"][0]["hooks"][0];
    assert_eq!(hook["timeout"], 900_000);

    #[cfg(unix)]
    assert_contains(&String::from_utf8(run_hook_in_shell(&test_env, hook).stdout).unwrap(), "was not reviewed");

    fs::remove_file(&bridge_path).unwrap();
    #[cfg(unix)]
    assert_eq!(run_hook_in_shell(&test_env, hook).status.code(), Some(1));

    for command in [&["gate", "status"][..], &["doctor"]] {
        assert_contains(&run_cli(&test_env, command).stdout, "which does not exist");
    }

    run_gate_command(&test_env, &["on"]);
    assert_eq!(test_env.read_file(test_env.home.join(GEMINI_SETTINGS)).matches("gate hook").count(), 2);
}
