//! How an undo handles modes, hard links, later edits and files whose contents are not stored.

use std::fs;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;

use super::*;
use crate::base::failure::FailureKind;
use crate::git::fixture::{TestRepository, run_git_in};

fn read_permissions(repo: &TestRepository, path: &str) -> fs::Permissions {
    repo.path(path).metadata().unwrap().permissions()
}

#[cfg(unix)]
fn set_mode(repo: &TestRepository, path: &str, mode: u32) {
    fs::set_permissions(repo.path(path), fs::Permissions::from_mode(mode)).unwrap();
}

#[cfg(unix)]
#[tokio::test]
async fn directories_are_restored_with_their_modes_and_new_ones_are_removed() {
    let repo = TestRepository::with_files(&[("private/f", "1"), ("locked/f", "1")]);
    fs::create_dir(repo.path("empty")).unwrap();
    let modes = [("private", 0o700), ("locked", 0o750), ("empty", 0o711)];
    for (path, mode) in modes {
        set_mode(&repo, path, mode);
    }

    let job = TestJob::begin_in_place(&repo.project, &["."]).await;
    for path in ["private", "empty"] {
        fs::remove_dir_all(repo.path(path)).unwrap();
    }
    fs::create_dir_all(repo.path("new/deep")).unwrap();
    repo.write_file("locked/f", "2");
    set_mode(&repo, "locked", 0o500);
    run_undo(&job.finish().await.0, &[], repo.state_directory()).await.unwrap();

    assert_eq!(modes.map(|(path, _)| (path, repo.path(path).metadata().unwrap().mode() & 0o777)), modes);
    assert!(repo.read_file("locked/f") == "1" && !repo.path("new").exists());
}

#[cfg(unix)]
#[tokio::test]
async fn hard_links_are_restored() {
    let repo = TestRepository::with_files(&[("edited", "1"), ("replaced", "1")]);
    let link_paths = [repo.parent_directory.path().join("twin"), repo.path("twin")];
    fs::hard_link(repo.path("edited"), &link_paths[0]).unwrap();
    fs::hard_link(repo.path("replaced"), &link_paths[1]).unwrap();

    let job = TestJob::begin_in_place(&repo.project, &["."]).await;
    repo.remove_file("replaced");
    for path in ["edited", "replaced"] {
        repo.write_file(path, "worker");
    }
    run_undo(&job.finish().await.0, &[], repo.state_directory()).await.unwrap();
    for (path, link_path) in ["edited", "replaced"].into_iter().zip(link_paths) {
        assert_eq!(
            (repo.read_file(path), repo.path(path).metadata().unwrap().ino()),
            ("1".into(), link_path.metadata().unwrap().ino())
        );
    }
}

#[tokio::test]
async fn read_only_files_are_replaced_or_removed_and_their_permissions_are_restored() {
    let repo = TestRepository::with_files(&[("old-mode", "1"), ("new-mode", "1")]);
    let writable = read_permissions(&repo, "old-mode");
    let mut read_only = writable.clone();
    read_only.set_readonly(true);
    fs::set_permissions(repo.path("old-mode"), read_only.clone()).unwrap();

    let job = TestJob::begin_in_place(&repo.project, &["."]).await;
    fs::set_permissions(repo.path("old-mode"), writable).unwrap();
    for path in ["old-mode", "new-mode", "new"] {
        repo.write_file(path, "worker");
    }
    for path in ["new-mode", "new"] {
        fs::set_permissions(repo.path(path), read_only.clone()).unwrap();
    }
    run_undo(&job.finish().await.0, &[], repo.state_directory()).await.unwrap();

    assert_eq!(repo.run_git(&["status", "--porcelain"]), "");
    assert_eq!(["old-mode", "new-mode"].map(|path| read_permissions(&repo, path).readonly()), [true, false]);
}

#[tokio::test]
async fn an_ignored_file_that_grew_past_the_size_limit_is_restored() {
    let repo = TestRepository::with_files(&[(".gitignore", "*.db\n"), ("dev.db", "small")]);

    let job = TestJob::begin_in_place(&repo.project, &["."]).await;
    repo.write_file("dev.db", vec![0; 9 << 20]);
    run_undo(&job.finish().await.0, &[], repo.state_directory()).await.unwrap();

    assert_eq!(repo.read_file("dev.db"), "small");
}

