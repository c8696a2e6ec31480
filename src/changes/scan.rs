//! Lists a project's files with their file-system metadata.
//!
//! Git is asked only which paths are ignored. Its view of the files is affected by filters and by flags such as
//! `assume-unchanged`, and stops at submodules.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::scope::WriteScope;
use super::walker::{DirectoryWalker, normalize_for_platform};
use crate::base::blocking::run_blocking;
use crate::base::failure::Result;
use crate::base::state::StateDirectory;
use crate::git::{self, GitRunner};
use crate::project::file_stat::{FileStat, ScannedFile};
use crate::project::repo_path::{self, RepoPath};

const MAX_CONCURRENT_GIT_COMMANDS: usize = 8;

#[derive(Debug, Default)]
pub struct FileListing {
    /// Sorted by path.
    pub files: Vec<ScannedFile>,
    /// The directories that were read.
    pub directories: BTreeMap<RepoPath, ScannedDirectory>,
    /// The ignored or unreadable directories, whose contents are unknown.
    pub skipped_directories: Vec<RepoPath>,
    /// The skipped directories that a build cannot regenerate, and the git directories of nested repositories.
    pub irreplaceable_paths: Vec<RepoPath>,
    /// Submodules and other nested repositories whose ignored paths have not been queried yet. Empty after a scan.
    pub nested_repositories: Vec<RepoPath>,
}

impl FileListing {
    pub fn has_file(&self, path: &[u8]) -> bool {
        self.files.binary_search_by(|file| file.path[..].cmp(path)).is_ok()
    }

    /// Appends `other`. The caller must sort `files` afterwards.
    pub fn append(&mut self, other: Self) {
        self.files.extend(other.files);
        self.directories.extend(other.directories);
        self.skipped_directories.extend(other.skipped_directories);
        self.irreplaceable_paths.extend(other.irreplaceable_paths);
        self.nested_repositories.extend(other.nested_repositories);
    }

    pub fn skip_irreplaceable_directory(&mut self, path: RepoPath) {
        self.irreplaceable_paths.push(path.clone());
        self.skipped_directories.push(path);
    }
}

#[derive(Debug)]
pub struct ScannedDirectory {
    pub stat: FileStat,
    pub mode: u32,
    pub is_ignored: bool,
}

/// Selects the ignored directories to scan anyway, and the directories to exclude.
#[derive(Debug, Default)]
pub struct ScanOptions {
    /// The literal prefixes of the scope's patterns.
    pub literal_paths: Vec<RepoPath>,
    /// The directories that an earlier scan read. They are read again, so that a new ignore rule cannot hide a change.
    pub known_directories: HashSet<RepoPath>,
    /// An ignored directory is also scanned if a `no_touch` glob of this scope selects it.
    pub scope: WriteScope,
    /// Whether to scan every small ignored directory that is not build output.
    pub includes_small_ignored: bool,
    pub excluded_directories: HashSet<RepoPath>,
}

impl ScanOptions {
    /// The options for the baseline of a job with `scope`.
    pub fn from_scope(scope: &WriteScope) -> Self {
        let literal_paths = scope.iter_literal_prefixes().map(RepoPath::from).collect();
        Self { literal_paths, scope: scope.clone(), includes_small_ignored: true, ..Self::default() }
    }
}

/// A repository that is ready to be walked.
struct PendingRepository {
    /// Relative to the project.
    root: RepoPath,
    ignored_paths: HashSet<RepoPath>,
}

/// Scans `git.directory`. Returns `None` if the repository ignores all of it, as one in the home directory may.
pub async fn scan_project(git: &GitRunner, options: ScanOptions) -> Result<Option<FileListing>> {
    let ignored_paths = list_ignored_paths(git, b"").await;
    let may_be_ignored = ignored_paths.as_ref().map_or(true, |paths| paths.contains(&b"."[..]));
    if may_be_ignored
        && git.directory != git.layout.work_tree_root
        && git.run_query(&["check-ignore", "."]).await?.is_some()
    {
        return Ok(None);
    }

    let options = Arc::new(options);
    let mut listing = FileListing::default();
    let mut repositories = vec![PendingRepository { root: RepoPath::new(), ignored_paths: ignored_paths? }];
    while !repositories.is_empty() {
        let walker = DirectoryWalker {
            root: git.directory.clone(),
            state_directory: canonicalize_state_directory(&git.state_directory),
            repository_roots: repositories.iter().map(|repository| repository.root.clone()).collect(),
            ignored_paths: repositories.into_iter().flat_map(|repository| repository.ignored_paths).collect(),
            options: options.clone(),
        };
        listing = run_blocking(move || walker.walk(listing)).await?;
        repositories = query_nested_repositories(git, &mut listing).await;
    }
    Ok(Some(listing))
}

