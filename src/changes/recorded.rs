//! The recorded changes of an ended job, as a patch and as line counts.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::change::{Attribution, PathChange, SnapshotEntry};
use super::checkpoint::Checkpoint;
use super::pack::{ContentHash, ContentPack};
use super::patch::{LineCounts, PatchAudience, PatchTrees};
use super::{recovery, warnings};
use crate::base::blocking::run_blocking;
use crate::base::failure::Result;
use crate::base::state::StateDirectory;
use crate::git::MAX_TEXT_FILE_BYTES;
use crate::project::patterns::PathPatterns;
use crate::project::secrets::SecretScan;
use crate::project::{Project, repo_path};
use crate::report::work::{ChangeKind, FileChange};

/// The changes to the paths in an ended job's `files_changed`.
struct RecordedChanges {
    project: Project,
    pack: ContentPack,
    changes: Vec<PathChange>,
    rejected_patch_path: Option<PathBuf>,
}

impl RecordedChanges {
    async fn load(job_id: &str, state_directory: &StateDirectory) -> Result<Self> {
        let checkpoint = Checkpoint::find_ended(job_id, state_directory)?;
        let claim = checkpoint.require_claim()?;
        let outcome = recovery::load_finalized_outcome(&checkpoint).await?;

        let pack = checkpoint.select_outcome_pack(&outcome);
        let changes = outcome
            .files
            .into_iter()
            .filter(|(_, attribution)| Attribution::REPORTED.contains(attribution))
            .map(|(change, _)| change)
            .collect();
        let project = Project::from_root(&claim.root, state_directory);
        Ok(Self { project, pack, changes, rejected_patch_path: checkpoint.find_rejected_patch() })
    }
}

pub struct JobPatch {
    pub bytes: Vec<u8>,
    pub warnings: Vec<String>,
}

/// Builds the patch of job `job_id`, limited to `paths` unless that is empty.
pub async fn build_job_patch(
    job_id: &str,
    paths: &[String],
    audience: PatchAudience,
    state_directory: &StateDirectory,
) -> Result<JobPatch> {
    let RecordedChanges { project, pack, mut changes, rejected_patch_path } =
        RecordedChanges::load(job_id, state_directory).await?;
    let patterns = PathPatterns::new(&project, "paths", paths)?;
    changes.retain(|change| paths.is_empty() || patterns.is_match(&change.display_path()));

    let mut warnings = Vec::new();
    if let Some(path) = rejected_patch_path {
        warnings.push(format!("The changes that were not applied are in {}.", path.display()));
    }
    let unstored_paths = extract_paths(&mut changes, |change| change.find_unstored_reason().is_some());
    warnings.extend(warnings::format_path_warning(
        "Omitted from the patch, because their contents are not stored",
        &unstored_paths,
    ));
    if audience == PatchAudience::Model {
        let secret_paths = extract_secret_paths(&mut changes, project.clone()).await;
        warnings.extend(warnings::format_path_warning("Omitted from the patch, as secrets", &secret_paths));
    }

    let trees = PatchTrees::extract(&project.root, pack, changes, state_directory).await?;
    Ok(JobPatch { bytes: trees.create_patch(audience).await?, warnings })
}

/// Removes the `changes` that match `predicate`, and returns their paths.
fn extract_paths(changes: &mut Vec<PathChange>, predicate: impl Fn(&PathChange) -> bool) -> Vec<String> {
    changes.extract_if(.., |change| predicate(change)).map(|change| change.display_path()).collect()
}

/// Removes the `changes` to secret files, and returns their paths.
async fn extract_secret_paths(changes: &mut Vec<PathChange>, project: Project) -> Vec<String> {
    let secrets = run_blocking(move || SecretScan::scan(&project)).await;

    // A secret file that the job moved has the same content under a path that may not look secret.
    let secret_hashes: HashSet<_> = changes
        .iter()
        .filter(|change| secrets.is_secret(repo_path::to_path(&change.path)))
        .flat_map(iter_nonempty_content_hashes)
        .collect();
    extract_paths(changes, |change| {
        secrets.is_secret(repo_path::to_path(&change.path))
            || iter_nonempty_content_hashes(change).any(|hash| secret_hashes.contains(&hash))
    })
}

fn iter_nonempty_content_hashes(change: &PathChange) -> impl Iterator<Item = ContentHash> {
    change.entries().filter_map(SnapshotEntry::content).filter(|content| content.len > 0).map(|content| content.hash)
}

/// Lists the files that job `job_id` changed. Line counts that cannot be computed are `None`.
pub async fn list_file_changes(job_id: &str, state_directory: &StateDirectory) -> Result<Vec<FileChange>> {
    let RecordedChanges { project, pack, mut changes, .. } = RecordedChanges::load(job_id, state_directory).await?;
    changes.retain(|change| !change.display_path().contains("/.git/"));

    // The counts are optional in the result, and the list of files is correct without them.
    let counts_by_path = count_changed_lines(&project, pack, &changes)
        .await
        .inspect_err(|error| tracing::warn!(job_id, %error, "failed to count the changed lines"))
        .unwrap_or_default();

    let mut file_changes = Vec::with_capacity(changes.len());
    for change in &changes {
        let kind = match (&change.before.entry, &change.after.entry) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        let counts = counts_by_path.get(&repo_path::to_absolute_path(&project.root, &change.path));
        file_changes.push(FileChange {
            path: change.display_path(),
            kind,
            added: counts.map(|counts| counts.added),
            removed: counts.map(|counts| counts.removed),
        });
    }
    Ok(file_changes)
}

/// Returns the line counts by absolute path, for the `changes` whose contents are stored and small enough to diff.
async fn count_changed_lines(
    project: &Project,
    pack: ContentPack,
    changes: &[PathChange],
) -> Result<HashMap<PathBuf, LineCounts>> {
    let countable_changes = changes.iter().filter(|change| change.entries().all(is_countable)).cloned().collect();
    let trees = PatchTrees::extract(&project.root, pack, countable_changes, &project.state_directory).await?;
    trees.count_changed_lines().await
}

fn is_countable(entry: &SnapshotEntry) -> bool {
    entry.content().is_some_and(|content| content.len <= MAX_TEXT_FILE_BYTES)
}
