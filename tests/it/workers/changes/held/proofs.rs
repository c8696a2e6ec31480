//! Proofs, with `grep` as the test runner. `tests/real` covers real test runners.

use serde_json::{Value, json};

use super::{CopyCase, CopyKind, create_copy_cases};
use crate::review::{CACHE, build_answer, build_finding, build_key_error_finding, run_review, script_answers};
use crate::support::{CliOutput, TestEnvironment, assert_contains, assert_failure, run_cli};

const FIXED_SOURCE: &str = "CACHE = {}\nLIMIT = -1\n\n\ndef get(key):\n    return CACHE.get(key)\n";

/// Scripts a reviewer that reports `F1`, and a prover that writes a failing test and the fix.
fn script_finding_and_prover(test_env: &TestEnvironment) {
    test_env.write_file("src/cache.py", CACHE);
    test_env.append_user_config("[review]\nagents = [\"alpha\"]");
    let grep = which::which("grep").unwrap();
    let claim = json!({"command": format!("{} -rf tests/expected src", grep.display()), "tests": ["tests"]});
    let steps = json!([{"write": "tests/expected", "text": "CACHE.get(key)\n"},
        {"write": "src/cache.py", "text": FIXED_SOURCE},
        {"write": "tests/__pycache__/a.pyc"}, {"say": format!("It is real.\n```json\n{claim}\n```")}]);
    test_env.write_file(test_env.root.join("workers/codex.json"), json!({"steps": steps}).to_string());
    script_answers(
        test_env,
        "alpha",
        &[build_answer(&[build_key_error_finding(), build_finding("medium", "LIMIT is negative", 2, "LIMIT = -1")])],
    );
}

fn prove_finding(test_env: &TestEnvironment) -> Value {
    let arguments = json!({"finding_id": "F1"});
    test_env.start_host().call_tool("prove_finding", arguments)
}

#[test]
fn proof_is_stored_with_its_finding_and_its_test_reruns_without_a_worker() {
    for CopyCase { test_env, kind } in create_copy_cases() {
        script_finding_and_prover(&test_env);
        run_review(&test_env, json!({}));
        let first = prove_finding(&test_env);
        if kind == CopyKind::SeparatePath {
            assert_failure(&first, "read_only_unavailable", "OS sandbox");
            assert!(!test_env.root.join("workers/codex.jsonl").exists());
            continue;
        }

        assert_eq!(first["proof"]["status"], "reproduced", "{first}");
        assert_eq!(first["proof"]["tests"], json!(["tests/expected"]));
        assert_eq!(first["proof"]["fix"], json!(["src/cache.py"]));
        assert_contains(&first["test"], "+CACHE.get(key)");
        assert_eq!(first["prover"]["summary"], "It is real.");
        assert_eq!(test_env.run_git(&["status", "--porcelain"]), " M src/cache.py\n");
        assert_eq!(run_review(&test_env, json!({}))["findings"][0]["proof"], first["proof"]);

        std::fs::remove_file(test_env.bin.join("codex")).unwrap();
        test_env.write_file("tests/expected", "CACHE\n");
        assert_eq!(
            prove_finding(&test_env)["finding"]["state"],
            "open",
            "the stored test must run instead of the modified one"
        );

        std::fs::remove_file(test_env.project.join("tests/expected")).unwrap();
        let result = test_env.start_host().call_tool("apply_job", json!({"job_id": first["proof"]["job_id"]}));
        assert_eq!(result["status"], "success");
        assert_eq!(prove_finding(&test_env)["finding"]["state"], "fixed");
    }
}

#[test]
fn review_prove_proves_blocking_findings_and_lists_applicable_fixes() {
    for CopyCase { test_env, .. } in create_copy_cases().filter(|case| case.kind == CopyKind::Overlay) {
        script_finding_and_prover(&test_env);
        let CliOutput { exit_code, stdout, .. } = run_cli(&test_env, &["review", "--prove"]);
        let (_, ready_section) = stdout.split_once("Ready to apply\n").unwrap();
        let fields: Vec<_> = ready_section.split_whitespace().collect();
        assert_eq!(exit_code, 4, "{stdout}");
        assert_eq!(ready_section.lines().count(), 1, "{stdout}");
        assert_eq!(fields[1..4], ["F1", "acp-bridge", "apply"][..], "{stdout}");
        assert_eq!(run_cli(&test_env, &["apply", fields[4]]).exit_code, 0);
        assert_contains(&run_cli(&test_env, &["findings"]).stdout, "code: acp-bridge prove F1");
        assert_eq!(test_env.read_file("src/cache.py"), FIXED_SOURCE);
        assert_contains(&run_cli(&test_env, &["prove", "F1"]).stdout, "Passes now");
    }
}
