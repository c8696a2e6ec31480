//! A damaged or unwritable checkpoint file is reported, and never treated as absent.

use std::fs;
use std::path::PathBuf;

use super::*;
use crate::base::failure::FailureKind;
use crate::changes::store::CheckpointStore;
use crate::changes::{ApplyJobOutcome, ApplyRequest, HeldChange, apply_job, has_checkpoint, load_change_summary};
use crate::git::fixture::write_file;

fn get_checkpoint_file(repo: &TestRepository, job_id: &str, file_name: &str) -> PathBuf {
    CheckpointStore::open(repo.state_directory()).unwrap().checkpoints_directory().join(job_id).join(file_name)
}

fn damage_checkpoint_file(repo: &TestRepository, job_id: &str, file_name: &str) {
    fs::write(get_checkpoint_file(repo, job_id, file_name), "damaged").unwrap();
}

#[track_caller]
fn assert_warns_about(warnings: &[String], expected_text: &str) {
    assert!(warnings.iter().any(|warning| warning.contains(expected_text)), "{warnings:?}");
}

/// Runs a job that holds a change to the file `a`, and returns its id.
async fn run_held_job(repo: &TestRepository) -> String {
    let job_id = generate_id();
    let scope = WriteScope::new(&repo.project, &to_strings(&["a"]), &[]).unwrap();
    let reservation = PathReservation::acquire_for_held_change(&repo.project, &job_id, scope).await.unwrap();
    let copy_request = PrivateCopyRequest { directory_name: &job_id, sandbox_tool: None, resumed_change: None };
    let tracker = ChangeTracker::begin_worker_stage(&reservation, Some(copy_request)).await.unwrap();

    write_file(&tracker.project().root.join("a"), "worker");
    tracker.finish(&JobContext::new(Default::default(), repo.state_directory().clone())).await.unwrap();
    job_id
}

async fn run_apply(repo: &TestRepository, job_id: &str) -> Result<ApplyJobOutcome> {
    let request = ApplyRequest { job_id: job_id.into(), paths: Vec::new() };
    apply_job(request, &generate_id(), &repo.project.root, repo.state_directory()).await
}

#[tokio::test]
async fn applying_a_damaged_or_incomplete_checkpoint_fails_with_its_path() {
    for file_name in ["claim.json", "outcome", "bytes"] {
        for is_deleted in [false, true] {
            let repo = TestRepository::with_files(&[("a", "1")]);
            let job_id = run_held_job(&repo).await;
            let path = get_checkpoint_file(&repo, &job_id, file_name);
            if is_deleted { fs::remove_file(&path) } else { fs::write(&path, "") }.unwrap();

            let failure = run_apply(&repo, &job_id).await.err().unwrap();

            assert_eq!(failure.kind, FailureKind::Internal, "{failure}");
            assert!(failure.message.contains(path.to_str().unwrap()), "{failure}");
            assert!(has_checkpoint(&job_id, repo.state_directory()).unwrap());
            assert_eq!(repo.read_file("a"), "1");
        }
    }
}

#[tokio::test]
async fn a_job_that_holds_no_change_differs_from_one_with_no_checkpoint() {
    let repo = TestRepository::with_files(&[("a", "1")]);
    let job_id = run_job_writing_files(&repo, &["a"], &["a"]).await;

    assert!(HeldChange::find_if_held(&job_id, repo.state_directory()).await.unwrap().is_none());
    assert!(!has_checkpoint(&generate_id(), repo.state_directory()).unwrap());
}

#[tokio::test]
async fn a_damaged_apply_record_is_not_reported_as_never_applied() {
    let repo = TestRepository::with_files(&[("a", "1")]);
    let job_id = run_held_job(&repo).await;
    run_apply(&repo, &job_id).await.unwrap();
    damage_checkpoint_file(&repo, &job_id, "applied.json");

    let failure = run_undo(&job_id, &[], repo.state_directory()).await.unwrap_err();

    assert!(failure.kind == FailureKind::Internal && failure.message.contains("applied.json"), "{failure}");
}

