//! The files and diffs sent with a prompt, and the verification of quotes in the answer.

use serde_json::{Value, json};

use crate::support::*;

/// Has the fake agent answer with `evidence`. Returns the resulting `[check, line]` of each item.
fn verify_evidence(host: &Host, evidence: Value, overrides: Value) -> Value {
    let answer = json!({"stance": "disagree", "summary": "s", "concerns": ["c"], "evidence": evidence}).to_string();
    let result = host.ask_pair(json!([[{"say": answer}]]), overrides);
    result["structured_opinion"]["evidence"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| json!([item["check"], item["line"]]))
        .collect()
}

#[test]
fn each_attached_file_is_sent_or_reported_as_omitted() {
    let test_env = TestEnvironment::new();
    test_env.write_file("notes.txt", "\u{feff}one\r\ntwo\r\n");
    test_env.write_file("big.txt", "line\n".repeat(100_000));
    test_env.write_file("data.bin", b"\x00\x01");
    test_env.write_file("shot.PNG", b"\x89PNG");
    test_env.write_file(".env", "KEY=hunter2");
    #[cfg(unix)]
    std::os::unix::fs::symlink(".env", test_env.project.join("innocent.txt")).unwrap();
    let secret_path = if cfg!(unix) { "innocent.txt" } else { ".env" };
    test_env.define_agent("beta", json!({"capabilities": {}}));
    let host = test_env.start_host();
    let files = json!(["big.txt", "notes.txt", "./notes.txt", "data.bin", "shot.PNG", secret_path, "src"]);

    let result = host.ask_pair(json!([]), json!({"files": files}));
    assert_eq!(result["meta"]["files_read"], json!(["notes.txt", "shot.PNG"]));
    let blocks = &test_env.get_received_params("alpha", "session/prompt")[0]["prompt"];
    assert_eq!(blocks[1]["resource"]["text"], "File notes.txt:\n1\tone\n2\ttwo\n");
    assert_eq!(blocks[2]["mimeType"], "image/png");
    assert_eq!(blocks[2]["data"], "iVBORw==");
    assert_contains(&blocks[3], "cache.py");

    for omission in ["big.txt (over the budget", "data.bin (a binary", ".env (a secret", "src (a directory"] {
        assert_contains(&result["warnings"], omission);
        assert_contains(&test_env.get_prompts("alpha")[0], omission);
    }

    assert!(!blocks.to_string().contains("hunter2"));

    let result = host.ask_pair(json!([]), json!({"agent_id": "beta", "files": ["shot.PNG"]}));
    assert_contains(&result["warnings"], "shot.PNG (this agent takes no images)");
}

/// Builds an evidence item that claims to be `verified`, which the bridge must not trust.
fn build_citation(path: &str, line: Value, quote: &str) -> Value {
    json!({"path": path, "line": line, "quote": quote, "check": "verified"})
}

