//! Reservations, concurrent jobs and ignored files.

use std::fs;
use std::time::Duration;

use super::*;
use crate::base::failure::FailureKind;
use crate::changes::list_active_jobs;

#[tokio::test]
async fn an_overlapping_scope_is_refused_even_from_a_nested_project() {
    let repo = TestRepository::with_files(&[("src/api/a", "1")]);

    let first_job = TestJob::begin_in_place(&repo.project, &["src/api"]).await;
    let nested = Project::from_root(&repo.path("src"), repo.state_directory());
    for (project, path) in [(&repo.project, "src"), (&repo.project, "**/*.rs"), (&nested, "api/a")] {
        let failure = TestJob::begin(project, &[path], &[], Isolation::InPlace).await.err().unwrap();
        assert!(failure.kind == FailureKind::ScopeConflict && failure.message.contains(&first_job.id), "{failure}");
    }
    TestJob::begin_in_place(&nested, &["api2"]).await.finish().await;
    let active_jobs = list_active_jobs(&repo.project);

    assert_eq!(
        (active_jobs.len(), &active_jobs[0].job_id, &active_jobs[0].allowed_paths),
        (1, &first_job.id, &to_strings(&["src/api"]))
    );

    first_job.finish().await;

    assert_eq!(list_active_jobs(&repo.project), []);
    TestJob::begin_in_place(&repo.project, &["src"]).await;
}

#[tokio::test]
async fn a_linked_worktree_inside_the_project_is_a_separate_project() {
    let repo = TestRepository::with_files(&[("a", "1")]);
    repo.run_git(&["worktree", "add", "-q", "trees/other"]);

    let outer_job = TestJob::begin_in_place(&repo.project, &["."]).await;
    let nested =
        TestJob::begin_in_place(&Project::from_root(&repo.path("trees/other"), repo.state_directory()), &["."]).await;
    repo.write_file("trees/other/a", "2");

    assert_eq!(nested.finish().await.1.files_changed, ["a"]);
    assert_eq!(outer_job.finish().await.1.files_changed, [""; 0]);
}

#[tokio::test]
async fn concurrent_jobs_get_their_in_scope_changes_and_unreserved_ones_are_ambiguous() {
    let repo = TestRepository::with_files(&[("a/file", "1"), ("b/file", "1")]);

    let long_job = TestJob::begin(&repo.project, &["a"], &["b"], Isolation::InPlace).await.unwrap();
    let short_job = TestJob::begin_in_place(&repo.project, &["b"]).await;
    for path in ["a/file", "b/file", "stray"] {
        repo.write_file(path, "2");
    }

    for (job, in_scope_path) in [(short_job, "b/file"), (long_job, "a/file")] {
        let (id, summary) = job.finish().await;
        assert_eq!([summary.files_changed, summary.ambiguous_changes], [[in_scope_path], ["stray"]]);
        assert_eq!(summary.scope_violations, [""; 0]);
        let undo_outcome = run_undo(&id, &[], repo.state_directory()).await.unwrap();
        assert_eq!([undo_outcome.restored, undo_outcome.not_restored], [[in_scope_path], ["stray"]]);
    }
}

#[tokio::test]
async fn a_concurrent_undo_is_not_attributed_to_the_job_and_masks_no_violation() {
    let repo = TestRepository::with_files(&[("a", "1")]);

    let previous_job = TestJob::begin_in_place(&repo.project, &["a"]).await;
    repo.write_file("a", "2");
    let (previous_job_id, _) = previous_job.finish().await;

    let job = TestJob::begin_in_place(&repo.project, &["b"]).await;
    run_undo(&previous_job_id, &[], repo.state_directory()).await.unwrap();
    repo.write_file("stray", "1");
    let (_, summary) = job.finish().await;

    assert_eq!([summary.files_changed, summary.scope_violations], [["stray"], ["stray"]]);
}

