//! Change attribution, concurrent jobs in two bridges, undo and isolation.

#[cfg(target_os = "linux")]
mod held;

use std::fs;
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{assert_outcome, build_check_command, build_implement_args, create_worker_env, get_runs};
use crate::support::{Host, TestEnvironment, assert_contains, assert_failure, merge_json, wait_until};

/// A job whose worker has run its steps and is blocked until [`PausedJob::finish`].
pub struct PausedJob<'a> {
    test_env: &'a TestEnvironment,
    host: &'a Host,
    name: &'a str,
    pub id: Value,
}

/// Builds the steps that create the marker `<name>.paused` and wait for the file `<name>.release`.
fn build_pause_steps(test_env: &TestEnvironment, name: &str) -> [Value; 2] {
    [
        json!({"write": test_env.root.join(format!("{name}.paused"))}),
        json!({"await_file": test_env.root.join(format!("{name}.release"))}),
    ]
}

impl<'a> PausedJob<'a> {
    pub fn start(
        test_env: &'a TestEnvironment,
        host: &'a Host,
        name: &'a str,
        mut steps: Value,
        overrides: Value,
    ) -> Self {
        steps.as_array_mut().unwrap().extend(build_pause_steps(test_env, name));
        Self::start_with_args(test_env, host, name, build_implement_args(steps, overrides))
    }

    fn start_with_args(test_env: &'a TestEnvironment, host: &'a Host, name: &'a str, arguments: Value) -> Self {
        let started = host.call_tool("codex_run", merge_json(arguments, json!({"wait_ms": 0})));
        assert_outcome(&started, "running");
        wait_until("the job pauses", || test_env.root.join(format!("{name}.paused")).exists());
        Self { test_env, host, name, id: started["job_id"].clone() }
    }

    pub fn finish(self) -> Value {
        self.test_env.write_file(self.test_env.root.join(format!("{}.release", self.name)), "");
        self.host.call_tool("wait_job", json!({"job_id": self.id}))
    }
}

pub fn undo_job(host: &Host, job: &Value) -> Value {
    let call_arguments = json!({"job_id": job["job_id"]});
    host.call_tool("undo_job", call_arguments)
}

#[test]
fn dirty_tree_reports_only_worker_changes_and_undo_restores_uncommitted_content() {
    let test_env = create_worker_env();
    for path in ["src/reset.py", "src/idle.py", "src/staged.py"] {
        test_env.write_file(path, "committed\n");
    }
    test_env.write_file(".gitignore", ".env\n");
    test_env.commit_all();
    let dirty_paths = ["src/cache.py", "src/reset.py", "src/idle.py", "src/staged.py", "src/untracked.py", ".env"];
    for path in dirty_paths {
        test_env.write_file(path, "the user's\r\n");
    }
    test_env.run_git(&["add", "src/staged.py"]);
    let status_before = test_env.run_git(&["status", "--porcelain"]);

    let host = test_env.start_host();
    let steps = json!([
        {"write": "src/cache.py"}, {"run": ["git", "checkout", "src/reset.py"]}, {"remove": "src/untracked.py"},
        {"write": "src/new/file.py"}, {"write": ".env"},
    ]);

    let job = host.call_tool("codex_run", build_implement_args(steps, json!({})));
    assert_outcome(&job, "partial/scope_violation");
    let in_scope_paths = ["src/cache.py", "src/new/file.py", "src/reset.py", "src/untracked.py"];
    assert_eq!(job["files_changed"], json!([&[".env"], &in_scope_paths[..]].concat()));
    assert_eq!(job["scope_violations"], json!([".env"]));

    let undone = undo_job(&host, &job);
    assert_eq!(undone["removed"], json!([in_scope_paths[1]]));
    assert_eq!(undone["not_restored"], json!([".env"]));
    assert_eq!(test_env.read_file(".env"), "new\n");
    assert_outcome(&host.call_tool("undo_job", json!({"job_id": job["job_id"], "paths": ".env"})), "success");
    assert!(dirty_paths.iter().all(|path| test_env.read_file(path) == "the user's\r\n"));
    assert!(!test_env.project.join("src/new").exists());
    assert_eq!(test_env.run_git(&["status", "--porcelain"]), status_before);

    assert_eq!(undo_job(&host, &undone)["removed"], json!([in_scope_paths[3]]));
    assert_eq!(test_env.read_file("src/new/file.py"), "new\n");
}

