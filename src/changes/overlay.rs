//! A private copy that is an overlayfs mount over the repository.
//!
//! The copy's directory is the upper layer. It holds only the written files, so unchanged files cost nothing to scan.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::platform::is_opaque;
pub use self::platform::{create_whiteout, supports_overlay};
use super::baseline::{PrivateCopyPaths, StageBaseline};
use super::full_copy::ignore_inaccessible;
use super::outside_project::OutsideProjectListing;
use super::pack::ContentPack;
use super::snapshot::ProjectSnapshot;
use super::store;
use crate::git::layout::GitLayout;
use crate::project::file_stat::FileStat;
use crate::project::repo_path::{self, RepoPath, replace_prefix};

/// The name of the overlay's `workdir` in the copy's auxiliary directory.
pub const OVERLAY_WORK_DIRECTORY: &str = "overlay";

const IGNORE_FILE_NAME: &str = ".gitignore";

pub fn is_overlay(copy_paths: &PrivateCopyPaths) -> bool {
    store::get_auxiliary_directory(&copy_paths.work_tree_root).join(OVERLAY_WORK_DIRECTORY).exists()
}

/// The result of [`prepare_for_scan`].
pub struct OverlayContents {
    /// The job's baseline, restricted to the files and directories whose state the upper layer determines.
    pub baseline: StageBaseline,
    /// The paths deleted outside the project, relative to the repository root.
    pub deleted_outside_project: Vec<RepoPath>,
}

/// Turns an unmounted upper layer into a work tree in which git can evaluate ignore rules. `repository_root` is the
/// root of the original repository, which was the lower layer.
pub fn prepare_for_scan(
    copy_paths: &PrivateCopyPaths,
    repository_root: &Path,
    baseline: &StageBaseline,
    baseline_pack: &ContentPack,
) -> io::Result<OverlayContents> {
    let mut walker = UpperLayerWalker {
        copy_paths,
        repository_root,
        snapshot: &baseline.snapshot,
        baseline_pack,
        pending_directories: vec![copy_paths.work_tree_root.clone()],
        shadowed_paths: HashSet::new(),
        merged_directories: HashSet::new(),
        deleted_outside_project: Vec::new(),
    };
    while let Some(directory) = walker.pending_directories.pop() {
        walker.visit_directory(&directory)?;
    }

    let baseline = StageBaseline {
        stage: baseline.stage,
        shared_pack: None,
        private_copy: baseline.private_copy.clone(),
        snapshot: Arc::new(walker.build_restricted_snapshot()),
        outside_project: Some(OutsideProjectListing::default()),
    };
    Ok(OverlayContents { baseline, deleted_outside_project: walker.deleted_outside_project })
}

struct UpperLayerWalker<'a> {
    copy_paths: &'a PrivateCopyPaths,
    repository_root: &'a Path,
    snapshot: &'a ProjectSnapshot,
    baseline_pack: &'a ContentPack,
    pending_directories: Vec<PathBuf>,
    /// The project paths at and below which the upper layer hides the lower layer.
    shadowed_paths: HashSet<RepoPath>,
    /// The project directories whose entries come from both layers.
    merged_directories: HashSet<RepoPath>,
    deleted_outside_project: Vec<RepoPath>,
}

