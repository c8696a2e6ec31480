//! Panels: the tally, failures, rounds and deadlines.

use serde_json::{Value, json};

use crate::support::*;

const MEMBER_IDS: [&str; 5] = ["alpha", "beta", "gamma", "delta", "epsilon"];

struct PanelEnvironment {
    test_env: TestEnvironment,
    ids: &'static [&'static str],
}

/// Defines one fake agent from [`MEMBER_IDS`] for each script in `turns`.
fn create_panel_env(turns: &[Value]) -> PanelEnvironment {
    let test_env = TestEnvironment::new();
    for (member_turns, id) in turns.iter().zip(MEMBER_IDS) {
        test_env.define_agent(id, json!({"turns": member_turns}));
    }

    PanelEnvironment { test_env, ids: &MEMBER_IDS[..turns.len()] }
}

fn consult_panel(host: &Host, ids: &[&str], overrides: Value) -> Value {
    let arguments =
        build_question(json!([]), merge_json(json!({"agent_ids": ids, "prompt": "Is it fine?"}), overrides));
    host.call_tool("consult_panel", arguments)
}

fn say_with_evidence(stance: &str, line: u32, quote: &str) -> Value {
    let evidence = json!([{"path": "src/cache.py", "line": line, "quote": quote}]);
    json!({"say": json!({"stance": stance, "summary": format!("I {stance}."), "evidence": evidence}).to_string()})
}

#[test]
fn dissent_is_listed_first_and_only_parsed_grounded_stances_are_tallied() {
    let PanelEnvironment { test_env, ids } = create_panel_env(&[
        json!([[say_with_evidence("agree", 4, "def get(key):")]]),
        json!([[say_with_evidence("disagree", 99, "return CACHE[key]")]]),
        json!([[{"say": "Hm."}], [{"say": "Hm."}]]),
        json!([[{"read": "src/cache.py", "status": "failed"}, say_with_evidence("agree", 5, "invented")]]),
        json!([[{"exit": 3}]]),
    ]);
    let result = consult_panel(&test_env.start_host(), ids, json!({}));
    assert_eq!(result.as_object().unwrap().keys().take(2).collect::<Vec<_>>(), ["status", "dissent"]);
    assert_eq!(result["status"], "partial");
    assert_eq!(result["dissent"], json!([{"agent_id": "beta", "stance": "disagree"}]));
    assert_eq!(
        result["shared_citations"],
        json!([{"path": "src/cache.py", "line": 4, "agent_ids": ["alpha", "beta"]}])
    );
    let expected_tally =
        json!({"agree": 1, "disagree": 1, "partial": 0, "insufficient_info": 0, "unparsed": 1, "ungrounded": 1});
    assert_eq!(result["stance_tally"], expected_tally);
    assert_contains(&result["results"][3]["warnings"], "ungrounded");
    assert_eq!(result["errors"][0]["agent_id"], "epsilon");
    assert_eq!(result["errors"][0]["exit_code"], 3);
}

#[test]
fn unknown_member_fails_alone_and_an_invalid_member_list_is_rejected() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();

    let result = consult_panel(&host, &["alpha", "nobody"], json!({}));
    assert_eq!(result["stance_tally"]["agree"], 1);
    assert_eq!(result["errors"][0]["error"], "unknown_agent");
    assert_eq!(host.continue_pair(&result["results"][0], json!([]))["status"], "success");
    assert_failure(&consult_panel(&host, &["nobody", "no-one"], json!({})), "unknown_agent", "No member");

    for ids in [&["alpha"][..], &["alpha", "ALPHA"], &["a", "b", "c", "d", "e", "f"]] {
        assert_failure(&consult_panel(&host, ids, json!({})), "invalid_argument", "`agent_ids`");
    }

    assert_failure(&consult_panel(&host, &["alpha", "beta"], json!({"rounds": 3})), "invalid_argument", "`rounds`");
}

fn get_round_stances(turn: &Value) -> Value {
    json!([turn["first_stance"], turn["structured_opinion"]["stance"]])
}

