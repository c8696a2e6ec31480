//! Agent processes that are started before a call needs them.

use serde_json::{Value, json};

use crate::support::*;

/// Enables prestart, uses `alpha` once, and waits until its next process has been prestarted.
fn start_with_prestarted_agent(test_env: TestEnvironment) -> (TestEnvironment, Host) {
    let test_env = test_env.with_env("ACP_BRIDGE_PRESTART", "true");
    test_env.append_user_config("[agents.alpha.files]\ninstructions = [\"AGENTS.md\"]");
    let host = test_env.start_host();

    host.ask_pair(json!([]), json!({}));
    wait_until("an agent is prestarted", || test_env.get_received_params("alpha", "initialize").len() == 2);
    (test_env, host)
}

/// Returns the ID of the `alpha` process that received each `method` message.
fn get_agent_pids(test_env: &TestEnvironment, method: &str) -> Vec<Value> {
    test_env.get_received_params("alpha", method).iter().map(|params| params["pid"].clone()).collect()
}

#[test]
fn prestarted_agent_has_no_session_until_used_and_serves_only_one() {
    let (test_env, host) = start_with_prestarted_agent(TestEnvironment::new());
    let started_pids = get_agent_pids(&test_env, "start");

    host.call_tool("list_agents", json!({}));
    assert_eq!(
        get_agent_pids(&test_env, "session/new"),
        started_pids[..1],
        "the prestarted agent must have no session yet"
    );
    assert_eq!(host.ask_pair(json!([]), json!({"model": "large"}))["meta"]["agent_model"], "large");
    assert_eq!(get_agent_pids(&test_env, "session/prompt"), started_pids);
    wait_until("the next agent is prestarted", || get_agent_pids(&test_env, "start").len() == 3);
    assert_eq!(
        test_env.get_received_params("beta", "start").len(),
        0,
        "an agent that the project never used must not be prestarted"
    );
}

#[test]
fn new_bridge_prestarts_previously_used_agents_and_a_call_adopts_one_during_startup() {
    let (test_env, host) = start_with_prestarted_agent(TestEnvironment::new());
    drop(host);
    let release_file = test_env.root.join("release");
    test_env.define_agent("alpha", json!({"on": {"initialize": [{"await_file": release_file}]}}));
    let host = test_env.start_host();

    host.call_tool("list_agents", json!({}));
    wait_until("an agent is prestarted", || get_agent_pids(&test_env, "initialize").len() == 3);
    let job = host.ask_pair(json!([]), json!({"wait_ms": 100}));
    test_env.write_file(&release_file, "");
    assert_eq!(host.call_tool("wait_job", json!({"job_id": job["job_id"]}))["status"], "success");
    assert_eq!(get_agent_pids(&test_env, "session/prompt")[1], get_agent_pids(&test_env, "start")[2]);
}

#[test]
fn stale_or_dead_prestarted_agent_is_replaced() {
    // Each function invalidates the prestarted agent and returns the argument overrides for the next call.
    let invalidations: [fn(&TestEnvironment) -> Value; 4] = [
        |_| json!({"cwd": "src"}),
        |test_env| {
            test_env.write_file("AGENTS.md", "New rules.");
            json!({})
        },
        |test_env| {
            test_env.append_user_config("[agents.alpha.env]\nNEW = \"1\"");
            json!({})
        },
        |test_env| {
            kill_process(&get_agent_pids(test_env, "start")[1]);
            json!({})
        },
    ];
    for invalidate in invalidations {
        let (test_env, host) = start_with_prestarted_agent(TestEnvironment::new());
        assert_eq!(host.ask_pair(json!([]), invalidate(&test_env))["status"], "success");
        assert_eq!(get_agent_pids(&test_env, "session/prompt")[1], get_agent_pids(&test_env, "start")[2]);
        wait_until("the prestarted agent exits", || !is_alive(&get_agent_pids(&test_env, "start")[1]));
    }
}

#[test]
fn unused_prestarted_agent_is_stopped() {
    let (test_env, _host) =
        start_with_prestarted_agent(TestEnvironment::new().with_env("ACP_BRIDGE_HIBERNATE_AFTER_MS", "100"));
    wait_until("the prestarted agent exits", || !is_alive(&get_agent_pids(&test_env, "start")[1]));
}

fn list_live_prestarted_pids(test_env: &TestEnvironment) -> Vec<Value> {
    get_agent_pids(test_env, "start")[1..].iter().filter(|pid| is_alive(pid)).cloned().collect()
}

