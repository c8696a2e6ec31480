//! Attribution and undo when the user and other jobs edit files between a worker's reported commands.

use std::fs;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::base::failure::FailureKind;
use crate::base::timestamp;
use crate::git::fixture::{TestRepository, list_files_recursively};
use crate::job::timeline::{FileEffect, ToolCallState, ToolCallUpdate};

/// Sleeps for longer than the granularity of file timestamps.
async fn wait_for_clock_tick() {
    tokio::time::sleep(Duration::from_millis(35)).await;
}

impl TestJob {
    async fn simulate_command(&self, work: impl FnOnce()) {
        wait_for_clock_tick().await;
        let started_at = timestamp::get_current_timestamp();
        work();
        self.job_context.lock_timeline().record_completed_command((started_at, timestamp::get_current_timestamp()));
        self.tracker.rescan_project(&self.job_context).await;
        wait_for_clock_tick().await;
    }
}

fn build_completed_edit(repo: &TestRepository, path: &str) -> ToolCallUpdate {
    ToolCallUpdate::new(path, FileEffect::Edit(vec![repo.path(path)]), ToolCallState::Done)
}

fn replace_in_file(repo: &TestRepository, path: &str, pattern: &str, replacement: &str) {
    if let Ok(text) = fs::read_to_string(repo.path(path)) {
        repo.write_file(path, text.replacen(pattern, replacement, 1));
    }
}

#[tokio::test]
async fn user_edits_before_between_and_after_commands_survive_an_undo() {
    let repo = TestRepository::with_files(&[("a", "1\n\n2\n\n3\n\n4\n\n5\n"), ("b", "1")]);

    let job = TestJob::begin_in_place(&repo.project, &["."]).await;
    for (user_line, worker_line) in [("1", "2"), ("3", "4")] {
        replace_in_file(&repo, "a", user_line, "user");
        job.tracker.rescan_project(&job.job_context).await;
        job.simulate_command(|| replace_in_file(&repo, "a", worker_line, "worker")).await;
    }
    replace_in_file(&repo, "a", "5", "user");
    repo.remove_file("b");
    let (id, summary) = job.finish().await;

    assert_eq!([summary.files_changed, summary.other_changes], [["a"], ["b"]]);
    assert_eq!(run_undo(&id, &[], repo.state_directory()).await.unwrap().merged, ["a"]);
    assert_eq!(repo.read_file("a"), "user\n\n2\n\nuser\n\n4\n\nuser\n");
}

#[tokio::test]
async fn an_edit_that_is_reported_late_is_attributed_to_the_worker() {
    let repo = TestRepository::with_files(&[("a", "1"), ("b", "1"), ("c", "1")]);

    let job = TestJob::begin_in_place(&repo.project, &["."]).await;
    job.job_context.record_tool_call(build_completed_edit(&repo, "c"));
    wait_for_clock_tick().await;
    for path in ["a", "b", "c"] {
        repo.write_file(path, "2");
    }
    job.job_context.lock_timeline().record_update(
        build_completed_edit(&repo, "a"),
        timestamp::get_current_timestamp() + 5_000 * timestamp::NANOS_PER_MILLISECOND,
    );
    let (_, summary) = job.finish().await;

    assert_eq!([summary.files_changed, summary.other_changes, summary.ambiguous_changes], [["a"], ["b"], ["c"]]);
}

#[tokio::test]
async fn an_ended_concurrent_job_accounts_only_for_its_recorded_changes() {
    let repo = TestRepository::with_files(&[("a", "1"), ("b/edited", "1"), ("b/deleted", "1")]);

    let job = TestJob::begin(&repo.project, &["a"], &["b"], Isolation::InPlace).await.unwrap();
    let concurrent_job = TestJob::begin_in_place(&repo.project, &["b"]).await;
    repo.write_file("b/edited", "2");
    concurrent_job.finish().await;
    repo.remove_file("b/deleted");
    repo.write_file("stray", "1");

    assert_eq!(job.finish().await.1.scope_violations, ["b/deleted", "stray"]);
}

const FILE_PATHS: &[&str] = &["src/a", "src/deep/b", "src/data/c", "data/d", "notes", "node_modules/e"];
const IN_SCOPE_PATHS: &[&str] = &["src/a", "src/deep/b", "src/data/c", "src/new"];