#[tokio::test]
async fn checks_are_serialized_list_concurrent_editors_and_make_new_files_ambiguous() {
    let repo = TestRepository::with_files(&[("a", "1")]);

    let finished_job = TestJob::begin_in_place(&repo.project, &["a"]).await;
    finished_job.tracker.finish(&finished_job.job_context).await.unwrap();
    let checks = PathReservation::acquire_for_checks(&repo.project).await.unwrap();
    drop(finished_job.reservation);

    assert_eq!(checks.list_concurrent_editors(), [""; 0]);
    assert!(
        tokio::time::timeout(Duration::from_millis(30), PathReservation::acquire_for_checks(&repo.project))
            .await
            .is_err()
    );

    let job = TestJob::begin_in_place(&repo.project, &["b"]).await;
    repo.write_file("coverage.xml", "");
    let (id, summary) = job.finish().await;

    assert_eq!(
        (checks.list_concurrent_editors(), summary.ambiguous_changes),
        (vec![id], to_strings(&["coverage.xml"]))
    );
    drop(checks);
    PathReservation::acquire_for_checks(&repo.project).await.unwrap();
}

#[tokio::test]
async fn ignored_files_are_tracked_and_build_directories_only_if_the_scope_names_them() {
    let repo = TestRepository::with_files(&[
        (".gitignore", "*.log\n.cache/\ndist/\nvault/\nout/\n"),
        ("old.log", "1"),
        ("out/x", "1"),
    ]);
    repo.write_file("vault/deep/key", "1");

    let job =
        TestJob::begin(&repo.project, &["src", "dist/app.js"], &["vault", "no.log"], Isolation::InPlace).await.unwrap();
    for path in ["old.log", "new.log", "no.log", ".cache/x", "src/.cache/x", "dist/app.js", "vault/deep/key"] {
        repo.write_file(path, "2");
    }
    fs::remove_dir_all(repo.path("out")).unwrap();
    let (_, summary) = job.finish().await;

    assert_eq!(summary.files_changed, ["dist/app.js", "no.log", "old.log", "vault/deep/key"]);
    assert_eq!(summary.scope_violations, ["no.log", "old.log", "vault/deep/key"]);
    let warned_paths: Vec<_> = summary.warnings.iter().filter_map(|warning| warning.rsplit(": ").next()).collect();

    assert_eq!(warned_paths, ["src/.cache.", "new.log.", "out."]);
}

#[tokio::test]
async fn new_ignore_rules_neither_hide_nor_add_changes() {
    let repo = TestRepository::with_files(&[(".gitignore", "build/\n"), ("build/file", "1")]);
    for path in ["now-ignored/edited", "now-ignored/same"] {
        repo.write_file(path, "1");
    }

    let job = TestJob::begin_in_place(&repo.project, &["."]).await;
    repo.write_file(".gitignore", "now-ignored/\n");
    repo.write_file("now-ignored/edited", "2");

    assert_eq!(job.finish().await.1.files_changed, [".gitignore", "now-ignored/edited"]);
}

#[tokio::test]
async fn a_commit_by_the_worker_is_reported_and_hides_nothing() {
    let repo = TestRepository::with_files(&[("a", "1")]);

    let job = TestJob::begin_in_place(&repo.project, &["."]).await;
    repo.write_file("a", "2");
    repo.commit_all();
    let (_, summary) = job.finish().await;

    assert_eq!(summary.files_changed, ["a"]);
    assert!(summary.warnings[0].starts_with("HEAD moved"));
}

#[tokio::test]
async fn outside_git_changes_are_not_tracked_but_scopes_are_reserved() {
    let directory = tempfile::tempdir().unwrap();
    let state_root = tempfile::tempdir().unwrap();
    let project = Project::from_root(directory.path(), &StateDirectory::new(state_root.path()));

    assert_eq!(
        TestJob::begin(&project, &["a"], &[], Isolation::PrivateCopy).await.err().unwrap().kind,
        FailureKind::InvalidArgument
    );
    let job = TestJob::begin_in_place(&project, &["a"]).await;

    assert_eq!(
        TestJob::begin(&project, &["a"], &[], Isolation::InPlace).await.err().unwrap().kind,
        FailureKind::ScopeConflict
    );
    let (id, summary) = job.finish().await;

    assert!(!summary.is_checked && summary.warnings[0].starts_with("Nothing was checked"));
    assert_eq!(run_undo(&id, &[], &project.state_directory).await.unwrap_err().kind, FailureKind::UnknownJob);
}
