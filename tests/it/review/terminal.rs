//! The `review`, `findings`, `dismiss` and `reopen` commands.

use super::*;

fn create_env_with_findings() -> TestEnvironment {
    let test_env = create_review_env();
    let special_characters_finding = merge_json(
        build_limit_finding(),
        json!({"title": "A, B: 100% \u{1b}[31m<b>[x](y)", "body": "One {line}.\n::error::two"}),
    );
    script_answers(
        &test_env,
        "alpha",
        &[build_answer(&[
            merge_json(build_key_error_finding(), json!({"body": "Any first lookup crashes."})),
            special_characters_finding,
        ])],
    );
    let upheld = json!({"id": "F1", "verdict": "upheld", "reason": "No caller catches it.", "path": "src/cache.py",
        "line": 6, "quote": "return CACHE[key]"});
    script_answers(&test_env, "beta", &[build_answer(&[]), json!({"verdicts": [upheld]})]);
    test_env
}

#[test]
fn review_output_matches_snapshot() {
    let test_env = create_env_with_findings();
    let commands: [&[&str]; 6] = [
        &["findings"],
        &["review", "--agents", "alpha,beta"],
        &["dismiss", "F1", "Callers", "catch it."],
        &["review"],
        &["reopen", "F1"],
        &["findings"],
    ];

    assert_output_snapshot(
        "review_screens",
        &test_env,
        &commands.map(|command| capture_transcript(&test_env, command)).concat(),
    );
}

fn capture_review(test_env: &TestEnvironment, name: &str) -> String {
    capture_transcript(test_env, &["review", "--agents", "alpha,beta", "--format", name])
}

#[test]
fn machine_readable_formats_match_snapshot() {
    let test_env = create_env_with_findings();
    assert_output_snapshot(
        "review_forms",
        &test_env,
        &["markdown", "github", "sarif", "json"].map(|name| capture_review(&test_env, name)).concat(),
    );
}

#[test]
fn incomplete_review_exits_with_1_in_every_format() {
    let test_env = create_review_env();
    test_env.define_agent("alpha", json!({"turns": [[{"exit": 1}]]}));
    for format in ["text", "json", "markdown", "sarif", "github"] {
        let CliOutput { exit_code, stdout, .. } = run_cli(&test_env, &["review", "--format", format]);
        assert_eq!(exit_code, 1, "{format}");
        assert_contains(&stdout, "incomplete");
    }
}
