//! Checkpoints of format 2: undo, held changes and recovery after a killed bridge.

use std::fs;

use serde_json::json;

use super::scenario::Scenario;
use crate::support::assert_contains;

#[test]
fn a_finished_job_is_undone_within_its_scope() {
    let scenario = Scenario::install("workers");
    let test_env = &scenario.test_env;

    let result = scenario.call_with_job("undo_job", "implement");

    assert_eq!(test_env.read_file("src/old.py"), "old\n", "{result}");
    assert_contains(&test_env.read_file("src/cache.py"), "LIMIT = -1");
    assert!(!test_env.project.join("src/new/added.py").exists());
    assert_eq!(test_env.read_file("stray.txt"), "worker\n");
}

#[test]
fn a_held_change_is_applied() {
    let scenario = Scenario::install("held");

    let result = scenario.call_with_job("apply_job", "held");

    assert_eq!(result["files_changed"], json!(["src/cache.py", "src/new/added.py"]), "{result}");
    assert_eq!(scenario.test_env.read_file("src/cache.py"), "worker\n");
    assert_eq!(scenario.test_env.read_file("src/new/added.py"), "worker\n");
}

#[test]
fn an_undo_is_undone() {
    let scenario = Scenario::install("held");

    let result = scenario.call_with_job("undo_job", "undo");

    assert_eq!(result["status"], "success", "{result}");
    assert_eq!(scenario.test_env.read_file("src/applied.py"), "worker\n");
}

#[test]
fn undoing_a_held_job_undoes_the_job_that_applied_it() {
    let scenario = Scenario::install("held");
    scenario.test_env.write_file("src/applied.py", "worker\n");
    #[cfg(unix)]
    fs::set_permissions(
        scenario.test_env.project.join("src/applied.py"),
        std::os::unix::fs::PermissionsExt::from_mode(0o644),
    )
    .unwrap();

    let result = scenario.call_with_job("undo_job", "applied");

    assert_eq!(result["removed"], json!(["src/applied.py"]), "{result}");
}

#[test]
fn the_job_of_a_killed_bridge_is_undone() {
    let scenario = Scenario::install("killed");
    // The binary `start` record of the other job names a private copy outside the test environment.
    let isolated_id = scenario.get_id("isolated");
    fs::remove_file(scenario.get_state_path("workspace/live").join(&isolated_id)).unwrap();
    fs::remove_dir_all(scenario.get_state_path("workspace/checkpoints").join(&isolated_id)).unwrap();

    // The binary `trail` record has the worker's edit at the fixture's absolute path. The change is therefore not
    // attributed to the worker in this environment, and `paths` has to name it.
    let arguments = json!({"job_id": scenario.get_id("killed"), "paths": ["src/cache.py"]});
    let result = scenario.test_env.start_host().call_tool("undo_job", arguments);

    assert_eq!(result["restored"], json!(["src/cache.py"]), "{result}");
    assert_contains(&scenario.test_env.read_file("src/cache.py"), "LIMIT = -1");
}

#[test]
fn an_interrupted_apply_is_completed_from_its_journal() {
    let scenario = Scenario::install("journal");
    let test_env = &scenario.test_env;

    // A dry run changes no file itself, but it needs the job's outcome.
    let arguments = json!({"job_id": scenario.get_id("apply"), "dry_run": true});
    let result = test_env.start_host().call_tool("undo_job", arguments);

    assert_eq!(result["removed"], json!(["src/first.py", "src/second.py"]), "{result}");
    assert_eq!(test_env.read_file("src/second.py"), "worker\n");
    assert_eq!(test_env.run_git(&["status", "--porcelain"]), "?? src/first.py\n?? src/second.py\n");
}
