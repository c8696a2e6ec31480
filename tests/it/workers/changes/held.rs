//! Private copies of each kind, and changes that are held until they are applied.

mod proofs;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{PausedJob, undo_job};
use crate::os_layer::has_sandbox;
use crate::support::{CliOutput, Host, TestEnvironment, assert_contains, assert_failure, merge_json, run_cli};
use crate::workers::{assert_outcome, build_check_command, build_implement_args, create_worker_env, get_runs};

#[derive(Clone, Copy, Debug, PartialEq)]
enum CopyKind {
    /// An overlay mounted at the project's path.
    Overlay,
    /// A copy bind-mounted at the project's path, used if bubblewrap lacks overlay support.
    BindMount,
    /// A copy at a different path, used without the OS layer.
    SeparatePath,
}

struct CopyCase {
    test_env: TestEnvironment,
    kind: CopyKind,
}

/// Lazily creates a case for each kind of private copy that this machine supports.
fn create_copy_cases() -> impl Iterator<Item = CopyCase> {
    let kinds = if has_sandbox() {
        &[CopyKind::Overlay, CopyKind::BindMount, CopyKind::SeparatePath][..]
    } else {
        &[CopyKind::SeparatePath]
    };
    kinds.iter().copied().map(create_copy_case)
}

/// Creates a project with an ignored build directory, configured so that private copies are of `kind`.
fn create_copy_case(kind: CopyKind) -> CopyCase {
    let sandbox = if kind == CopyKind::SeparatePath { "off" } else { "require" };
    let test_env = create_worker_env().with_env("ACP_BRIDGE_OS_SANDBOX", sandbox);
    if kind == CopyKind::BindMount {
        install_bwrap_without_overlays(&test_env);
    }

    test_env.write_file(".gitignore", "node_modules/\n*.log\n");
    test_env.write_file("src/lines", "1\n2\n3\n4\n5\n6\n");
    test_env.commit_all();
    test_env.write_file("node_modules/dep/index.js", "dep\n");

    // Identifies the case in the output of a failed test.
    println!("{kind:?}");
    CopyCase { test_env, kind }
}

fn install_bwrap_without_overlays(test_env: &TestEnvironment) {
    let wrapper = test_env.bin.join("bwrap");
    let real_bwrap = which::which("bwrap").unwrap();
    let script =
        format!("#!/bin/sh\ncase \" $* \" in *' --overlay-src '*) exit 1;; esac\nexec {real_bwrap:?} \"$@\"\n");
    test_env.write_file(&wrapper, script);
    fs::set_permissions(wrapper, fs::Permissions::from_mode(0o755)).unwrap();
}

fn build_held_args(steps: Value, overrides: Value) -> Value {
    build_implement_args(steps, merge_json(json!({"apply": false}), overrides))
}

fn build_shell_step(script: &str) -> Value {
    json!({"run": ["/bin/sh", "-c", format!("PATH=/usr/bin:/bin; set -e; {script}")]})
}

fn apply_job(test_env: &TestEnvironment, job: &Value, overrides: Value) -> Value {
    let arguments = merge_json(json!({"job_id": job["job_id"]}), overrides);
    test_env.start_host().call_tool("apply_job", arguments)
}

fn get_git_status(test_env: &TestEnvironment) -> String {
    test_env.run_git(&["status", "--porcelain", "-uall"])
}

#[test]
fn worker_and_checks_read_ignored_directories_without_changing_the_originals() {
    for CopyCase { test_env, kind } in create_copy_cases() {
        let steps = json!([build_shell_step(
            "cp node_modules/dep/index.js src/seen; echo worker > node_modules/dep/index.js; git log"
        )]);
        let check_step = build_shell_step(
            "grep dep src/seen node_modules/dep/index.js; grep dep node_modules/dep/*; rm -r node_modules",
        );

        let arguments = build_held_args(steps, json!({"verify_commands": [build_check_command(json!([check_step]))]}));
        let job = test_env.start_host().call_tool("codex_run", arguments);
        assert_outcome(&job, "success");
        assert_eq!([&job["held"], &job["verification"][0]["ok"]], [true; 2]);
        assert_eq!(job["files_changed"], json!(["src/seen"]));
        assert_eq!(test_env.read_file("node_modules/dep/index.js"), "dep\n");
        assert_eq!(get_git_status(&test_env), "");

        for program in ["codex", "check"] {
            assert_eq!(
                get_runs(&test_env, program)[0]["cwd"] == json!(test_env.project),
                kind != CopyKind::SeparatePath
            );
        }
    }
}

#[derive(Debug, PartialEq)]
struct AppliedChange {
    reported_changes: Value,
    git_status: String,
}

