//! A soak test of concurrent jobs and user edits, with renames, kills and undos. It reads `SOAK_CALLS` and `SOAK_SEED`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::changes::{PausedJob, undo_job};
use super::{assert_outcome, build_implement_args, create_worker_env};
use crate::soak::{create_random_picker, get_soak_setting};
use crate::support::TestEnvironment;

/// Concatenates the content of every file under `directory`, excluding `.git`.
fn read_all_text(directory: &Path) -> String {
    let mut text = String::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.ends_with(".git") {
            continue;
        }
        text += &if path.is_dir() { read_all_text(&path) } else { fs::read_to_string(path).unwrap() };
    }
    text
}

/// The files that the user wrote, whose content must survive every undo.
struct UserFiles<'a> {
    test_env: &'a TestEnvironment,
    contents: Vec<String>,
}

impl UserFiles<'_> {
    /// Writes a file with unique content in `directory` and returns its path.
    fn write_file(&mut self, directory: &str, label: &str, round: u64) -> String {
        let path = format!("{directory}/{label}-{round}");
        let content = format!("[{label} {round}]");
        self.test_env.write_file(&path, &content);
        self.contents.push(content);
        path
    }
}

#[test]
fn undo_never_loses_existing_content_or_concurrent_user_edits() {
    let test_env = create_worker_env();
    let mut pick_index = create_random_picker();
    test_env.write_file(".gitignore", "data/\nnode_modules/\n");
    let mut host = test_env.start_host();
    let other_host = test_env.start_host();
    let mut user_files = UserFiles { test_env: &test_env, contents: Vec::new() };

    for round in 0..get_soak_setting("SOAK_CALLS", 1_000) / 80 {
        let edited_path = user_files.write_file("src", "edited", round);
        let moved_path = user_files.write_file(["src", "lib", "data", "node_modules"][pick_index(4)], "moved", round);
        std::thread::sleep(Duration::from_millis(40));
        let change = if pick_index(2) == 0 { json!({"write": edited_path}) } else { json!({"remove": edited_path}) };
        let steps = json!([{"command": [change, {"rename": [moved_path, format!("src/arrived-{round}")]}]}]);
        let name = format!("job-{round}");
        let is_killed = pick_index(4) == 0;

        let job = PausedJob::start(&test_env, &host, &name, steps, json!({}));
        if pick_index(2) == 0 {
            let steps = json!([{"edit": format!("docs/{round}")}]);
            let arguments = build_implement_args(steps, json!({"allowed_paths": ["docs"]}));
            let result = other_host.call_tool("codex_run", arguments);
            assert_outcome(&result, "success");
        }

        std::thread::sleep(Duration::from_millis(200));
        let job = if is_killed {
            let job = json!({"job_id": job.id});
            host = test_env.start_host();
            job
        } else {
            user_files.write_file("src", "user", round);
            job.finish()
        };
        assert_outcome(&undo_job(&host, &job), "success");
        let text = read_all_text(&test_env.project);
        assert_eq!(user_files.contents.iter().find(|content| !text.contains(*content)), None, "round {round}: {job}");
    }
}
