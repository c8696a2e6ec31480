//! Detects changes to the project during a read-only turn. It compares metadata only, and reads no file.

use std::ops::Range;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::scan::{self, FileListing, ScanOptions};
use crate::base::failure::Failure;
use crate::base::timestamp::{self, TimestampNanos};
use crate::git::GitRunner;
use crate::project::{Project, file_stat, repo_path};

const CLOCK_TICK: Duration = Duration::from_nanos(file_stat::CLOCK_TICK_NANOS as u64);

/// Has no baseline if git does not track the project.
#[derive(Debug)]
pub struct ReadOnlyWatch(Option<WatchBaseline>);

#[derive(Debug)]
struct WatchBaseline {
    git: GitRunner,
    started_at: TimestampNanos,
    head_commit: Option<String>,
    initial_scan: AbortOnDropHandle<Option<FileListing>>,
}

impl ReadOnlyWatch {
    /// Waits at most one clock tick for the initial scan, which continues in the background. A write that precedes the
    /// scan is detected by its timestamp.
    pub async fn start(project: &Project) -> Self {
        let Some(git) = GitRunner::for_project(project) else { return Self(None) };
        let started_at = timestamp::get_current_timestamp();

        let (completion_sender, completion_receiver) = oneshot::channel::<()>();
        let scan_git = git.clone();
        let initial_scan = AbortOnDropHandle::new(tokio::spawn(async move {
            // Dropping the sender wakes the receiver.
            let _completion_sender = completion_sender;
            scan::scan_project(&scan_git, ScanOptions::default()).await.inspect_err(log_watch_failure).ok().flatten()
        }));

        let (head_commit, _) =
            tokio::join!(git.resolve_commit("HEAD"), tokio::time::timeout(CLOCK_TICK, completion_receiver));
        Self(head_commit.inspect_err(log_watch_failure).ok().map(|head_commit| WatchBaseline {
            git,
            started_at,
            head_commit,
            initial_scan,
        }))
    }

    /// Lists the changed paths, followed by `HEAD` if it moved. Returns `None` if the project could not be scanned.
    pub async fn list_changed_paths(self) -> Option<Vec<String>> {
        let WatchBaseline { git, started_at, head_commit, initial_scan } = self.0?;
        let before = initial_scan.await.ok()??;

        let options =
            ScanOptions { known_directories: before.directories.keys().cloned().collect(), ..ScanOptions::default() };
        let (after, current_commit) = tokio::join!(scan::scan_project(&git, options), git.resolve_commit("HEAD"));

        let mut changed_paths = diff_listings(
            &before,
            &after.inspect_err(log_watch_failure).ok()??,
            started_at..timestamp::get_current_timestamp(),
        );
        if current_commit.inspect_err(log_watch_failure).ok()? != head_commit {
            changed_paths.push("HEAD".into());
        }
        Some(changed_paths)
    }
}

/// The watch is only a safeguard, so its failure must not fail the turn. The caller receives `None` instead.
fn log_watch_failure(failure: &Failure) {
    tracing::warn!(%failure, "failed to check the project for changes");
}

/// `turn_interval` has an upper bound because a file server's clock may be ahead of the local one.
fn diff_listings(before: &FileListing, after: &FileListing, turn_interval: Range<TimestampNanos>) -> Vec<String> {
    let is_skipped = scan::build_skipped_predicate(&before.skipped_directories, &after.skipped_directories);
    let mut changed_files = Vec::new();
    for (path, old_file, new_file) in file_stat::merge_join_by_path(&before.files, &after.files) {
        let has_changed = old_file.zip(new_file).is_none_or(|(old_file, new_file)| {
            old_file.stat != new_file.stat || turn_interval.contains(&old_file.stat.changed_at)
        });
        if has_changed && !is_skipped(path) {
            changed_files.push(path);
        }
    }

    // If a file was deleted before the initial scan reached it, only its directory's timestamp shows the change.
    let mut changed_paths: Vec<_> = changed_files.iter().map(|path| repo_path::to_string_lossy(path)).collect();
    for (path, directory) in &before.directories {
        if turn_interval.contains(&directory.stat.changed_at)
            && !changed_files.iter().any(|file| repo_path::is_within(file, path))
        {
            changed_paths.push(if path.is_empty() {
                "./".into()
            } else {
                format!("{}/", repo_path::to_string_lossy(path))
            });
        }
    }
    changed_paths
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::fixture::{TestRepository, create_repo_with_executable_config};

    async fn scan_with_defaults(git: &GitRunner) -> FileListing {
        scan::scan_project(git, ScanOptions::default()).await.unwrap().unwrap()
    }

    #[tokio::test]
    async fn watching_runs_no_program_from_the_repositorys_configuration() {
        let (repo, program) = create_repo_with_executable_config();

        assert_eq!(ReadOnlyWatch::start(&repo.project).await.list_changed_paths().await, Some(vec![]));
        assert!(!program.with_extension("ran").exists());
    }

    #[tokio::test]
    async fn edits_to_dirty_and_ignored_files_deletions_and_commits_are_detected() {
        let repo = TestRepository::with_files(&[
            (".gitignore", ".env\nbuild/\n"),
            ("dirty", "1"),
            ("gone", "1"),
            ("idle", "1"),
        ]);
        for file in ["dirty", "idle", ".env", "build/out"] {
            repo.write_file(file, "2");
        }
        let project = repo.project.clone();
        let idle_turn = tokio::spawn(async move { ReadOnlyWatch::start(&project).await.list_changed_paths().await });
        assert_eq!(idle_turn.await.unwrap(), Some(vec![]));

        let watch = ReadOnlyWatch::start(&repo.project).await;
        for file in ["dirty", ".env", "build/out", "src/new"] {
            repo.write_file(file, "3");
        }
        repo.remove_file("gone");
        repo.commit_all();
        let mut changed_paths = watch.list_changed_paths().await.unwrap();
        // On a busy machine the deletion precedes the initial scan, and other paths account for the root's timestamp.
        changed_paths.retain(|path| path != "gone");
        assert_eq!(changed_paths, [".env", "dirty", "src/new", "HEAD"]);
    }

    #[tokio::test]
    async fn a_deletion_that_precedes_the_initial_scan_is_detected() {
        let repo = TestRepository::with_files(&[("src/gone", "1"), ("src/stays", "1")]);
        let git = GitRunner::for_project(&repo.project).unwrap();
        let before_deletion = scan_with_defaults(&git).await;
        let started_at = timestamp::get_current_timestamp();
        tokio::time::sleep(CLOCK_TICK).await;
        repo.remove_file("src/gone");
        let after_deletion = scan_with_defaults(&git).await;

        assert_eq!(diff_listings(&before_deletion, &after_deletion, started_at..TimestampNanos::MAX), ["src/gone"]);
        assert_eq!(diff_listings(&after_deletion, &after_deletion, started_at..TimestampNanos::MAX), ["src/"]);
    }

    #[tokio::test]
    async fn an_ignored_directory_or_one_outside_git_has_no_result() {
        let repo = TestRepository::with_files(&[(".gitignore", "scratch/\n"), ("scratch/deep/file", "1")]);
        for directory in ["scratch", "scratch/deep", ".."] {
            assert_eq!(
                ReadOnlyWatch::start(&Project::from_root(&repo.path(directory), repo.state_directory()))
                    .await
                    .list_changed_paths()
                    .await,
                None,
                "{directory}"
            );
        }
    }
}
