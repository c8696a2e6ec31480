//! Private copies, and the patches of their rejected changes.

use std::fs;

use super::*;
use crate::base::failure::FailureKind;
use crate::changes::load_change_summary;
use crate::git::fixture::{TestRepository, run_git_in, write_file};

#[tokio::test]
async fn a_private_copy_has_the_same_history_and_status_and_is_deleted_afterwards() {
    let repo = TestRepository::with_files(&[("app/a", "1"), ("lib/b", "1")]);
    for path in ["app/a", "app/new", "lib/b"] {
        repo.write_file(path, "dirty");
    }

    let job = TestJob::begin_isolated(&Project::from_root(&repo.path("app"), repo.state_directory()), &["."]).await;
    let copy_root = job.tracker.project().root.clone();
    for args in [&["status", "--porcelain"][..], &["log", "--format=%H"]] {
        assert_eq!(String::from_utf8(run_git_in(&copy_root, args).stdout).unwrap(), repo.run_git(args));
    }
    write_file(&copy_root.join("a"), "worker");

    assert_eq!(repo.read_file("app/a"), "dirty");
    job.finish().await;

    assert!(repo.read_file("app/a") == "worker" && !copy_root.exists());
}

#[tokio::test]
async fn out_of_scope_changes_are_saved_as_a_valid_patch() {
    let repo = TestRepository::with_files(&[("app/own", "1"), ("app/edited", "1\r\n"), ("app/deleted", "1\n")]);

    let job = TestJob::begin_isolated(&Project::from_root(&repo.path("app"), repo.state_directory()), &["own"]).await;
    let copy_root = job.tracker.project().root.clone();
    for (path, content) in [("own", "2"), ("edited", "2\r\n"), ("new dir/binary", "\0\x01")] {
        write_file(&copy_root.join(path), content);
    }
    fs::remove_file(copy_root.join("deleted")).unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink("own", copy_root.join("link")).unwrap();
    let (_, summary) = job.finish().await;

    assert_eq!(repo.run_git(&["status", "--porcelain"]), " M app/own\n");

    repo.run_git(&["apply", summary.rejected_patch_path.unwrap().to_str().unwrap()]);

    assert_eq!([repo.read_file("app/edited"), repo.read_file("app/new dir/binary")], ["2\r\n", "\0\x01"]);
    #[cfg(unix)]
    assert_eq!(repo.read_file("app/link"), "2");
    assert!(!repo.path("app/deleted").exists());
}

#[tokio::test]
async fn a_conflict_in_one_file_prevents_applying_any() {
    let repo = TestRepository::with_files(&[("a", "1\n"), ("b", "1\n")]);

    let job = TestJob::begin_isolated(&repo.project, &["a", "b"]).await;
    for path in ["a", "b", "stray"] {
        write_file(&job.tracker.project().root.join(path), "worker\n");
    }
    repo.write_file("b", "user\n");
    let (_, summary) = job.finish().await;

    assert_eq!((summary.conflict.unwrap().kind, summary.files_changed), (FailureKind::Conflict, vec![]));
    assert_eq!([repo.read_file("a"), repo.read_file("b")], ["1\n", "user\n"]);
    assert_eq!(fs::read_to_string(summary.rejected_patch_path.unwrap()).unwrap().matches("+worker\n").count(), 3);
}

#[tokio::test]
async fn an_orphaned_jobs_changes_are_saved_but_not_applied() {
    let repo = TestRepository::with_files(&[("a", "1\n")]);

    let job = TestJob::begin_isolated(&repo.project, &["a"]).await;
    write_file(&job.tracker.project().root.join("a"), "worker\n");
    let patch_path = load_change_summary(&job.simulate_bridge_crash(), repo.state_directory())
        .await
        .unwrap()
        .rejected_patch_path
        .unwrap();
    assert!(fs::read_to_string(patch_path).unwrap().contains("+worker\n") && repo.read_file("a") == "1\n");
}

#[tokio::test]
async fn an_out_of_scope_mode_change_is_reported_although_a_patch_cannot_express_it() {
    let repo = TestRepository::with_files(&[("a", "1\n")]);

    let job = TestJob::begin_isolated(&repo.project, &["b"]).await;
    let mut permissions = repo.path("a").metadata().unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(job.tracker.project().root.join("a"), permissions).unwrap();

    assert_eq!(job.finish().await.1.scope_violations, ["a"]);
}

#[tokio::test]
async fn a_build_directory_is_applied_only_if_the_scope_names_it() {
    let repo = TestRepository::with_files(&[(".gitignore", "out/\ndist/\n")]);

    let job = TestJob::begin_isolated(&repo.project, &["src", "dist"]).await;
    for path in ["src/out/a", "dist/b"] {
        write_file(&job.tracker.project().root.join(path), "worker");
    }
    let (_, summary) = job.finish().await;

    assert!(summary.files_changed == ["dist/b"] && summary.warnings[0].ends_with(": src/out."), "{summary:?}");
}
