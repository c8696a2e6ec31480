//! Errors of the `git` module and those below it.

use std::fs;

use crate::support::{TestEnvironment, run_cli};

/// Runs `review` with `args`, and asserts that its error has `expected_text` and names only options in `args`.
#[track_caller]
fn assert_review_error(test_env: &TestEnvironment, args: &[&str], expected_text: &str) {
    let output = run_cli(test_env, &[&["review", "--agents", "alpha"], args].concat());
    let stderr = output.stderr;

    assert_eq!(output.exit_code, 2, "{stderr}");
    assert!(stderr.contains(expected_text), "{stderr}");
    for option in ["--diff", "--commit", "--file", "--path"] {
        assert!(args.contains(&option) || !stderr.contains(option), "{stderr}");
    }
    assert!(args.contains(&"--diff") || !stderr.contains("^!"), "{stderr}");
}

#[test]
fn review_outside_a_repository_names_the_cause() {
    let test_env = TestEnvironment::new();
    fs::rename(test_env.project.join(".git"), test_env.root.join("moved")).unwrap();

    for args in [&[][..], &["--commit", "HEAD"], &["--file", "src"]] {
        assert_review_error(&test_env, args, "git repository");
    }
}

#[test]
fn invalid_selection_names_only_the_options_that_were_passed() {
    let test_env = TestEnvironment::new();
    test_env.run_git(&["commit", "-q", "--allow-empty", "-m", "empty"]);

    assert_review_error(&test_env, &["--commit", "unknown"], "is not a commit");
    assert_review_error(&test_env, &["--commit", "HEAD"], "is empty");
    assert_review_error(&test_env, &["--path", "unknown"], "no changes in `--path`");
    assert_review_error(&test_env, &["--diff", "unknown"], "`--diff` names");
}