#[test]
fn undo_changes_nothing_if_a_file_was_modified_after_the_job() {
    let test_env = create_worker_env();
    let host = test_env.start_host();

    let arguments = build_implement_args(json!([{"write": "src/a.py"}, {"write": "src/b.py"}]), json!({}));
    let job = host.call_tool("codex_run", arguments);
    test_env.write_file("src/b.py", "the user's");
    assert_failure(&undo_job(&host, &job), "conflict", "src/b.py");
    assert_eq!(test_env.read_file("src/a.py"), "new\n");
    assert_eq!(test_env.read_file("src/b.py"), "the user's");
}

#[test]
fn two_bridges_enforce_scopes_and_attribute_changes_per_job() {
    let test_env = create_worker_env();
    let first_host = test_env.start_host();
    let second_host = test_env.start_host();
    let api_scope = json!({"allowed_paths": ["src/api"]});

    let first = PausedJob::start(&test_env, &first_host, "first", json!([{"write": "src/api/a.py"}]), api_scope);

    let refused = second_host.call_tool("codex_run", build_implement_args(json!([]), json!({})));
    assert_failure(&refused, "scope_conflict", first.id.as_str().unwrap());
    assert_eq!(get_runs(&test_env, "codex").len(), 1);
    assert_contains(&second_host.call_tool("bridge_status", json!({}))["active_jobs"], "src/api");

    let disjoint_args =
        build_implement_args(json!([{"write": "src/api2/b.py"}]), json!({"allowed_paths": ["src/api2"]}));

    for (job, expected_path) in
        [(second_host.call_tool("codex_run", disjoint_args), "src/api2/b.py"), (first.finish(), "src/api/a.py")]
    {
        assert_outcome(&job, "success");
        assert_eq!(job["files_changed"], json!([expected_path]));
    }
}

#[test]
fn exactly_one_of_several_racing_bridges_acquires_a_scope() {
    let test_env = create_worker_env();
    let hosts: Vec<_> = (0..4).map(|_| test_env.start_host()).collect();
    let arguments = build_implement_args(json!([{"hang": 1}]), json!({"wait_ms": 0}));

    let calls: Vec<_> = hosts.iter().map(|host| (host, host.start_call("codex_run", arguments.clone()))).collect();
    let results: Vec<_> = calls.into_iter().map(|(host, call)| host.wait_for_result(call)).collect();
    assert_eq!(results.iter().filter(|result| result["error"] == "scope_conflict").count(), 3, "{results:?}");
}

#[test]
fn out_of_scope_change_during_two_jobs_is_ambiguous_for_both() {
    let test_env = create_worker_env();
    let first_host = test_env.start_host();
    let second_host = test_env.start_host();

    let first = PausedJob::start(&test_env, &first_host, "first", json!([{"write": "src/a.py"}]), json!({}));
    let steps = json!([{"write": "docs/b.md"}, {"write": "stray.txt"}]);

    for job in [
        second_host.call_tool("codex_run", build_implement_args(steps, json!({"allowed_paths": ["docs"]}))),
        first.finish(),
    ] {
        assert_eq!(job["status"], "partial", "{job}");
        assert_eq!(job["ambiguous_changes"], json!(["stray.txt"]));
        assert_eq!(job["scope_violations"], json!([]));
    }
}