/// Creates the files that `script` restructures, runs it as a job, and applies the change if it is held.
fn run_restructuring_job(test_env: &TestEnvironment, script: &str, overrides: Value) -> AppliedChange {
    for file in ["remade/same", "remade/other", "gone/a/b", "to-file/a", "to-folder", "moved/a"] {
        test_env.write_file(format!("src/{file}"), "a\n");
    }
    test_env.write_file("src/deep/.gitignore", "*.tmp\n");
    test_env.commit_all();

    let check_script =
        "test ! -e src/gone/a/b -a ! -e src/remade/other -a -f src/to-file -a -f src/to-folder/c -a -x src/link";
    let check_command = build_check_command(json!([build_shell_step(check_script)]));
    let overrides = merge_json(json!({"verify_commands": [check_command]}), overrides);

    let arguments = build_implement_args(json!([build_shell_step(script)]), overrides);
    let job = test_env.start_host().call_tool("codex_run", arguments);
    assert_outcome(&job, "success");

    if job["held"] == true {
        assert_eq!(get_git_status(test_env), "");
        assert_outcome(&apply_job(test_env, &job, json!({})), "success");
    }

    assert!(test_env.project.join("src/empty").exists());
    assert!(!test_env.project.join("src/gone").exists());

    AppliedChange { reported_changes: job["changes"].clone(), git_status: get_git_status(test_env) }
}

#[test]
fn every_kind_of_copy_gives_the_same_change_as_working_in_place() {
    let script = "rm -r src/remade src/gone src/to-file src/to-folder; mkdir src/remade src/to-folder src/empty; \
                  echo a > src/remade/same; echo b > src/to-file; echo c > src/to-folder/c; touch src/cache.py; \
                  mv src/moved src/here; chmod +x src/lines; ln -s lines src/link; echo > run.log; \
                  mkdir src/node_modules; echo > src/node_modules/x; echo > src/deep/skipped.tmp";

    let in_place = run_restructuring_job(&create_copy_cases().last().unwrap().test_env, script, json!({}));

    for overrides in [json!({"apply": false}), json!({"isolation": "worktree"})] {
        for CopyCase { test_env, .. } in create_copy_cases() {
            assert_eq!(run_restructuring_job(&test_env, script, overrides.clone()), in_place);
        }
    }
}

#[test]
fn changes_outside_a_subdirectory_project_are_not_held() {
    for CopyCase { test_env, .. } in create_copy_cases() {
        for file in ["lib/edited", "lib/deleted", "lib/touched"] {
            test_env.write_file(file, "1\n");
        }
        test_env.commit_all();
        let steps = json!([build_shell_step(
            "cat ../node_modules/dep/index.js > a; cd ../lib; echo > edited; rm deleted; echo > a.log"
        )]);
        let project = test_env.project.join("src");
        let test_env = test_env.with_env("ACP_BRIDGE_PROJECT_DIR", project);

        let job = test_env.start_host().call_tool("codex_run", build_held_args(steps, json!({"allowed_paths": ["."]})));
        let mut violations: Vec<String> = serde_json::from_value(job["scope_violations"].clone()).unwrap();
        violations.sort();
        assert_eq!(violations.join(" "), "../lib/deleted ../lib/edited");
        assert_eq!(job["files_changed"], json!(["a"]));
        assert_eq!(get_git_status(&test_env), "");
    }
}

/// Starts a held job that replaces the first line of `src/lines` with `name`.
fn start_held_job<'a>(test_env: &'a TestEnvironment, host: &'a Host, name: &'a str) -> PausedJob<'a> {
    let steps = json!([{"write": "src/lines", "text": format!("{name}\n2\n3\n4\n5\n6\n")}, {"write": "src/new"}]);
    PausedJob::start(test_env, host, name, steps, json!({"apply": false}))
}