#[test]
fn second_round_shares_anonymous_opinions_and_keeps_first_stances() {
    let PanelEnvironment { test_env, ids } = create_panel_env(&[
        json!([[say_with_evidence("agree", 1, "CACHE")], [say_opinion("disagree")]]),
        json!([[say_with_evidence("disagree", 1, "CACHE")], [say_opinion("disagree")]]),
        json!([[say_with_evidence("partial", 1, "CACHE")], [{"exit": 1}]]),
    ]);
    let result = consult_panel(&test_env.start_host(), ids, json!({"rounds": 2}));
    let stances: Value = result["results"].as_array().unwrap().iter().map(get_round_stances).collect();
    assert_eq!(stances, json!([["agree", "disagree"], ["disagree", "disagree"], ["partial", "partial"]]));
    assert_contains(&result["results"][2]["warnings"], "first opinion");
    let second_prompt = test_env.get_prompts("alpha")[1].to_string();
    assert!(second_prompt.contains("I disagree."));
    assert!(second_prompt.contains("I partial."));
    assert!(!second_prompt.contains("I agree."));
    assert!(!second_prompt.contains("beta"));
}

#[test]
fn unanimous_first_round_ends_the_panel() {
    let test_env = TestEnvironment::new();
    let result = consult_panel(&test_env.start_host(), &["alpha", "beta"], json!({"rounds": 2}));
    assert_eq!(result["results"][0]["first_stance"], "agree");
    assert_eq!(test_env.get_prompts("alpha").len(), 1);
}

#[test]
fn deadline_ends_the_panel_with_partial_results() {
    let PanelEnvironment { test_env, ids } =
        create_panel_env(&[json!([[say_opinion("agree")]]), json!([[{"say": "So far"}, {"hang": true}]])]);
    let result = consult_panel(&test_env.start_host(), ids, json!({"deadline_ms": 3_000}));
    assert_eq!(result["status"], "partial");
    assert_eq!(result["stance_tally"]["agree"], 1);
    assert_failure(&result["errors"][0], "timeout", "deadline_ms");
    assert_eq!(result["errors"][0]["answer"], "So far");
}

/// Scripts an opinion whose summary is 1 MB of `filler` between `HEAD` and `TAIL`.
fn build_oversized_turns(stance: &str, filler: &str) -> Value {
    let opening = format!("{{\"stance\": \"{stance}\", \"summary\": \"HEAD");
    json!([[{"say": opening}, {"say": filler, "width": 1_000_000 / filler.len()}, {"say": "TAIL\"}"}]])
}

#[test]
fn oversized_answers_are_truncated_in_the_result_and_stored_in_full() {
    let PanelEnvironment { test_env, ids } = create_panel_env(&[
        build_oversized_turns("agree", "word "),
        build_oversized_turns("disagree", "캐시가 커진다 "),
        build_oversized_turns("partial", "😀\\n"),
    ]);
    let result = consult_panel(&test_env.start_host(), ids, json!({}));
    assert!((20_000..=24_000).contains(&result.to_string().len()), "{}", result.to_string().len());
    let full_result: Value =
        serde_json::from_str(&test_env.read_file(result["full_result_path"].as_str().unwrap())).unwrap();

    for (index, stance) in ["agree", "disagree", "partial"].into_iter().enumerate() {
        let turn = &result["results"][index];
        let opinion = &result["results"][index]["structured_opinion"];
        let summary = opinion["summary"].as_str().unwrap();

        assert!(summary.starts_with("HEAD"));
        assert!(summary.ends_with("TAIL"));
        assert_eq!(opinion["summary_truncated"], true);
        assert_eq!(opinion["stance"], json!(stance));
        assert_eq!(turn["answer"], "[see structured_opinion]");
        assert!(full_result["results"][index]["answer"].as_str().unwrap().len() > 999_000);
    }
}

#[test]
fn agent_ids_accepts_a_single_string() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    for ids in ["alpha, Beta,", "['alpha', 'beta']"] {
        let result = host.call_tool("consult_panel", build_question(json!([]), json!({"agent_ids": ids})));
        assert_eq!(result["status"], "success", "{ids}");
        assert_eq!(result["stance_tally"]["agree"], 2, "{ids}");
    }
}