impl UpperLayerWalker<'_> {
    /// Returns `upper_path` relative to the project, or `None` if it is outside the project.
    fn to_project_path(&self, upper_path: &Path) -> Option<RepoPath> {
        let relative_path = upper_path.strip_prefix(&self.copy_paths.project_root).ok()?;
        Some(relative_path.as_os_str().as_encoded_bytes().to_vec())
    }

    fn visit_directory(&mut self, directory: &Path) -> io::Result<()> {
        let project_path = self.to_project_path(directory);
        if project_path.as_ref().is_some_and(|path| !self.snapshot.has_directory(path) || is_opaque(directory)) {
            self.shadowed_paths.extend(project_path);
            return Ok(());
        }

        let lower_directory = replace_prefix(directory, &self.copy_paths.work_tree_root, self.repository_root);
        link_git_directory(directory, &lower_directory)?;
        self.restore_ignore_file(directory, &lower_directory, project_path.as_deref())?;
        self.merged_directories.extend(project_path);

        // The final scan reports a directory that is not readable.
        for path in ignore_inaccessible(store::try_list_directory(directory))?.unwrap_or_default() {
            let metadata = fs_err::symlink_metadata(&path)?;
            if metadata.is_dir() {
                self.pending_directories.push(path);
            } else if let Some(project_path) = self.to_project_path(&path) {
                self.shadowed_paths.insert(project_path);
            } else if !metadata.is_file() && !metadata.is_symlink() {
                // A device node is a whiteout.
                let deleted_path = repo_path::to_relative_string(&path, &self.copy_paths.work_tree_root);
                self.deleted_outside_project.extend(deleted_path.map(RepoPath::from));
            }
        }
        Ok(())
    }

    /// Copies the lower layer's ignore file into `directory`, unless the worker wrote or deleted it.
    fn restore_ignore_file(
        &self,
        directory: &Path,
        lower_directory: &Path,
        project_path: Option<&[u8]>,
    ) -> io::Result<()> {
        let ignore_file = directory.join(IGNORE_FILE_NAME);
        if ignore_file.symlink_metadata().is_ok() {
            return Ok(());
        }

        let Some(project_path) = project_path else {
            // Git also disregards an ignore file that is unreadable or is not a regular file.
            let lower_ignore_file = lower_directory.join(IGNORE_FILE_NAME);
            if lower_ignore_file.is_file() {
                ignore_inaccessible(fs_err::copy(lower_ignore_file, &ignore_file))?;
            }
            return Ok(());
        };
        // Use the baseline's version, so that a later edit by the user is not attributed to the worker.
        if let Some(entry) = self.snapshot.find_file(&repo_path::join_child(project_path, IGNORE_FILE_NAME.as_bytes()))
            && let Some(content) = entry.content()
        {
            self.baseline_pack.extract_to_new_file(content, entry.file_type(), &ignore_file)?;
        }
        Ok(())
    }

    fn is_shadowed(&self, path: &[u8]) -> bool {
        self.shadowed_paths.contains(&b""[..])
            || repo_path::iter_ancestors(path).chain([path]).any(|prefix| self.shadowed_paths.contains(prefix))
    }

    fn build_restricted_snapshot(&self) -> ProjectSnapshot {
        let snapshot = self.snapshot;
        let files = snapshot.files.iter().filter(|entry| self.is_shadowed(&entry.file.path));
        let directories = snapshot
            .directories
            .iter()
            .filter(|(path, _)| self.merged_directories.contains(path) || self.is_shadowed(path));
        ProjectSnapshot {
            started_at: snapshot.started_at,
            head: snapshot.head.clone(),
            files: files.cloned().collect(),
            directories: directories.cloned().collect(),
            skipped_directories: snapshot.skipped_directories.clone(),
            protected_paths: Vec::new(),
        }
    }
}

/// If `lower_directory` is the root of a work tree, writes a `.git` file in `upper_directory` that points to its git
/// directory.
fn link_git_directory(upper_directory: &Path, lower_directory: &Path) -> io::Result<()> {
    match GitLayout::discover(lower_directory) {
        Some(layout) if layout.work_tree_root == lower_directory => fs_err::write(
            upper_directory.join(".git"),
            [b"gitdir: ", layout.git_dir.as_os_str().as_encoded_bytes()].concat(),
        ),
        _ => Ok(()),
    }
}

/// Whether the upper layer's file at `path`, which is relative to `repository_root`, differs from the original. A file
/// can be copied up without being modified.
pub fn differs_from_original(copy_paths: &PrivateCopyPaths, repository_root: &Path, path: &[u8]) -> bool {
    let upper_path = repo_path::to_absolute_path(&copy_paths.work_tree_root, path);
    let lower_path = repo_path::to_absolute_path(repository_root, path);

    let [upper_type_and_size, lower_type_and_size] =
        [&upper_path, &lower_path].map(|path| FileStat::from_path(path).map(|stat| (stat.file_type, stat.len)));
    if upper_type_and_size != lower_type_and_size {
        return true;
    }

    // A file that cannot be compared is reported as changed.
    let is_equal = if upper_path.is_symlink() {
        matches!((fs_err::read_link(&upper_path), fs_err::read_link(&lower_path)), (Ok(upper), Ok(lower)) if upper == lower)
    } else {
        matches!((fs_err::read(&upper_path), fs_err::read(&lower_path)), (Ok(upper), Ok(lower)) if upper == lower)
    };
    !is_equal
}

#[cfg(target_os = "linux")]
mod platform {
    use std::io;
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    use rustix::fs::{CWD, FileType, Mode};
    use rustix::process::{getegid, geteuid};

    /// The sandbox maps one uid and one gid, and an overlay cannot write to files that have another owner or group.
    pub fn supports_overlay(repository_root: &Path) -> bool {
        repository_root
            .metadata()
            .is_ok_and(|metadata| metadata.uid() == geteuid().as_raw() && metadata.gid() == getegid().as_raw())
    }

    /// Marks the lower layer's file at `path` as deleted.
    pub fn create_whiteout(path: &Path) -> io::Result<()> {
        Ok(rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?)
    }

    /// Whether `directory` replaces the lower layer's directory instead of being merged with it.
    pub fn is_opaque(directory: &Path) -> bool {
        let mut value = [0; 1];
        rustix::fs::lgetxattr(directory, "user.overlay.opaque", &mut value[..]).is_ok() && value == *b"y"
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::io;
    use std::path::Path;

    pub fn supports_overlay(_repository_root: &Path) -> bool {
        false
    }

    pub fn create_whiteout(_path: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn is_opaque(_directory: &Path) -> bool {
        false
    }
}