#[test]
fn two_held_jobs_share_a_scope_and_can_each_be_merged_and_undone() {
    for CopyCase { test_env, .. } in create_copy_cases() {
        let host = test_env.start_host();
        let first = start_held_job(&test_env, &host, "first");
        let second = start_held_job(&test_env, &host, "second");
        let in_place_steps = json!([{"write": "src/lines", "text": "1\n2\n3\n4\n5\nlater\n"}]);

        assert_outcome(&host.call_tool("codex_run", build_implement_args(in_place_steps, json!({}))), "success");
        let first = first.finish();
        let second = second.finish();
        let result = host.call_tool("show_job", json!({"job_id": first["job_id"], "part": "diff"}));
        assert_contains(&result["diff"], "-1\n+first\n 2");
        assert_failure(&undo_job(&host, &second), "no_changes", "never applied");

        let applied = apply_job(&test_env, &second, json!({"paths": ["src/lines"]}));
        assert_eq!([&applied["files_changed"], &applied["merged"]], [&json!(["src/lines"]); 2], "{applied}");
        assert_failure(&apply_job(&test_env, &first, json!({})), "conflict", "src/lines");
        assert_eq!(test_env.read_file("src/lines"), "second\n2\n3\n4\n5\nlater\n");
        assert_eq!(get_git_status(&test_env), " M src/lines\n");
        assert_failure(&apply_job(&test_env, &second, json!({"paths": ["src/lines"]})), "no_changes", "already");
        assert_outcome(&undo_job(&host, &applied), "success");
        assert_outcome(&apply_job(&test_env, &first, json!({})), "success");
        assert_outcome(&undo_job(&host, &first), "success");
        assert_eq!(test_env.read_file("src/lines"), "1\n2\n3\n4\n5\nlater\n");
        assert_eq!(get_git_status(&test_env), " M src/lines\n");
    }
}

#[test]
fn resumed_job_starts_from_its_held_change_and_holds_both_changes() {
    for CopyCase { test_env, .. } in create_copy_cases() {
        let arguments = build_held_args(json!([{"write": "src/a"}, {"remove": "src/lines"}]), json!({}));
        let first = test_env.start_host().call_tool("codex_run", arguments);
        let goal = format!("<<{}>>", json!([build_shell_step("test ! -e src/lines; cp src/a src/b")]));
        let second = test_env.start_host().call_tool("codex_run", json!({"goal": goal, "resume": first["job_id"]}));
        assert_eq!(second["files_changed"], json!(["src/a", "src/b", "src/lines"]), "{second}");
        assert_eq!(get_git_status(&test_env), "");
    }
}

#[test]
fn check_can_run_a_program_that_exists_only_in_the_held_change() {
    for CopyCase { test_env, .. } in create_copy_cases() {
        let steps =
            json!([build_shell_step("printf '#!/bin/sh\\necho mine; exit 3' > src/test.sh; chmod +x src/test.sh")]);
        let arguments = build_held_args(steps, json!({"verify_commands": ["src/test.sh"]}));
        let job = test_env.start_host().call_tool("codex_run", arguments);
        assert_outcome(&job, "partial/verification_failed");
        assert_eq!(job["verification"][0]["output_tail"], "mine");
    }
}

#[test]
fn changes_of_a_killed_bridge_are_held_and_can_be_applied_from_the_cli() {
    for CopyCase { test_env, .. } in create_copy_cases() {
        let mut host = test_env.start_host();
        let id = PausedJob::start(&test_env, &host, "job", json!([{"write": "src/a"}]), json!({"apply": false})).id;
        host.send_signal(rustix::process::Signal::KILL);
        host.close_and_wait();
        let killed_job = test_env.start_host().call_tool("wait_job", json!({"job_id": id}));
        assert_eq!(killed_job["held"], true, "{killed_job}");
        assert_eq!(get_git_status(&test_env), String::new(), "{killed_job}");

        let CliOutput { exit_code, stdout, .. } = run_cli(&test_env, &["apply", &id.as_str().unwrap()[..8]]);
        assert_eq!(exit_code, 0, "{stdout}");
        assert_eq!(get_git_status(&test_env), "?? src/a\n", "{stdout}");
    }
}

#[test]
fn virtualenv_paths_are_rewritten_in_a_copy_at_a_separate_path() {
    let test_env = create_copy_cases().last().unwrap().test_env;
    test_env.write_file(".venv/.gitignore", "*\n");
    test_env.write_file(".git/info/exclude", ".venv/\n");
    test_env.write_file(".venv/pyvenv.cfg", "");
    test_env.write_file(".venv/lib/app.pth", format!("{0}/src\n{0}2/src\n", test_env.project.display()));
    let check_script = format!(
        "grep -x \"$PWD/src\" .venv/lib/app.pth; grep -x '{}2/src' .venv/lib/app.pth",
        test_env.project.display()
    );

    let arguments = build_held_args(json!([build_shell_step(&check_script), {"write": "src/a"}]), json!({}));
    let result = test_env.start_host().call_tool("codex_run", arguments);
    assert_outcome(&result, "success");
}

#[test]
fn only_a_held_change_can_be_applied() {
    let test_env = create_worker_env();
    let arguments = build_implement_args(json!([{"write": "src/a"}]), json!({}));
    let job = test_env.start_host().call_tool("codex_run", arguments);
    assert_failure(&apply_job(&test_env, &job, json!({})), "invalid_argument", "holds no change");
}
