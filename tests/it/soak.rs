//! A soak test of mixed calls with crashes, cancellations and timeouts. `SOAK_CALLS` sets the call count and
//! `SOAK_SEED` the random seed.

use std::collections::{BTreeSet, VecDeque};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::support::*;

const MAX_PENDING_CALLS: usize = 8;
const MAX_SESSIONS: usize = 6;

pub fn get_soak_setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Returns a seeded generator of indices below its argument.
pub fn create_random_picker() -> impl FnMut(usize) -> usize {
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &get_soak_setting("SOAK_SEED", 1).to_le_bytes().repeat(4));
    move |choice_count| rng.next_u32() as usize % choice_count
}

/// Counts the bridge's open file descriptors. Returns `None` except on Linux.
fn count_descriptors(host: &Host) -> Option<usize> {
    cfg!(target_os = "linux").then(|| std::fs::read_dir(format!("/proc/{}/fd", host.pid())).unwrap().count())
}

#[cfg(target_os = "linux")]
fn is_only_bridge_running(test_env: &TestEnvironment, host: &Host) -> bool {
    test_env.list_processes() == [host.pid()]
}

#[cfg(not(target_os = "linux"))]
fn is_only_bridge_running(test_env: &TestEnvironment, _: &Host) -> bool {
    !["alpha", "beta"]
        .iter()
        .flat_map(|id| test_env.get_received_params(id, "start"))
        .any(|start| is_alive(&start["pid"]))
}

fn start_close(host: &Host, turn: &Value) -> u64 {
    host.start_call("close_pair", json!({"session_id": turn["session_id"]}))
}

/// Picks a script that crashes, times out, hangs, sends an invalid response or, usually, succeeds.
fn pick_turns(pick_index: &mut impl FnMut(usize) -> usize) -> Value {
    match pick_index(100) {
        0..8 => json!([[{"say": "So far"}, {"exit": 1}]]),
        8..14 => json!([[{"sleep": 600_000}]]),
        14 => json!([[{"hang": true}]]),
        15..20 => json!([[{"say": "Hm."}], [{"result": 0}]]),
        _ => json!([[{"sleep": pick_index(20)}, say_opinion("agree")]]),
    }
}

/// The calls that the soak test has made, and what their results contained.
#[derive(Default)]
struct CallHistory {
    pending_calls: VecDeque<u64>,
    answered_calls: Vec<u64>,
    /// One `{"session_id": …}` object for each result that had a session.
    sessions: Vec<Value>,
    /// The jobs that were still running when their call returned.
    job_ids: Vec<Value>,
    /// Each `error`, or else `status`, that a result had.
    outcomes: BTreeSet<String>,
}

impl CallHistory {
    fn start_random_call(&mut self, host: &Host, pick_index: &mut impl FnMut(usize) -> usize) {
        let turns = pick_turns(pick_index);
        let session = self.sessions.iter().rev().nth(pick_index(4)).cloned().unwrap_or(json!({"session_id": "none"}));
        let job_args = json!({"job_id": self.job_ids.last().unwrap_or(&json!("none"))});

        let call = match pick_index(20) {
            0..4 => host.start_call("ask_pair", build_question(turns, json!({"agent_id": "alpha"}))),
            4..6 => host.start_call("ask_pair", build_question(turns, json!({"agent_id": "alpha", "wait_ms": 0}))),
            6 => host.start_call("consult_panel", build_question(turns, json!({"agent_ids": ["alpha", "beta"]}))),
            7 => {
                // A cancelled request may get no reply, so it is not tracked.
                let call = host.start_continue_pair(&session, turns);
                host.send_notification("notifications/cancelled", json!({"requestId": call}));
                return;
            }
            8 => host.start_call("cancel_job", job_args),
            9 => host.start_call("wait_job", job_args),
            10 => host.start_call("list_agents", json!({})),
            11..13 => start_close(host, &session),
            _ => host.start_continue_pair(&session, turns),
        };
        self.pending_calls.push_back(call);
    }

    /// Waits for the oldest calls until at most `max_pending` remain.
    fn collect_results(&mut self, host: &Host, max_pending: usize) {
        while self.pending_calls.len() > max_pending {
            let call = self.pending_calls.pop_front().unwrap();
            let result = host.wait_for_result(call);
            assert!(!result.to_string().contains("internal error"), "{result}");

            let outcome = result.get("error").unwrap_or(&result["status"]);
            self.outcomes.insert(outcome.as_str().unwrap().to_owned());
            if result["status"] == "running" {
                self.job_ids.push(result["job_id"].clone());
            }
            if let Some(session_id) = result.get("session_id") {
                self.sessions.push(json!({"session_id": session_id}));
            }
            self.answered_calls.push(call);
        }
    }
}

#[test]
fn every_call_is_answered_once_and_nothing_leaks() {
    let test_env = TestEnvironment::new()
        .with_env("ACP_BRIDGE_PRESTART", "true")
        .with_env("ACP_BRIDGE_MAX_PAIR_SESSIONS", MAX_SESSIONS.to_string())
        .with_env("ACP_BRIDGE_PROMPT_TIMEOUT_MS", "300")
        .with_env("ACP_BRIDGE_HIBERNATE_AFTER_MS", "100");
    let host = test_env.start_host();
    host.wait_for_result(start_close(&host, &host.ask_pair(json!([]), json!({}))));
    wait_until("the prestarted agent exits", || {
        test_env.get_received_params("alpha", "start").len() == 2 && is_only_bridge_running(&test_env, &host)
    });
    let idle_descriptor_count = count_descriptors(&host);

    let mut pick_index = create_random_picker();
    let mut history = CallHistory::default();
    for _ in 0..get_soak_setting("SOAK_CALLS", 1_000) {
        history.start_random_call(&host, &mut pick_index);
        history.collect_results(&host, MAX_PENDING_CALLS);
    }
    history.collect_results(&host, 0);

    let CallHistory { outcomes, job_ids, answered_calls, .. } = history;
    for outcome in ["success", "running", "agent_failed", "timeout", "unknown_session"] {
        assert!(outcomes.contains(outcome), "no call had the outcome {outcome}: {outcomes:?}");
    }
    assert!(job_ids.iter().all(|id| host.call_tool("wait_job", json!({"job_id": id}))["status"] != "running"));
    wait_until("every agent exits", || is_only_bridge_running(&test_env, &host));

    // No session slot has leaked if `MAX_SESSIONS` sessions can be busy at once.
    let arguments = build_question(json!([[{"sleep": 600_000}]]), json!({"agent_id": "beta"}));
    let calls = [(); MAX_SESSIONS].map(|()| host.start_call("ask_pair", arguments.clone()));
    for turn in calls.map(|call| host.wait_for_result(call)) {
        assert_eq!(turn["error"], "timeout");
        host.wait_for_result(start_close(&host, &turn));
    }

    wait_until("every descriptor is closed", || count_descriptors(&host) <= idle_descriptor_count);
    wait_until("every agent exits", || is_only_bridge_running(&test_env, &host));
    assert_eq!(std::fs::read_dir(test_env.get_state_directory().join("sessions")).unwrap().count(), 0);
    assert!(answered_calls.iter().all(|call| host.count_replies(*call) == 1));
}