#[tokio::test]
async fn a_later_edit_is_merged_unless_it_overlaps_the_jobs_lines() {
    let repo = TestRepository::with_files(&[("a", "one\r\n\r\ntwo\r\n")]);

    let job = TestJob::begin_in_place(&repo.project, &["."]).await;
    repo.write_file("a", "worker\r\n\r\ntwo\r\n");
    let (id, _) = job.finish().await;
    repo.write_file("a", "worker and user\r\n\r\ntwo\r\n");

    assert_eq!(run_undo(&id, &[], repo.state_directory()).await.unwrap_err().kind, FailureKind::Conflict);
    repo.write_file("a", "worker\r\n\r\nuser");

    assert_eq!(run_undo(&id, &[], repo.state_directory()).await.unwrap().merged, ["a"]);
    assert_eq!(repo.read_file("a"), "one\r\n\r\nuser");
}

#[cfg(unix)]
#[tokio::test]
async fn an_undo_that_cannot_be_completed_changes_nothing() {
    let repo = TestRepository::with_files(&[("a", "1"), ("b", "1"), ("z/old", "1")]);

    let job = TestJob::begin_in_place(&repo.project, &["."]).await;
    for path in ["a", "added", "z/added"] {
        repo.write_file(path, "worker");
    }
    let (id, _) = job.finish().await;
    let status = repo.run_git(&["status", "--porcelain"]);
    set_mode(&repo, "z", 0o555);
    let result = run_undo(&id, &[], repo.state_directory()).await;
    set_mode(&repo, "z", 0o755);
    // Root ignores the mode, so the undo succeeds.
    let expected = if rustix::process::geteuid().is_root() {
        (None, String::new())
    } else {
        (Some(FailureKind::Internal), status)
    };

    assert_eq!((result.err().map(|failure| failure.kind), repo.run_git(&["status", "--porcelain"])), expected);
}

async fn create_repository_with_unstored_files() -> TestRepository {
    let repo = TestRepository::with_files(&[
        (".gitignore", "*.db\ndata/\nsmall/\nnode_modules/\n"),
        ("small/x", "1"),
        ("node_modules/x", "1"),
    ]);
    for large_file in ["dev.db", "named.db", "data/set"] {
        repo.write_file(large_file, "");
        fs::File::create(repo.path(large_file)).unwrap().set_len(40 << 20).unwrap();
    }
    for path in ["data/moved", "data/deleted", "vendor/lib/x"] {
        repo.write_file(path, path);
    }
    run_git_in(&repo.path("vendor/lib"), &["init", "-q"]);
    tokio::time::sleep(Duration::from_millis(40)).await;
    repo
}

#[tokio::test]
async fn unstored_paths_are_protected_except_build_output_and_paths_named_by_the_scope() {
    let repo = create_repository_with_unstored_files().await;

    let job = TestJob::begin_in_place(&repo.project, &[".", "named.db"]).await;

    assert_eq!(
        job.tracker.project().protected_paths,
        ["data", "dev.db", "vendor/lib/.git"].map(|path| repo.path(path))
    );
}

#[tokio::test]
async fn without_a_sandbox_changes_to_unstored_paths_are_reported_and_undo_preserves_last_copies() {
    let repo = create_repository_with_unstored_files().await;

    let job = TestJob::begin_in_place(&repo.project, &["src"]).await;
    let work = async {
        repo.write_file("src/new", "worker");
        for (source, destination) in [("data/moved", "src/moved"), ("dev.db", "src/dev"), ("small/x", "src/x")] {
            fs::rename(repo.path(source), repo.path(destination)).unwrap();
        }
        repo.remove_file("data/deleted");
        fs::remove_dir_all(repo.path("vendor/lib/.git")).unwrap();
    };
    job.tracker.track_during(&job.job_context, false, work).await;
    let (id, summary) = job.finish().await;

    assert_eq!(summary.scope_violations, ["data/deleted", "data/moved", "dev.db", "small/x", "vendor/lib/.git"]);
    let undo_outcome = run_undo(&id, &[], repo.state_directory()).await.unwrap();
    assert_eq!(
        (undo_outcome.restored, undo_outcome.removed),
        (to_strings(&["small/x"]), to_strings(&["src/new", "src/x"]))
    );
    assert!(undo_outcome.warnings.iter().any(|warning| warning.ends_with("last copy: src/dev, src/moved.")));
}
