//! Converts file changes into a patch that `git apply` accepts, and counts their changed lines.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::change::PathChange;
use super::pack::ContentPack;
use super::storage_error::map_storage_failure;
use crate::base::blocking::run_blocking;
use crate::base::failure::{Failure, Result};
use crate::base::state::StateDirectory;
use crate::git::{self, GitRunner};
use crate::project::{Project, repo_path};

/// The directories of the old and the new versions. Their names become the path prefixes in the patch.
const SIDE_DIRECTORIES: [&str; 2] = ["a", "b"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PatchAudience {
    /// Receives the complete patch.
    User,
    /// Receives no secret files, and only the names of binary files.
    Model,
}

#[derive(Debug, thiserror::Error)]
enum PatchError {
    #[error("Failed to create the patch: {project_root} is no longer in a git repository, or git is not installed.")]
    MissingRepository { project_root: PathBuf },
    #[error("The patch exceeds 512 MB. Request a subset of its files.")]
    TooLarge,
}

impl From<PatchError> for Failure {
    fn from(error: PatchError) -> Self {
        Self::internal(error.to_string())
    }
}

#[derive(Clone, Copy)]
pub struct LineCounts {
    pub added: u64,
    pub removed: u64,
}

/// Two temporary trees for `git diff --no-index`. Each corresponds to the repository root, as `git apply` expects.
pub struct PatchTrees {
    directory: TempDir,
    git: GitRunner,
}

impl PatchTrees {
    /// Extracts both versions of `changes`, whose paths are relative to `project_root`, from `pack`.
    pub async fn extract(
        project_root: &Path,
        pack: ContentPack,
        changes: Vec<PathChange>,
        state_directory: &StateDirectory,
    ) -> Result<Self> {
        let mut git = GitRunner::for_project(&Project::from_root(project_root, state_directory))
            .ok_or_else(|| PatchError::MissingRepository { project_root: project_root.to_owned() })?;
        let project_prefix = project_root.strip_prefix(&git.layout.work_tree_root).map_or_default(Path::to_owned);

        let directory = run_blocking(move || extract_trees(&pack, &changes, &project_prefix))
            .await
            .map_err(map_storage_failure("create the job's patch", state_directory))?;
        git.directory = directory.path().to_owned();
        Ok(Self { directory, git })
    }

    /// The roots of the old tree and the new tree.
    pub fn side_roots(&self) -> [PathBuf; 2] {
        SIDE_DIRECTORIES.map(|side| self.directory.path().join(side))
    }

    pub async fn create_patch(&self, audience: PatchAudience) -> Result<Vec<u8>> {
        let format_args: &[&str] = match audience {
            PatchAudience::User => &["--binary", "-U3"],
            PatchAudience::Model => &["-U3"],
        };
        let mut patch = self.run_diff(format_args).await?;
        patch.split_mut(|byte| *byte == b'\n').for_each(fix_header_prefixes);
        Ok(patch)
    }

    /// Returns the line counts of each text file, by its absolute path in the original repository.
    pub async fn count_changed_lines(&self) -> Result<HashMap<PathBuf, LineCounts>> {
        let stdout = self.run_diff(&["--numstat", "-z"]).await?;
        let fields: Vec<_> = repo_path::split_nul_separated(&stdout).collect();
        let (records, _) = fields.as_chunks();

        Ok(records
            .iter()
            .filter_map(parse_numstat_record)
            .map(|(path, counts)| (self.git.layout.work_tree_root.join(path), counts))
            .collect())
    }

    async fn run_diff(&self, format_args: &[&str]) -> Result<Vec<u8>> {
        // These settings, with a `GIT_DIR` that is not a repository, disable line-ending conversion and filters.
        let config_args = ["-c", "core.autocrlf=false", "-c", "core.attributesFile=/dev/null"];
        let diff_args =
            ["diff", "--no-index", "--no-prefix", "--no-renames", "--no-color", "--no-ext-diff", "--no-textconv"];
        let command = self
            .git
            .build_command([&config_args[..], &diff_args, format_args, &["--"], &SIDE_DIRECTORIES].concat())
            .env_remove("GIT_WORK_TREE")
            .env("GIT_DIR", self.directory.path());

        let output = git::run_unchecked(&command, &[]).await?;
        if output.is_truncated {
            return Err(PatchError::TooLarge.into());
        }
        match output.exit.code() {
            // Exit code 1 means that the trees differ.
            Some(0 | 1) => Ok(output.stdout),
            _ => Err(git::build_git_failure(&output.exit, output.stderr_tail)),
        }
    }
}

/// `project_prefix` is the project's path relative to the repository root.
fn extract_trees(pack: &ContentPack, changes: &[PathChange], project_prefix: &Path) -> io::Result<TempDir> {
    // Use the pack's directory, because the files may be secrets, or too large for the system's temporary directory.
    let directory = tempfile::tempdir_in(pack.path.parent().ok_or(io::ErrorKind::NotFound)?)?;
    let side_roots = SIDE_DIRECTORIES.map(|side| directory.path().join(side));
    for side_root in &side_roots {
        fs_err::create_dir(side_root)?;
    }

    for change in changes {
        for (side_root, version) in side_roots.iter().zip([&change.before, &change.after]) {
            let Some((content, file_type)) = version.content_and_type() else { continue };
            let path = repo_path::to_absolute_path(&side_root.join(project_prefix), &change.path);
            fs_err::create_dir_all(path.parent().unwrap_or(&path))?;
            pack.extract_to_new_file(content, file_type, &path)?;
        }
    }
    Ok(directory)
}

/// Parses one `git diff --numstat -z` record: the counts, the old path and the new path. Returns `None` for a binary file.
fn parse_numstat_record([counts, old_path, new_path]: &[&[u8]; 3]) -> Option<(PathBuf, LineCounts)> {
    let mut counts = str::from_utf8(counts).ok()?.split('\t');
    let added = counts.next()?.parse().ok()?;
    let removed = counts.next()?.parse().ok()?;

    let prefixed_path = [old_path, new_path].into_iter().find(|path| **path != b"/dev/null")?;
    let path = prefixed_path.get("a/".len()..)?;

    Some((repo_path::to_path(path), LineCounts { added, removed }))
}

/// Rewrites `diff --git b/new b/new`, which git prints for a file in only one tree, to `diff --git a/new b/new`.
fn fix_header_prefixes(line: &mut [u8]) {
    const DIFF_HEADER_PREFIX: &[u8] = b"diff --git ";
    if !line.starts_with(DIFF_HEADER_PREFIX) {
        return;
    }

    // The two paths have the same length, and are either both quoted or both unquoted.
    let paths = &mut line[DIFF_HEADER_PREFIX.len()..];
    let quote_len = usize::from(paths.starts_with(b"\""));
    let second_path_start = paths.len() / 2 + 1;
    paths[quote_len] = b'a';
    paths[second_path_start + quote_len] = b'b';
}
