//! Process cleanup, recursion refusal, inherited variables and executable lookup.

#[cfg(target_os = "linux")]
mod supervisor;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn agent_and_its_child_exit_on_session_close_bridge_exit_or_bridge_kill() {
    let terminations: [fn(&mut Host, &Value); 3] = [
        |host, session| _ = host.call_tool("close_pair", json!({"session_id": session["session_id"]})),
        |host, _| assert!(host.close_and_wait().success()),
        |host, _| kill_process(&host.pid().into()),
    ];
    for terminate in terminations {
        let test_env = TestEnvironment::new();
        let mut host = test_env.start_host();
        let marker_file = test_env.root.join("stubborn");

        let session = host.ask_pair(json!([[{"stubborn_child": marker_file}, say_opinion("agree")]]), json!({}));
        let child_pid = test_env.read_file(marker_file.with_extension("pid")).parse().unwrap();
        let pids = [test_env.get_received_params("alpha", "start")[0]["pid"].take(), child_pid];
        assert!(pids.iter().all(is_alive));

        terminate(&mut host, &session);
        wait_until("the agent and its child exit", || !pids.iter().any(is_alive));
    }
}

#[test]
fn nested_bridge_refuses_to_run_even_with_a_cleared_environment() {
    for sandbox in ["off", "auto"] {
        let test_env = TestEnvironment::new().with_env("ACP_BRIDGE_OS_SANDBOX", sandbox);
        let nested_command =
            json!([env!("CARGO_BIN_EXE_acp-bridge"), "ask", "beta", "Well?", "--position", "Fine.", "--json"]);
        let kept_names = ["HOME", "APPDATA", "LOCALAPPDATA", "SYSTEMROOT"];
        let env: BTreeMap<_, _> =
            test_env.variables.iter().filter(|(name, _)| kept_names.contains(&name.as_str())).collect();

        let result = test_env
            .start_host()
            .ask_pair(json!([[{"run": nested_command, "env": env}], [say_opinion("agree")]]), json!({}));
        assert_contains(&result["answer"], "recursion_refused");
        assert_eq!(test_env.get_received_params("beta", "start").len(), 0);
    }
}

#[test]
fn host_session_variables_are_removed_and_user_variables_are_inherited() {
    let host_variables =
        ["CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_MESSAGING_TOKEN", "CODEX_THREAD_ID", "GEMINI_CLI"];
    let user_variables = ["CLAUDE_CODE_USE_BEDROCK", "GEMINI_CLI_HOME", "ANTHROPIC_API_KEY"];
    let mut test_env = TestEnvironment::new();
    for name in host_variables.iter().chain(&user_variables) {
        test_env = test_env.with_env(name, "1");
    }

    test_env.start_host().ask_pair(json!([]), json!({}));
    let env = &test_env.get_received_params("alpha", "start")[0]["env"];
    assert!(host_variables.iter().all(|name| env[name].is_null()), "{env}");
    assert!(user_variables.iter().all(|name| env[name] == "1"), "{env}");
}

/// Installs `my-agent` and an empty `node` in `directory`, and returns `directory`.
fn install_agent_with_node(test_env: &TestEnvironment, directory: std::path::PathBuf) -> std::path::PathBuf {
    test_env.write_file(directory.join("node"), "");
    install_program(FAKE_AGENT, directory.join("my-agent"));
    directory
}

#[test]
fn executables_are_found_outside_path_but_never_in_the_project() {
    let test_env = TestEnvironment::new();
    test_env.append_user_config("[agents.mine]\ncommand = \"my-agent\"\nread_only_mode = \"plan\"");
    let project_bin = install_agent_with_node(&test_env, test_env.project.join("node_modules/.bin"));
    let mut bridge = test_env.create_bridge_command();
    bridge
        .env("PATH", std::env::join_paths([".".into(), "node_modules/.bin".into(), project_bin]).unwrap())
        .env("FAKE_AGENT_DIR", test_env.root.join("agents/alpha"));
    let host = Host::start(bridge, |_, _| Value::Null);
    host.initialize("test-host", json!({}));

    assert_failure(&host.ask_pair(json!([]), json!({"agent_id": "mine"})), "executable_not_found", "my-agent");

    install_agent_with_node(&test_env, test_env.home.join(".nvm/versions/node/v9.0.0/bin"));
    let newest_node_bin = install_agent_with_node(&test_env, test_env.home.join(".nvm/versions/node/v22.1.0/bin"));
    assert_eq!(host.ask_pair(json!([]), json!({"agent_id": "mine"}))["status"], "success");
    let path = test_env.get_received_params("alpha", "start")[0]["env"]["PATH"].as_str().unwrap().to_owned();
    let first_node_bin = std::env::split_paths(&path).find(|directory| directory.join("node").exists());
    assert!(first_node_bin == Some(newest_node_bin), "{path}");
    assert!(!path.contains("node_modules"), "{path}");
}