/// Drains `listing.nested_repositories`, and returns those to walk next. The others are marked as skipped.
async fn query_nested_repositories(git: &GitRunner, listing: &mut FileListing) -> Vec<PendingRepository> {
    let mut queries = Vec::new();
    for root in std::mem::take(&mut listing.nested_repositories) {
        let absolute_root = repo_path::to_absolute_path(&git.directory, &root);
        let Some(nested_git) = git.for_directory(&absolute_root) else {
            listing.skip_irreplaceable_directory(root);
            continue;
        };

        let layout = &nested_git.layout;
        let is_work_tree_root = layout.work_tree_root == absolute_root;
        // Hosts create linked worktrees inside the project, and other sessions work in them.
        if is_work_tree_root && layout.git_dir != layout.common_dir {
            listing.skip_irreplaceable_directory(root);
            continue;
        }
        // A submodule's git directory is inside that of the outer repository.
        if is_work_tree_root
            && !layout.git_dir.starts_with(&absolute_root)
            && let Some(git_dir) = repo_path::to_relative_string(&layout.git_dir, &git.directory)
        {
            listing.irreplaceable_paths.push(git_dir.into());
        }

        queries.push(async move {
            // Without its ignore rules, all files of the repository are scanned, so no change is missed.
            let ignored_paths = list_ignored_paths(&nested_git, &root)
                .await
                .inspect_err(|failure| tracing::debug!(%failure, "failed to query a nested repository"))
                .unwrap_or_default();
            PendingRepository { root, ignored_paths }
        });
    }
    stream::iter(queries).buffer_unordered(MAX_CONCURRENT_GIT_COMMANDS).collect().await
}

/// Lists the ignored files and the outermost ignored directories in `git.directory`, each joined to `prefix`.
async fn list_ignored_paths(git: &GitRunner, prefix: &[u8]) -> Result<HashSet<RepoPath>> {
    let command = git.build_command(["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]);
    let stdout = git::run_checked(&command, &[]).await?;

    // Git also lists a directory that matches no rule if all its entries are ignored, and then lists the entries too.
    let ancestors: HashSet<_> = iter_listed_paths(&stdout).flat_map(repo_path::iter_ancestors).collect();
    Ok(iter_listed_paths(&stdout)
        .filter(|path| !ancestors.contains(path))
        .map(|path| normalize_for_platform(&repo_path::join_child(prefix, path)).into())
        .collect())
}

fn iter_listed_paths(stdout: &[u8]) -> impl Iterator<Item = &[u8]> {
    repo_path::split_nul_separated(stdout).map(|path| path.strip_suffix(b"/").unwrap_or(path))
}

/// Returns the path that a scan must skip, or `None` if the state directory does not exist or cannot be reached.
pub fn canonicalize_state_directory(state_directory: &StateDirectory) -> Option<PathBuf> {
    state_directory.get_state_directory().and_then(dunce::canonicalize).ok()
}

/// Returns a predicate that is true for a path inside a directory that either of two scans skipped.
pub fn build_skipped_predicate<'a>(
    skipped_before: &'a [RepoPath],
    skipped_after: &'a [RepoPath],
) -> impl Fn(&[u8]) -> bool + 'a {
    let skipped: HashSet<&[u8]> = skipped_before.iter().chain(skipped_after).map(Vec::as_slice).collect();
    move |path| skipped.contains(&b""[..]) || repo_path::iter_ancestors(path).any(|ancestor| skipped.contains(ancestor))
}
