//! Which changes the gate attributes to a turn.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::*;

/// Matches the added and removed lines of the test files, which all start with an uppercase letter.
fn is_changed_line(line: &str) -> bool {
    line.starts_with(['+', '-']) && line[1..].starts_with(char::is_uppercase)
}

/// Runs `make_changes` as one turn and returns the changed lines that the reviewer received.
#[track_caller]
fn get_reviewed_lines(test_env: &TestEnvironment, make_changes: impl FnOnce()) -> Vec<String> {
    let prompt_count = test_env.get_prompts("alpha").len();
    start_turn(test_env);
    make_changes();
    let hook_output = stop_turn(test_env);
    if test_env.get_prompts("alpha").len() == prompt_count {
        assert_eq!(hook_output, Value::Null);
        return Vec::new();
    }
    get_last_prompt(test_env, "alpha").lines().filter(|line| is_changed_line(line)).map(Into::into).collect()
}

fn build_three_hunk_file(first: &str, middle: &str, last: &str) -> String {
    let gap = "#\n".repeat(8);
    format!("{first}\n{gap}{middle}\n{gap}{last}\n")
}

/// Lists every file under `directory` with its modification time.
fn list_file_mtimes(directory: &Path) -> Vec<(PathBuf, SystemTime)> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let metadata = path.metadata().unwrap();
        if metadata.is_dir() {
            files.extend(list_file_mtimes(&path));
        } else {
            files.push((path, metadata.modified().unwrap()));
        }
    }
    files
}

#[test]
fn earlier_uncommitted_changes_are_excluded_and_the_turns_commits_are_included() {
    let test_env = create_gated_env();
    test_env.write_file("gone.py", "GONE\n");
    test_env.commit_all();
    std::fs::remove_file(test_env.project.join("gone.py")).unwrap();
    test_env.write_file("src/cache.py", build_three_hunk_file("DIRTY", "B", "C"));
    test_env.write_file("notes.py", "UNTRACKED\n");

    assert_eq!(get_reviewed_lines(&test_env, || ()), [""; 0]);
    assert_eq!(get_reviewed_lines(&test_env, || test_env.write_file("notes.py", "UNTRACKED\n")), [""; 0]);

    let sent = get_reviewed_lines(&test_env, || {
        test_env.write_file("src/cache.py", build_three_hunk_file("DIRTY", "B", "COMMITTED"));
        test_env.commit_all();
        test_env.write_file("src/new.py", "NEW\n");
    });
    assert_eq!(sent, ["-C", "+COMMITTED", "+NEW"]);
    assert_eq!(get_reviewed_lines(&test_env, || test_env.commit_all()), [""; 0]);

    let squashed = get_reviewed_lines(&test_env, || {
        test_env.run_git(&["reset", "-q", "--soft", "HEAD~2"]);
        test_env.write_file("src/new.py", "NEWER\n");
        test_env.commit_all();
    });
    assert_eq!(squashed, ["-NEW", "+NEWER"]);
}

/// Returns whether the directory `state` has a git object with the content of `file`.
fn is_blob_stored(test_env: &TestEnvironment, state: &Path, file: &str) -> bool {
    let id = test_env.run_git(&["hash-object", file]);
    list_file_mtimes(state).iter().any(|(path, _)| path.ends_with(id[2..].trim()))
}

#[test]
fn gate_does_not_write_to_the_repository_or_store_secrets() {
    let test_env = create_ungated_env();
    let (variable, special_name) =
        if cfg!(windows) { ("LOCALAPPDATA", "a;b 'c'") } else { ("XDG_STATE_HOME", "a:b \"c\"") };
    let state = test_env.root.join(special_name);
    let test_env = test_env.with_env(variable, &state);
    run_gate_command(&test_env, &["on"]);
    test_env.write_file(".env", "KEY=hidden\n");
    test_env.write_file("notes.py", "OLD\n");
    let mtimes_before = list_file_mtimes(&test_env.project.join(".git"));

    assert_eq!(get_reviewed_lines(&test_env, || test_env.write_file("notes.py", "OLD\nNEW\n")), ["+NEW"]);
    assert_eq!(list_file_mtimes(&test_env.project.join(".git")), mtimes_before);
    assert!(is_blob_stored(&test_env, &state, "notes.py"));
    assert!(!is_blob_stored(&test_env, &state, ".env"));

    start_turn(&test_env);
    test_env.write_file(".env", "KEY=another\n");
    assert_turn_ends(&stop_turn(&test_env), "Not reviewed: .env (a secret)");
}

#[test]
fn changes_from_a_checkout_merge_or_rebase_are_excluded() {
    let git_commands: [&[&str]; 3] = [
        &["rebase", "-q", "--autostash", "theirs"],
        &["merge", "-q", "--autostash", "--no-edit", "theirs"],
        &["checkout", "-q", "--merge", "theirs"],
    ];
    for git_args in git_commands {
        let test_env = create_gated_env();
        test_env.write_file("src/cache.py", build_three_hunk_file("A", "B", "C"));
        test_env.commit_all();
        test_env.run_git(&["checkout", "-qb", "theirs"]);
        test_env.write_file("src/cache.py", build_three_hunk_file("THEIRS", "B", "C"));
        test_env.write_file("theirs.py", "THEIRS\n");
        test_env.commit_all();
        test_env.run_git(&["checkout", "-q", "main"]);
        test_env.write_file("src/cache.py", build_three_hunk_file("A", "DIRTY", "C"));

        let sent = get_reviewed_lines(&test_env, || {
            test_env.write_file("src/cache.py", build_three_hunk_file("A", "DIRTY", "OWN"));
            if git_args[0] != "checkout" {
                test_env.commit_all();
            }
            test_env.run_git(git_args);
        });
        assert_eq!(sent, ["-C", "+OWN"], "{git_args:?}");
    }
}

fn commit_on_branch(test_env: &TestEnvironment, branch: &str) {
    test_env.run_git(&["checkout", "-qb", branch]);
    test_env.write_file(format!("{branch}.py"), "OWN\n");
    test_env.commit_all();
    test_env.run_git(&["checkout", "-q", "main"]);
}

#[test]
fn commits_on_another_branch_are_reported_and_reviewed_once_merged() {
    let test_env = create_gated_env();
    start_turn(&test_env);
    commit_on_branch(&test_env, "left");
    assert_turn_ends(&stop_turn(&test_env), "on another branch was not reviewed");

    let sent = get_reviewed_lines(&test_env, || {
        commit_on_branch(&test_env, "merged");
        test_env.run_git(&["merge", "-q", "merged"]);
    });
    assert_eq!(sent, ["+OWN"]);
}

#[test]
fn root_commit_and_submodule_changes_are_reviewed() {
    let test_env = create_gated_env();
    test_env.run_git(&["checkout", "-q", "--orphan", "fresh"]);

    let first = get_reviewed_lines(&test_env, || {
        test_env.write_file("first.py", "FIRST\n");
        test_env.commit_all();
    });
    assert_eq!(first, ["+FIRST"]);

    test_env.run_git(&["clone", "-q", ".", "lib"]);
    test_env.write_file(".gitmodules", "[submodule \"lib\"]\n\tpath = lib\n\turl = ./\n");
    test_env.commit_all();
    test_env.write_file("lib/dirty.py", "DIRTY\n");
    assert_eq!(get_reviewed_lines(&test_env, || test_env.write_file("lib/own.py", "OWN\n")), ["+OWN"]);
}