#[derive(Clone, Debug)]
enum EditOperation {
    WorkerEdit(&'static str),
    WorkerDelete(&'static str),
    WorkerMove(&'static str, &'static str),
    UserEdit(&'static str),
    ConcurrentJob,
}

fn concatenate_all_files(repo: &TestRepository) -> String {
    list_files_recursively(&repo.project.root).iter().map(|file| fs::read_to_string(file).unwrap()).collect()
}

async fn assert_undo_loses_nothing(operations: Vec<EditOperation>, has_bridge_died: bool) {
    let repo = TestRepository::with_files(&[(".gitignore", "data/\nnode_modules/\n")]);
    for path in FILE_PATHS {
        repo.write_file(path, format!("top of {path}\n\n\n\nend\n"));
    }
    let mut expected_fragments: Vec<_> = FILE_PATHS.iter().map(|path| format!("top of {path}\n")).collect();
    wait_for_clock_tick().await;

    let job = TestJob::begin_in_place(&repo.project, &["src"]).await;
    job.simulate_command(|| repo.write_file("src/always", "worker")).await;

    for (index, operation) in operations.iter().enumerate() {
        let marker = format!("[{index}]");
        match *operation {
            EditOperation::WorkerEdit(path) => {
                job.simulate_command(|| replace_in_file(&repo, path, "top", "worker top")).await
            }
            EditOperation::WorkerDelete(path)
                if !concatenate_all_files(&repo).contains("node_modules/e") || repo.path("node_modules/e").exists() =>
            {
                job.simulate_command(|| drop(fs::remove_file(repo.path(path)))).await;
            }
            EditOperation::WorkerMove(source, destination) if !repo.path(destination).exists() => {
                job.simulate_command(|| drop(fs::rename(repo.path(source), repo.path(destination)))).await;
            }
            EditOperation::UserEdit(path) => {
                repo.write_file(path, fs::read_to_string(repo.path(path)).unwrap_or_default() + &marker + "\n");
                expected_fragments.push(marker);
                job.tracker.rescan_project(&job.job_context).await;
            }
            EditOperation::ConcurrentJob => {
                let concurrent_job = TestJob::begin_in_place(&repo.project, &["docs"]).await;
                repo.write_file(format!("docs/{index}"), &marker);
                concurrent_job.finish().await;
                expected_fragments.push(marker);
            }
            EditOperation::WorkerDelete(_) | EditOperation::WorkerMove(..) => {}
        }
    }

    let id = if has_bridge_died { job.simulate_bridge_crash() } else { job.finish().await.0 };
    let text_before_undo = concatenate_all_files(&repo);
    match run_undo(&id, &[], repo.state_directory()).await {
        Ok(_) => {
            let text = concatenate_all_files(&repo);
            assert_eq!(expected_fragments.iter().find(|fragment| !text.contains(*fragment)), None);
            assert!(!repo.path("src/always").exists());
        }
        Err(failure) => {
            assert!(operations.iter().any(|operation| matches!(operation, EditOperation::UserEdit(_))), "{failure}");
            assert_eq!((failure.kind, concatenate_all_files(&repo)), (FailureKind::Conflict, text_before_undo));
        }
    }
}

proptest! {
    #![proptest_config(crate::base::text::build_seeded_proptest_config(30))]

    #[test]
    fn an_undo_preserves_original_content_and_other_authors_edits(
        operations in prop::collection::vec(prop_oneof![
            2 => select(IN_SCOPE_PATHS).prop_map(EditOperation::WorkerEdit),
            2 => select(IN_SCOPE_PATHS).prop_map(EditOperation::WorkerDelete),
            4 => (select(FILE_PATHS), select(IN_SCOPE_PATHS)).prop_map(|(source, destination)| EditOperation::WorkerMove(source, destination)),
            3 => select(IN_SCOPE_PATHS).prop_map(EditOperation::UserEdit),
            1 => Just(EditOperation::ConcurrentJob),
        ], 1..8),
        has_bridge_died in prop::bool::weighted(0.3),
    ) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(assert_undo_loses_nothing(operations, has_bridge_died));
    }
}