#[test]
fn file_written_by_another_jobs_check_is_not_a_violation() {
    let test_env = create_worker_env();
    let host = test_env.start_host();
    let [mark_paused, await_release] = build_pause_steps(&test_env, "check");
    let checks = json!({"verify_commands": [build_check_command(json!([mark_paused, await_release,
        {"write": "coverage.xml"}]))]});
    let checking_job = PausedJob::start_with_args(
        &test_env,
        &host,
        "check",
        build_implement_args(json!([{"write": "src/a.py"}]), checks),
    );

    let editing_job =
        PausedJob::start(&test_env, &host, "edit", json!([{"write": "docs/b.md"}]), json!({"allowed_paths": ["docs"]}));
    assert_eq!(checking_job.finish()["scope_violations"], json!([]));
    let job = editing_job.finish();
    assert_eq!(job["ambiguous_changes"], json!(["coverage.xml"]));
    assert_eq!(job["scope_violations"], json!([]));
}

#[test]
fn killed_bridge_releases_its_scope_and_its_job_can_be_undone() {
    let test_env = create_worker_env();
    test_env.write_file("src/cache.py", "uncommitted");
    let killed_host = test_env.start_host();

    let id = PausedJob::start(&test_env, &killed_host, "killed", json!([{"write": "src/cache.py"}]), json!({})).id;
    drop(killed_host);

    let host = test_env.start_host();
    let result = host.call_tool("codex_run", build_implement_args(json!([{"write": "src/later.py"}]), json!({})));
    assert_outcome(&result, "success");

    let killed_job = host.call_tool("wait_job", json!({"job_id": id}));
    assert_eq!(killed_job["status"], "failed");
    assert_eq!(killed_job["files_changed"], json!(["src/cache.py"]));
    let output = test_env.create_bridge_command().args(["undo", id.as_str().unwrap()]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(test_env.read_file("src/cache.py"), "uncommitted");
    assert_eq!(test_env.read_file("src/later.py"), "new\n");
}

#[test]
fn isolated_job_excludes_user_edits_and_saves_out_of_scope_changes_as_a_patch() {
    let test_env = create_worker_env();
    let host = test_env.start_host();
    let steps = json!([{"write": "src/a.py"}, {"write": "stray.txt"}]);

    let job = PausedJob::start(&test_env, &host, "job", steps, json!({"isolation": "worktree"}));
    assert_eq!(test_env.run_git(&["status", "--porcelain"]), "");
    assert_eq!(test_env.run_git(&["worktree", "list"]).lines().count(), 1);

    test_env.write_file("notes.txt", "the user's");

    let job = job.finish();
    assert_outcome(&job, "partial/scope_violation");
    assert_eq!(job["files_changed"], json!(["src/a.py"]));
    assert_eq!(job["scope_violations"], json!(["stray.txt"]));
    assert_eq!(test_env.run_git(&["status", "--porcelain"]), "?? notes.txt\n?? src/a.py\n");
    assert_outcome(&undo_job(&host, &job), "success");

    test_env.run_git(&["apply", job["rejected_patch_path"].as_str().unwrap()]);
    assert_eq!(test_env.run_git(&["status", "--porcelain"]), "?? notes.txt\n?? stray.txt\n");
}

#[test]
fn isolated_job_applies_nothing_if_the_user_changed_one_of_its_files() {
    let test_env = create_worker_env();
    let host = test_env.start_host();
    let steps = json!([{"write": "src/a.py"}, {"write": "src/cache.py"}]);

    let job = PausedJob::start(&test_env, &host, "job", steps, json!({"isolation": "worktree"}));
    test_env.write_file("src/cache.py", "the user's");
    let job = job.finish();
    assert_failure(&job, "conflict", "src/cache.py");
    assert_eq!(test_env.run_git(&["status", "--porcelain"]), " M src/cache.py\n");
    assert_eq!(test_env.read_file(job["rejected_patch_path"].as_str().unwrap()).matches("+new\n").count(), 2);
}

#[test]
fn state_directory_inside_the_project_is_private_and_not_reported() {
    let test_env = create_worker_env();
    let state = test_env.project.join("state");
    let test_env = test_env.with_env(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_STATE_HOME" }, &state);

    let arguments = build_implement_args(json!([{"write": "src/a.py"}]), json!({}));
    let job = test_env.start_host().call_tool("codex_run", arguments);
    assert_outcome(&job, "success");
    assert!(state.join("acp-bridge/workspace").is_dir());
    #[cfg(unix)]
    assert_eq!(fs::metadata(state.join("acp-bridge/workspace")).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn inherited_git_dir_and_index_variables_are_ignored() {
    let test_env = create_worker_env();
    let other_repository = test_env.root.join("another-repository");
    let test_env =
        test_env.with_env("GIT_DIR", &other_repository).with_env("GIT_INDEX_FILE", other_repository.join("index"));

    let arguments = build_implement_args(json!([{"write": "src/a.py"}]), json!({}));
    let job = test_env.start_host().call_tool("codex_run", arguments);
    assert_eq!(job["files_changed"], json!(["src/a.py"]), "{job}");
}

#[test]
fn job_whose_checks_rewrote_its_files_can_be_undone_and_redone() {
    let test_env = create_worker_env();
    test_env.write_file("src/cache.py", "uncommitted");
    let host = test_env.start_host();
    let formatter =
        build_check_command(json!([{"write": "src/cache.py", "text": "formatted"}, {"write": "src/report.txt"}]));

    let arguments = build_implement_args(json!([{"write": "src/cache.py"}]), json!({"verify_commands": [formatter]}));
    let job = host.call_tool("codex_run", arguments);
    assert_contains(&job["warnings"], "while the checks ran");
    let undone = undo_job(&host, &job);
    assert_eq!(undone["restored"], json!(["src/cache.py"]), "{undone}");
    assert_eq!(test_env.read_file("src/cache.py"), "uncommitted");

    undo_job(&host, &undone);
    assert_eq!(test_env.read_file("src/cache.py"), "formatted");
}

#[test]
fn branch_switch_and_new_ignored_directory_produce_warnings() {
    let test_env = create_worker_env();
    test_env.write_file(".gitignore", "out/\n");
    let steps = json!([{"run": ["git", "checkout", "-b", "side"]}, {"write": "src/out/a.py"}]);

    let job = test_env.start_host().call_tool("codex_run", build_implement_args(steps, json!({})));
    assert_contains(&job["warnings"], "to side during the run");
    assert_contains(&job["warnings"], "nor undone: src/out");
}

#[test]
fn no_touch_glob_applies_inside_an_ignored_directory() {
    let test_env = create_worker_env();
    test_env.write_file(".gitignore", "dist/\n.cache/\n");
    let files = ["src/web/dist/js/app.js", "lib/.cache/entry"];
    for file in files {
        test_env.write_file(file, "built");
    }
    let steps = files.iter().map(|file| json!({"write": file})).collect();

    let arguments = build_implement_args(steps, json!({"no_touch": ["**/dist/**", "lib"]}));
    let job = test_env.start_host().call_tool("codex_run", arguments);
    assert_eq!(job["scope_violations"], json!([files[0]]), "{job}");
}

#[test]
fn failure_to_list_changes_fails_the_job() {
    let arguments = build_implement_args(json!([{"write": "src/a.py"}, {"remove": ".git/HEAD"}]), json!({}));
    let job = create_worker_env().start_host().call_tool("codex_run", arguments);
    assert_outcome(&job, "failed/internal");
    assert_contains(&job["warnings"], "could not be listed");
}

#[test]
fn private_checkouts_are_deleted_including_those_of_earlier_bridges() {
    let test_env = create_worker_env();
    let checkouts = test_env.root.join("state/acp-bridge/workspace/checkouts");
    test_env.write_file(checkouts.join("earlier.discarded/src/a.py"), "");
    let state = test_env.root.join("state");
    let test_env = test_env.with_env("XDG_STATE_HOME", state);
    let host = test_env.start_host();

    let arguments = build_implement_args(json!([{"write": "src/a.py"}]), json!({"isolation": "worktree"}));
    let job = host.call_tool("codex_run", arguments);
    assert_outcome(&job, "success");
    wait_until("no checkout is left", || fs::read_dir(&checkouts).unwrap().next().is_none());
}