#[test]
fn every_quote_is_checked_against_the_file() {
    let test_env = TestEnvironment::new();
    test_env.write_file(".env", "KEY=hunter2");
    let cases = [
        (build_citation("src/cache.py", json!(5), "return  CACHE[ key ]"), json!(["verified", 5])),
        (
            build_citation("./src/cache.py", json!("4-5"), "4\tdef get(key):\n 5 |    return CACHE[key]"),
            json!(["verified", 4]),
        ),
        (
            build_citation(test_env.project.join("src/cache.py").to_str().unwrap(), json!(5), "CACHE"),
            json!(["verified", 5]),
        ),
        (build_citation("src/cache.py", json!(null), "def get"), json!(["verified", 4])),
        (build_citation("src/cache.py", json!(4), "`def get(key): ...`"), json!(["verified", 4])),
        (build_citation("src/cache.py", json!(4), "..."), json!(["not_found", 4])),
        (build_citation("src/cache.py", json!(40), "def get(key):"), json!(["moved", 4])),
        (build_citation("src/cache.py", json!(5), "return CACHE.get(key)"), json!(["not_found", 5])),
        (build_citation("src/cache.py", json!(2), " "), json!(["not_found", 2])),
        (build_citation("src/invented.py", json!(1), "CACHE"), json!(["not_found", 1])),
        (build_citation(".env", json!(1), "KEY=hunter2"), json!(["not_found", 1])),
        (build_citation("../home/.gitconfig", json!(1), "[user]"), json!(["outside_project", 1])),
    ];
    let (evidence, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();

    assert_eq!(verify_evidence(&test_env.start_host(), evidence.into(), json!({})), Value::from(expected));
}

#[test]
fn bare_file_name_resolves_only_if_one_attached_file_matches() {
    let test_env = TestEnvironment::new();
    test_env.write_file("old/cache.py", "CACHE = {}");
    let host = test_env.start_host();
    let evidence = json!([{"path": "cache.py", "line": 1, "quote": "CACHE = {}"}]);

    for (files, expected_check) in
        [(json!(["src/cache.py"]), "verified"), (json!(["src/cache.py", "old/cache.py"]), "not_found")]
    {
        assert_eq!(verify_evidence(&host, evidence.clone(), json!({"files": files})), json!([[expected_check, 1]]));
    }
}

#[test]
fn removed_line_is_verified_against_the_diff_in_later_turns() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();

    assert_failure(&host.ask_pair(json!([]), json!({"diff": "working"})), "invalid_argument", "`diff`");

    std::fs::remove_file(test_env.project.join("src/cache.py")).unwrap();
    let evidence = json!([{"path": "a/src/cache.py", "line": 5, "quote": "-    return CACHE[key]"}]);
    assert_eq!(verify_evidence(&host, evidence.clone(), json!({})), json!([["not_found", 5]]));
    assert_eq!(verify_evidence(&host, evidence.clone(), json!({"diff": "working"})), json!([["removed", 5]]));

    let first = host.ask_pair(json!([]), json!({"diff": "working"}));
    assert_eq!(first["meta"]["files_read"], json!(["src/cache.py"]));

    let answer = json!({"stance": "agree", "summary": "s", "evidence": evidence}).to_string();
    let later = host.continue_pair(&first, json!([[{"say": answer}]]));
    assert_eq!(later["structured_opinion"]["evidence"][0]["check"], "removed");
}

#[test]
fn blind_pair_receives_the_position_only_after_its_first_answer() {
    let test_env = TestEnvironment::new();
    let args_with_position =
        json!({"blind": true, "user_request": POSITION, "context": format!("I think: {POSITION}")});

    let result =
        test_env.start_host().ask_pair(json!([[{"say": "It leaks."}], [say_opinion("disagree")]]), args_with_position);
    assert_eq!(result["blind_answer"], "It leaks.");
    assert_eq!(result["answer"], json!(build_opinion("disagree")));
    let prompts = test_env.get_prompts("alpha");
    assert_eq!(prompts.iter().map(|prompt| prompt.to_string().contains(POSITION)).collect::<Vec<_>>(), [false, true]);
}

fn build_failed_command_step(title: &str) -> Value {
    json!({"update": {"sessionUpdate": "tool_call", "kind": "execute", "title": title, "status": "failed"}})
}

#[test]
fn pair_is_ungrounded_only_if_all_reads_failed_and_no_file_was_attached() {
    let test_env = TestEnvironment::new();
    let host = test_env.start_host();
    let failed_read = json!({"read": "missing.py", "status": "failed"});

    for (steps, overrides, is_ungrounded) in [
        (json!([failed_read, say_opinion("agree")]), json!({}), true),
        (json!([failed_read, say_opinion("agree")]), json!({"files": ["src/cache.py"]}), false),
        (json!([failed_read, {"read": "src/cache.py"}, say_opinion("agree")]), json!({}), false),
        (json!([say_opinion("agree")]), json!({}), false),
        (
            json!([build_failed_command_step("nl -ba src/cache.py | sed -n 1,9p"), say_opinion("agree")]),
            json!({}),
            true,
        ),
        (json!([build_failed_command_step("touch x"), say_opinion("agree")]), json!({}), false),
    ] {
        let result = host.ask_pair(json!([steps]), overrides);
        assert_eq!(result["warnings"].to_string().contains("ungrounded"), is_ungrounded, "{steps}");
    }
}