#[test]
fn bridges_share_a_limit_of_three_prestarted_agents_and_evict_the_oldest() {
    let (test_env, _first_host) = start_with_prestarted_agent(TestEnvironment::new());
    let idle_hosts = [(); 4].map(|()| test_env.start_host());

    for host in &idle_hosts {
        host.call_tool("list_agents", json!({}));
    }
    wait_until("two more agents are prestarted", || list_live_prestarted_pids(&test_env).len() >= 3);
    let oldest_pid = list_live_prestarted_pids(&test_env)[0].clone();

    let active_host = test_env.start_host();
    let session_id = active_host.ask_pair(json!([]), json!({}))["session_id"].take();
    active_host.call_tool("close_pair", json!({"session_id": session_id}));
    wait_until("the oldest prestarted agent is evicted", || {
        !is_alive(&oldest_pid) && get_agent_pids(&test_env, "initialize").len() == 6
    });
    wait_until("three prestarted agents remain", || list_live_prestarted_pids(&test_env).len() == 3);
    active_host.ask_pair(json!([]), json!({}));
    assert_eq!(get_agent_pids(&test_env, "session/prompt")[2], get_agent_pids(&test_env, "start")[5]);
}

fn build_write_steps(test_env: &TestEnvironment, file: &str) -> Value {
    json!([{"write": test_env.project.join(file), "text": "x"}])
}

#[test]
fn file_changes_during_agent_startup_are_reported() {
    for method in ["start", "initialize", "session/new"] {
        let test_env = TestEnvironment::new().with_env("ACP_BRIDGE_HIBERNATE_AFTER_MS", "100");
        test_env.define_agent(
            "alpha",
            json!({"on": {method: build_write_steps(&test_env, "started"),
            "session/load": build_write_steps(&test_env, "loaded")}}),
        );
        let host = test_env.start_host();

        let first = host.ask_pair(json!([]), json!({}));
        assert_contains(&first["warnings"], "was starting, by it or by anything else: started");
        wait_until("the session hibernates", || !is_alive(&get_agent_pids(&test_env, "start")[0]));
        assert_contains(&host.continue_pair(&first, json!([]))["warnings"], "loaded");

        let job = host.call_tool("delegate", json!({"agent_id": "alpha", "mode": "analyze", "goal": "Look."}));
        assert_contains(&job["warnings"], "started");
    }
}

#[test]
fn startup_warning_excludes_edits_made_after_prestart() {
    let test_env = TestEnvironment::new();
    test_env.define_agent(
        "alpha",
        json!({"on": {"initialize": [{"write": test_env.project.join("started"), "text": "x"}]}}),
    );
    let (test_env, host) = start_with_prestarted_agent(test_env);
    wait_until("the prestarted agent is idle", || host.read_stderr().matches("was starting").count() == 2);
    test_env.write_file("mine", "x");

    let warnings = host.ask_pair(json!([]), json!({}))["warnings"].to_string();
    assert_eq!(get_agent_pids(&test_env, "session/prompt")[1], get_agent_pids(&test_env, "start")[1]);
    assert!(warnings.contains("started"), "{warnings}");
    assert!(!warnings.contains("mine"), "{warnings}");
}

#[cfg(target_os = "linux")]
fn is_prestart_paused(test_env: &TestEnvironment) -> bool {
    test_env.read_file(format!("/proc/{}/stat", get_agent_pids(test_env, "start")[2])).contains(") T ")
}

#[cfg(target_os = "linux")]
#[test]
fn prestart_is_paused_while_a_requested_agent_starts() {
    let (test_env, host) = start_with_prestarted_agent(TestEnvironment::new());
    drop(host);
    let missing_file = test_env.root.join("never");
    let release_file = test_env.root.join("release");
    test_env.define_agent("alpha", json!({"on": {"initialize": [{"await_file": missing_file}]}}));
    test_env.define_agent("beta", json!({"on": {"initialize": [{"await_file": release_file}]}}));
    let host = test_env.start_host();

    host.call_tool("list_agents", json!({}));
    wait_until("an agent is prestarted", || get_agent_pids(&test_env, "initialize").len() == 3);
    host.ask_pair(json!([]), json!({"agent_id": "beta", "wait_ms": 0}));
    wait_until("the prestarted agent is paused", || is_prestart_paused(&test_env));
    test_env.write_file(&release_file, "");
    wait_until("the prestarted agent resumes", || !is_prestart_paused(&test_env));
}
