//! The store's size limits, and its tolerance of a damaged cache.

use std::fs;
use std::time::{Duration, SystemTime};

use super::*;
use crate::base::failure::FailureKind;
use crate::changes::store::CheckpointStore;
use crate::changes::{load_change_summary, prune};
use crate::git::fixture::{TestRepository, list_files_recursively};

fn measure_store_bytes(repo: &TestRepository) -> u64 {
    let store = CheckpointStore::open(repo.state_directory()).unwrap();
    [store.caches_directory(), store.checkpoints_directory()]
        .iter()
        .flat_map(|directory| list_files_recursively(directory))
        .map(|file| file.metadata().unwrap().len())
        .sum()
}

#[tokio::test]
async fn unreferenced_file_versions_are_deleted() {
    const FILE_BYTES: usize = 3 << 20;
    let repo = TestRepository::with_files(&[("a", "1")]);
    let mut job_ids = Vec::new();
    for iteration in 0..6 {
        repo.write_file("data.bin", vec![iteration; FILE_BYTES]);
        job_ids.push(run_job_writing_files(&repo, &["src"], &[&format!("src/{iteration}")]).await);
        assert!(measure_store_bytes(&repo) < 2 * FILE_BYTES as u64 + 100_000, "{}", measure_store_bytes(&repo));
    }

    assert_eq!(run_undo(&job_ids[0], &[], repo.state_directory()).await.unwrap().removed, ["src/0"]);
}

#[tokio::test]
async fn jobs_can_be_undone_after_the_cache_is_damaged_or_deleted() {
    let repo = TestRepository::with_files(&[("a", "first"), ("b", "second"), ("c", "third")]);
    tokio::time::sleep(Duration::from_millis(60)).await;
    let first_job_id = run_job_writing_files(&repo, &["."], &["a"]).await;
    let pack_path = list_files_recursively(&CheckpointStore::open(repo.state_directory()).unwrap().caches_directory())
        .into_iter()
        .find(|file| file.ends_with("bytes"))
        .unwrap();
    tokio::time::sleep(Duration::from_millis(20)).await;
    fs::write(&pack_path, fs::read_to_string(&pack_path).unwrap().to_uppercase()).unwrap();
    let second_job_id = run_job_writing_files(&repo, &["."], &["b"]).await;

    let running_job = TestJob::begin_in_place(&repo.project, &["."]).await;
    fs::remove_file(pack_path).unwrap();
    repo.write_file("c", "worker");
    for id in [running_job.finish().await.0, second_job_id, first_job_id] {
        run_undo(&id, &[], repo.state_directory()).await.unwrap();
    }

    assert_eq!(repo.run_git(&["status", "--porcelain"]), "");
}

#[tokio::test]
async fn caches_are_evicted_before_the_oldest_checkpoints() {
    let mut repos = [(); 4].map(|()| TestRepository::with_files(&[("a", &"x".repeat(10_000))]));
    let state_directory = repos[0].state_directory().clone();
    for repo in &mut repos {
        repo.project.state_directory = state_directory.clone();
    }

    let store = CheckpointStore::open(&state_directory).unwrap();
    let mut job_ids = Vec::new();
    for (repo, age_days) in repos.iter().zip([7, 6, 5, 4]) {
        job_ids.push(run_job_writing_files(repo, &["a"], &["a"]).await);
        let modified_at = SystemTime::now() - Duration::from_hours(age_days * 24) - Duration::from_mins(1);
        std::fs::set_times(
            store.checkpoints_directory().join(job_ids.last().unwrap()),
            std::fs::FileTimes::new().set_modified(modified_at),
        )
        .unwrap();
    }

    for (max_bytes, expected_count) in [(35_000, 3), (25_000, 2), (0, 1)] {
        prune::enforce_store_limits(&store, max_bytes);
        assert_eq!(
            [store.checkpoints_directory(), store.caches_directory()]
                .map(|directory| fs::read_dir(directory).unwrap().count()),
            [expected_count, 0]
        );
    }

    assert_eq!(load_change_summary(&job_ids[2], &state_directory).await.unwrap_err().kind, FailureKind::UnknownJob);
    run_undo(&job_ids[3], &[], &state_directory).await.unwrap();
}