#[test]
fn quote_in_diff_format_is_verified() {
    let test_env = TestEnvironment::new();
    test_env.write_file("src/cache.py", test_env.read_file("src/cache.py").replace("[key]", ".get(key)"));
    let quote = "-    return CACHE[key]\n+    return CACHE.get(key)";
    let evidence = json!([{"path": "src/cache.py", "line": 5, "quote": quote}]);

    assert_eq!(verify_evidence(&test_env.start_host(), evidence, json!({"diff": "working"})), json!([["verified", 5]]));
}

#[test]
fn read_root_file_accepts_a_tilde_path() {
    let test_env = TestEnvironment::new();
    let settings = test_env.home.join(".config/acp-bridge/config.toml");
    test_env.write_file(&settings, format!("read_roots = [\"~/notes\"]\n{}", test_env.read_file(&settings)));
    test_env.write_file(test_env.home.join("notes/plan.md"), "Evict the oldest.");

    test_env.start_host().ask_pair(json!([]), json!({"files": ["~/notes/plan.md"]}));
    assert_contains(&test_env.get_prompts("alpha")[0], "Evict the oldest.");
}

#[test]
fn text_before_a_denied_permission_is_not_the_blind_answer() {
    let test_env = TestEnvironment::new();
    let turns =
        json!([[{"say": "Let me fix it."}, {"ask": {"kind": "edit"}}], [{"say": "It leaks."}], [say_opinion("agree")]]);
    assert_eq!(test_env.start_host().ask_pair(turns, json!({"blind": true}))["blind_answer"], "It leaks.");
}

#[test]
fn quote_of_a_since_modified_line_is_reported_as_removed() {
    let test_env = TestEnvironment::new();
    test_env.write_file("src/limit.py", "LIMIT = 1\nsize = len(CACHE)\nkept = True\n");
    let host = test_env.start_host();

    let first = host.ask_pair(json!([]), json!({"diff": "working"}));
    test_env.write_file("src/limit.py", "LIMIT = 100\nsize = len(CACHE) + 1\nkept = True\n");
    let quotes = [(1, "LIMIT = 1"), (2, "size = len(CACHE)"), (3, "kept = True")];
    let evidence = quotes.map(|(line, quote)| json!({"path": "src/limit.py", "line": line, "quote": quote}));
    let answer = json!({"stance": "agree", "summary": "s", "evidence": evidence}).to_string();
    let later = host.continue_pair(&first, json!([[{"say": answer}]]));
    let checks = [0, 1, 2].map(|index| later["structured_opinion"]["evidence"][index]["check"].clone());
    assert_eq!(checks, ["removed", "removed", "verified"]);
}

fn cite_limit(value: &str) -> Value {
    json!({"path": "src/limit.py", "line": 1, "quote": format!("LIMIT = '{value}'")})
}

#[test]
fn quote_is_verified_against_the_version_that_was_sent() {
    let test_env = TestEnvironment::new();
    test_env.write_file("src/limit.py", "LIMIT = 'committed'\n");
    test_env.commit_all();
    test_env.write_file("src/limit.py", "LIMIT = 'staged'\n");
    test_env.run_git(&["add", "-A"]);
    test_env.write_file("src/limit.py", "# Moved down.\nLIMIT = 'edited'\n");
    let host = test_env.start_host();
    let evidence = json!(["committed", "staged", "edited"].map(cite_limit));

    for (diff, expected) in [
        ("HEAD^!", json!([["verified", 1], ["not_found", 1], ["not_found", 1]])),
        ("staged", json!([["removed", 1], ["verified", 1], ["not_found", 1]])),
        ("working", json!([["removed", 1], ["not_found", 1], ["moved", 2]])),
    ] {
        assert_eq!(verify_evidence(&host, evidence.clone(), json!({"diff": diff})), expected, "{diff}");
    }
}

#[test]
fn files_opened_excludes_attached_files() {
    let test_env = TestEnvironment::new();
    test_env.write_file("notes.txt", "x");

    let turn = test_env
        .start_host()
        .ask_pair(json!([[{"read": "src/cache.py"}, say_opinion("agree")]]), json!({"files": ["notes.txt"]}));
    assert_eq!(turn["meta"]["files_read"], json!(["notes.txt", "src/cache.py"]));
    assert_eq!(turn["meta"]["files_opened"], json!(["src/cache.py"]));
}