#[tokio::test]
async fn a_failed_write_of_the_apply_record_is_a_warning() {
    let repo = TestRepository::with_files(&[("a", "1")]);
    let job_id = run_held_job(&repo).await;
    fs::create_dir(get_checkpoint_file(&repo, &job_id, "applied.json")).unwrap();

    assert_warns_about(&run_apply(&repo, &job_id).await.unwrap().warnings, "applied.json");
    assert_eq!(repo.read_file("a"), "worker");
}

#[tokio::test]
async fn a_damaged_record_of_a_concurrent_job_causes_a_warning_and_no_scope_violation() {
    for is_overlap_damaged in [true, false] {
        let repo = TestRepository::with_files(&[("a", "1"), ("b", "1")]);
        let job = TestJob::begin_in_place(&repo.project, &["a"]).await;
        let concurrent_job_id = run_job_writing_files(&repo, &["b"], &["b"]).await;
        if is_overlap_damaged {
            damage_checkpoint_file(&repo, &job.id, &format!("met/{concurrent_job_id}.json"));
        } else {
            damage_checkpoint_file(&repo, &concurrent_job_id, "outcome");
        }
        repo.write_file("a", "worker");
        assert_eq!(job.reservation.list_concurrent_editors(), [concurrent_job_id.as_str()]);

        let (_, summary) = job.finish().await;

        assert_eq!((summary.files_changed, summary.scope_violations), (to_strings(&["a"]), Vec::new()));
        assert_warns_about(&summary.warnings, &concurrent_job_id);
    }
}

#[tokio::test]
async fn a_damaged_claim_blocks_reservations_only_while_its_job_runs() {
    let repo = TestRepository::with_files(&[("a", "1")]);
    let job = TestJob::begin_in_place(&repo.project, &["a"]).await;
    damage_checkpoint_file(&repo, &job.id, "claim.json");

    let failure = TestJob::begin(&repo.project, &["a"], &[], Isolation::InPlace).await.err().unwrap();
    assert!(failure.message.contains("claim.json"), "{failure}");

    job.finish().await;
    TestJob::begin_in_place(&repo.project, &["a"]).await;
}

#[tokio::test]
async fn an_orphaned_job_that_cannot_be_recovered_is_a_warning_in_the_next_job() {
    for file_name in ["claim.json", "start", "journal"] {
        let repo = TestRepository::with_files(&[("a", "1")]);
        let orphan_id = TestJob::begin_in_place(&repo.project, &["a"]).await.simulate_bridge_crash();
        damage_checkpoint_file(&repo, &orphan_id, file_name);

        let (_, summary) = TestJob::begin_in_place(&repo.project, &["a"]).await.finish().await;

        assert_warns_about(&summary.warnings, get_checkpoint_file(&repo, &orphan_id, file_name).to_str().unwrap());
    }
}

#[tokio::test]
async fn a_damaged_history_makes_an_orphaned_jobs_changes_ambiguous() {
    let repo = TestRepository::with_files(&[("a", "1")]);
    let job = TestJob::begin_in_place(&repo.project, &["a"]).await;
    repo.write_file("a", "user or worker");
    let orphan_id = job.simulate_bridge_crash();
    damage_checkpoint_file(&repo, &orphan_id, "trail");

    let summary = load_change_summary(&orphan_id, repo.state_directory()).await.unwrap();

    assert_eq!(summary.ambiguous_changes, ["a"]);
    assert_warns_about(&summary.warnings, "trail");
}

#[tokio::test]
async fn a_damaged_baseline_of_the_checks_is_a_warning_and_the_worker_can_be_undone() {
    let repo = TestRepository::with_files(&[("a", "1")]);
    let job_id = run_job_writing_files(&repo, &["a"], &["a"]).await;
    damage_checkpoint_file(&repo, &job_id, "start");

    assert_warns_about(&load_change_summary(&job_id, repo.state_directory()).await.unwrap().warnings, "damaged");
    assert_eq!(run_undo(&job_id, &[], repo.state_directory()).await.unwrap().restored, ["a"]);
}
