//! The paths that an undo restores or preserves, and the cases in which it fails.

use std::fs;
#[cfg(unix)]
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use super::*;
use crate::base::failure::FailureKind;
use crate::changes::load_change_summary;
use crate::changes::store::CheckpointStore;
use crate::git::fixture::{TestRepository, list_files_recursively};

#[tokio::test]
async fn an_out_of_scope_change_is_restored_only_on_request() {
    let repo = TestRepository::with_files(&[("src/a", "1"), ("src/b", "1"), ("notes", "1")]);
    let id = run_job_writing_files(&repo, &["src"], &["src/a", "src/b", "notes"]).await;
    for paths in [&["src/a", "typo"][..], &["../x"], &[""]] {
        assert_eq!(run_undo(&id, paths, repo.state_directory()).await.unwrap_err().kind, FailureKind::InvalidArgument);
    }

    assert_eq!(run_undo(&id, &["./src/a"], repo.state_directory()).await.unwrap().restored, ["src/a"]);
    let undo_outcome = run_undo(&id, &[], repo.state_directory()).await.unwrap();

    assert_eq!([undo_outcome.restored, undo_outcome.not_restored], [["src/b"], ["notes"]]);
    assert_eq!(repo.read_file("notes"), "worker");
    run_undo(&id, &[repo.path("notes").to_str().unwrap()], repo.state_directory()).await.unwrap();

    assert_eq!(repo.run_git(&["status", "--porcelain"]), "");
}

#[tokio::test]
async fn undoing_the_project_root_preserves_another_jobs_changes() {
    let repo = TestRepository::with_files(&[("a", "1"), ("b", "1")]);

    let job = TestJob::begin_in_place(&repo.project, &["a"]).await;
    run_job_writing_files(&repo, &["b"], &["a", "b", "stray"]).await;
    let (id, _) = job.finish().await;

    assert_eq!(run_undo(&id, &["."], repo.state_directory()).await.unwrap().removed, ["stray"]);
    assert_eq!([repo.read_file("a"), repo.read_file("b")], ["1", "worker"]);
}

#[tokio::test]
async fn only_directories_that_the_job_created_are_removed() {
    let repo = TestRepository::with_files(&[("a", "1")]);
    fs::create_dir(repo.path("empty")).unwrap();
    run_undo(&run_job_writing_files(&repo, &["."], &["empty/new/deep/file"]).await, &[], repo.state_directory())
        .await
        .unwrap();
    assert_eq!(fs::read_dir(repo.path("empty")).unwrap().count(), 0);
}

#[cfg(unix)]
#[tokio::test]
async fn an_undo_never_writes_through_a_link() {
    let repo = TestRepository::with_files(&[("src/a", "1"), ("src/b", "1")]);
    let outside_directory = repo.parent_directory.path().join("outside");

    let job = TestJob::begin_in_place(&repo.project, &["src"]).await;
    repo.write_file("src/a", "worker");
    repo.remove_file("src/b");
    let (id, _) = job.finish().await;
    fs::rename(repo.path("src"), &outside_directory).unwrap();
    symlink(&outside_directory, repo.path("src")).unwrap();
    for paths in [&[][..], &["src/a"], &["src/b"]] {
        assert_eq!(run_undo(&id, paths, repo.state_directory()).await.unwrap_err().kind, FailureKind::Conflict);
    }

    assert_eq!(list_files_recursively(&outside_directory), [outside_directory.join("a")]);
    assert_eq!(fs::read_to_string(outside_directory.join("a")).unwrap(), "worker");
}

#[cfg(unix)]
#[tokio::test]
async fn a_symlink_that_replaced_a_directory_is_removed_without_being_followed() {
    let repo = TestRepository::with_files(&[("src/a", "1")]);
    let outside_directory = repo.parent_directory.path().join("outside");
    repo.write_file(outside_directory.join("a"), "not ours");

    let job = TestJob::begin_in_place(&repo.project, &["src"]).await;
    fs::remove_dir_all(repo.path("src")).unwrap();
    symlink(&outside_directory, repo.path("src")).unwrap();
    run_undo(&job.finish().await.0, &["src", "src/a"], repo.state_directory()).await.unwrap();

    assert_eq!([repo.read_file("src/a"), fs::read_to_string(outside_directory.join("a")).unwrap()], ["1", "not ours"]);
}

#[tokio::test]
async fn a_running_job_and_reserved_files_cannot_be_undone() {
    let repo = TestRepository::with_files(&[("src/a", "1")]);
    let id = run_job_writing_files(&repo, &["src"], &["src/a"]).await;

    let running_job = TestJob::begin_in_place(&repo.project, &["src"]).await;
    for id in [&id, &running_job.id] {
        assert_eq!(run_undo(id, &[], repo.state_directory()).await.unwrap_err().kind, FailureKind::ScopeConflict);
    }

    assert_eq!(run_undo("../elsewhere", &[], repo.state_directory()).await.unwrap_err().kind, FailureKind::UnknownJob);
}

#[tokio::test]
async fn an_orphaned_jobs_changes_are_separate_from_the_next_jobs() {
    let repo = TestRepository::with_files(&[("src/a", "1"), ("src/b", "1")]);

    let job = TestJob::begin_in_place(&repo.project, &["src"]).await;
    repo.write_file("src/a", "half done");
    let orphan_id = job.simulate_bridge_crash();
    run_job_writing_files(&repo, &["src"], &["src/b"]).await;

    assert_eq!(load_change_summary(&orphan_id, repo.state_directory()).await.unwrap().files_changed, ["src/a"]);
    run_undo(&orphan_id, &[], repo.state_directory()).await.unwrap();

    assert_eq!([repo.read_file("src/a"), repo.read_file("src/b")], ["1", "worker"]);
}

#[tokio::test]
async fn an_edit_long_after_a_bridge_crash_is_ambiguous() {
    let repo = TestRepository::with_files(&[("a", "1")]);

    let orphan_id = TestJob::begin_in_place(&repo.project, &["a"]).await.simulate_bridge_crash();
    let marker_path = CheckpointStore::open(repo.state_directory()).unwrap().live_markers_directory().join(&orphan_id);
    std::fs::set_times(marker_path, std::fs::FileTimes::new().set_modified(SystemTime::now() - Duration::from_mins(1)))
        .unwrap();
    repo.write_file("a", "the user's");

    assert_eq!(run_undo(&orphan_id, &[], repo.state_directory()).await.unwrap_err().kind, FailureKind::NoChanges);
    assert_eq!(load_change_summary(&orphan_id, repo.state_directory()).await.unwrap().ambiguous_changes, ["a"]);
}

#[tokio::test]
async fn a_damaged_checkpoint_restores_nothing() {
    let repo = TestRepository::with_files(&[("a", "first"), ("b", "second")]);
    let id = run_job_writing_files(&repo, &["."], &["a", "b"]).await;
    let pack_path =
        list_files_recursively(&CheckpointStore::open(repo.state_directory()).unwrap().checkpoints_directory())
            .into_iter()
            .find(|file| file.ends_with("bytes"))
            .unwrap();
    fs::write(&pack_path, fs::read_to_string(&pack_path).unwrap().replace("second", "SECOND")).unwrap();

    assert!(run_undo(&id, &[], repo.state_directory()).await.unwrap_err().message.contains("damaged"));
    assert_eq!([repo.read_file("a"), repo.read_file("b")], ["worker", "worker"]);
}

#[tokio::test]
async fn files_are_restored_even_if_the_worker_deleted_the_repository() {
    let repo = TestRepository::with_files(&[("a", "1")]);

    let job = TestJob::begin_in_place(&repo.project, &["."]).await;
    fs::remove_dir_all(repo.path(".git")).unwrap();
    repo.remove_file("a");

    assert!(job.tracker.finish(&job.job_context).await.unwrap_err().message.contains("git init"));
    drop(job.reservation);
    repo.run_git(&["init", "-q"]);
    run_undo(&job.id, &[], repo.state_directory()).await.unwrap();

    assert_eq!(repo.read_file("a"), "1");
}
