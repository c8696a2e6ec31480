//! Property tests of attribution, isolation and undo against a reference model: a map from path to content and mode.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::select;
use strum::VariantArray;

use super::*;
use crate::base::failure::FailureKind;
use crate::changes::pack;
use crate::git::fixture::{TestRepository, list_files_recursively, run_git_in, write_file};
use crate::project::repo_path;

const FILE_PATHS: &[&[u8]] = &[
    b"src/api/a.txt",
    b"src/api/with space.txt",
    b"src/api/-dash",
    "src/api/한글.txt".as_bytes(),
    if cfg!(target_os = "linux") { b"src/api/not-utf8-\xff" } else { b"src/api/utf8" },
    b"src/api/filtered.up",
    b"src/api/swap",
    b"src/api/swap/now/a/folder",
    b"src/api/new/deep/file",
    b"src/api/frozen",
    b"src/api/.env",
    b"src/api2/b.txt",
    b"module/inner.txt",
    b"notes",
    b".env",
];
const FILE_CONTENTS: &[&[u8]] = &[b"one\n", b"two\n", b"one\r\n", b"mixed\r\nends\n", b"\0\xff\x01", b""];
const ALLOWED_PATHS: &[&str] = &["src/api", "module"];
const NO_TOUCH_PATHS: &[&str] = &["src/api/frozen"];

fn is_in_scope(path: &Path) -> bool {
    ALLOWED_PATHS.iter().any(|directory| path.starts_with(directory)) && path != Path::new(NO_TOUCH_PATHS[0])
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum FileNode {
    File(Vec<u8>, u32),
    Symlink(PathBuf),
}

type FileTree = BTreeMap<PathBuf, FileNode>;

fn read_tree(root: &Path) -> FileTree {
    let mut tree = FileTree::new();
    for path in list_files_recursively(root) {
        let node = match fs::read_link(&path) {
            Ok(target) => FileNode::Symlink(target),
            Err(_) => FileNode::File(fs::read(&path).unwrap(), read_mode(&path)),
        };
        let relative_path = Vec::from_iter(path.strip_prefix(root).unwrap()).join(std::ffi::OsStr::new("/"));
        tree.insert(relative_path.into(), node);
    }
    tree
}

#[cfg_attr(windows, expect(unused_variables))]
fn read_mode(path: &Path) -> u32 {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777;
    #[cfg(windows)]
    return 0;
}

fn to_static_path(path: &'static [u8]) -> &'static Path {
    Box::leak(repo_path::to_path(path).into_boxed_path())
}

fn list_differing_paths(left: &FileTree, right: &FileTree) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        left.keys().chain(right.keys()).filter(|path| left.get(*path) != right.get(*path)).cloned().collect();
    paths.sort_by(|left, right| left.as_os_str().cmp(right.as_os_str()));
    paths.dedup();
    paths
}

fn to_lossy_strings(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.to_string_lossy().into_owned()).collect()
}

/// Returns `base` with the nodes at `paths` taken from `overlay`.
fn overlay_paths(base: &FileTree, overlay: &FileTree, paths: &[PathBuf]) -> FileTree {
    let base_nodes = base.iter().filter(|(path, _)| !paths.contains(path));
    base_nodes
        .chain(overlay.iter().filter(|(path, _)| paths.contains(path)))
        .map(|(path, node)| (path.clone(), node.clone()))
        .collect()
}

struct RevertConflict;

/// Returns the expected result of undoing a change on `current`. Content and mode merge independently. No two of
/// `FILE_CONTENTS` share a line, so a line merge never succeeds.
fn revert_node(
    before: Option<&FileNode>,
    after: Option<&FileNode>,
    current: Option<&FileNode>,
) -> Result<Option<FileNode>, RevertConflict> {
    fn revert_value<T: PartialEq>(before: T, after: T, current: T) -> Result<T, RevertConflict> {
        if current == after || current == before {
            Ok(before)
        } else {
            (before == after).then_some(current).ok_or(RevertConflict)
        }
    }
    match (before, after, current) {
        (
            Some(FileNode::File(old_content, old_mode)),
            Some(FileNode::File(new_content, new_mode)),
            Some(FileNode::File(content, mode)),
        ) => {
            let content = revert_value(old_content, new_content, content)?.clone();
            Ok(Some(FileNode::File(content, *revert_value(old_mode, new_mode, mode)?)))
        }
        _ => revert_value(before, after, current).map(Option::<&FileNode>::cloned),
    }
}

#[derive(Clone, Debug)]
enum FileOperation {
    Write(&'static Path, &'static [u8]),
    /// A write that keeps the file's old modification time.
    WriteKeepingMtime(&'static Path, &'static [u8]),
    Delete(&'static Path),
    Rename(&'static Path, &'static Path),
    SetMode(&'static Path, u32),
    CreateSymlink(&'static Path, &'static str),
    /// These may fail, as `reset` does before the first commit.
    RunGit(&'static [&'static [&'static str]]),
}

const GIT_COMMAND_SEQUENCES: &[&[&[&str]]] = &[
    &[&["add", "-A"]],
    &[&["add", "-A"], &["commit", "-qm", "step"]],
    &[&["reset", "-q", "--hard"]],
    &[&["stash", "-q"]],
    &[&["update-index", "--assume-unchanged", "src/api/a.txt"]],
];

fn generate_path() -> impl Strategy<Value = &'static Path> {
    select(FILE_PATHS).prop_map(to_static_path)
}

fn generate_operations(count_limit: usize) -> impl Strategy<Value = Vec<FileOperation>> {
    let operation = prop_oneof![
        5 => (generate_path(), select(FILE_CONTENTS)).prop_map(|(path, bytes)| FileOperation::Write(path, bytes)),
        2 => (generate_path(), select(&FILE_CONTENTS[..2])).prop_map(|(path, bytes)| FileOperation::WriteKeepingMtime(path, bytes)),
        2 => generate_path().prop_map(FileOperation::Delete),
        2 => (generate_path(), generate_path()).prop_map(|(source, destination)| FileOperation::Rename(source, destination)),
        1 => (generate_path(), select(&[0o755, 0o600][..])).prop_map(|(path, mode)| FileOperation::SetMode(path, mode)),
        1 => (generate_path(), select(&["a.txt", "..", "missing"][..])).prop_map(|(path, target)| FileOperation::CreateSymlink(path, target)),
        3 => select(GIT_COMMAND_SEQUENCES).prop_map(FileOperation::RunGit),
    ];
    prop::collection::vec(operation, 0..count_limit)
}

fn has_node(root: &Path, path: &Path) -> bool {
    read_tree(root).contains_key(path)
}

fn has_regular_file(root: &Path, path: &Path) -> bool {
    matches!(read_tree(root).get(path), Some(FileNode::File(..)))
}

/// Deletes whatever occupies `path` or obstructs its ancestors, without following links. Returns the absolute path.
fn clear_path(root: &Path, path: &Path) -> PathBuf {
    for ancestor in path.ancestors().skip(1).filter(|ancestor| has_node(root, ancestor)) {
        fs::remove_file(root.join(ancestor)).unwrap();
    }

    let absolute_path = root.join(path);
    let _ = fs::remove_file(&absolute_path).or_else(|_| fs::remove_dir_all(&absolute_path));
    fs::create_dir_all(absolute_path.parent().unwrap()).unwrap();
    absolute_path
}

fn filter_in_scope(paths: Vec<String>) -> Vec<String> {
    paths.into_iter().filter(|path| is_in_scope(path.as_ref())).collect()
}

fn apply_operations(root: &Path, operations: &[FileOperation]) {
    for operation in operations {
        match *operation {
            FileOperation::Write(path, bytes) => {
                write_file(&if has_regular_file(root, path) { root.join(path) } else { clear_path(root, path) }, bytes)
            }
            // Windows has no ctime and no modes, and only some users can create symbolic links.
            FileOperation::WriteKeepingMtime(..) | FileOperation::SetMode(..) | FileOperation::CreateSymlink(..)
                if cfg!(windows) => {}
            FileOperation::WriteKeepingMtime(path, bytes) if has_regular_file(root, path) => {
                let path = root.join(path);
                let mtime = path.metadata().unwrap().modified().unwrap();
                write_file(&path, bytes);
                fs::File::open(path).unwrap().set_modified(mtime).unwrap();
            }
            FileOperation::Delete(path) if has_node(root, path) => fs::remove_file(root.join(path)).unwrap(),
            FileOperation::Rename(source, destination)
                if has_node(root, source) && !source.starts_with(destination) && !destination.starts_with(source) =>
            {
                fs::rename(root.join(source), clear_path(root, destination)).unwrap();
            }
            FileOperation::SetMode(path, mode) if has_regular_file(root, path) => {
                pack::set_mode(&root.join(path), mode).unwrap()
            }
            FileOperation::CreateSymlink(path, target) => {
                pack::create_symlink(target.as_ref(), &clear_path(root, path)).unwrap()
            }
            FileOperation::RunGit(commands) => commands.iter().for_each(|args| drop(run_git_in(root, args))),
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
enum RepositoryLayout {
    Plain,
    NoCommit,
    Subdirectory,
    LinkedWorktree,
    Submodule,
}

fn create_project(repo: &TestRepository, layout: RepositoryLayout) -> Project {
    let root = repo.path(if layout == RepositoryLayout::Subdirectory { "packages/app" } else { "" });
    repo.write_file(".git/info/exclude", ".env\n");
    repo.write_file(".git/info/attributes", "*.txt text eol=crlf\n*.up filter=upper\n");
    repo.run_git(&["config", "filter.upper.clean", "tr a-z A-Z"]);
    // `swap` cannot be both a file and a directory.
    let initial_files = FILE_PATHS.iter().copied().map(to_static_path).filter(|path| !path.ends_with("folder"));
    initial_files.for_each(|path| write_file(&root.join(path), "one\n"));
    if layout == RepositoryLayout::Submodule {
        for args in [&["init", "-q", "--template="][..], &["add", "-A"], &["commit", "-qm", "inner"]] {
            assert!(run_git_in(&root.join("module"), args).status.success());
        }
        repo.run_git(&["submodule", "add", "-q", "./module", "module"]);
        repo.run_git(&["submodule", "absorbgitdirs"]);
    }
    if layout != RepositoryLayout::NoCommit {
        repo.commit_all();
    }
    if layout == RepositoryLayout::LinkedWorktree {
        repo.run_git(&["worktree", "add", "-q", "../linked"]);
        return Project::from_root(&repo.path("../linked"), repo.state_directory());
    }
    // Prevents git from removing the project directory together with its last tracked file.
    write_file(&root.join("untracked"), "");
    Project::from_root(&root, repo.state_directory())
}

async fn assert_job_matches_model(
    layout: RepositoryLayout,
    is_isolated: bool,
    [uncommitted_operations, worker_operations, later_operations]: [Vec<FileOperation>; 3],
) {
    let repo = TestRepository::empty();
    let project = create_project(&repo, layout);
    let root = &project.root;
    // An earlier job fills the snapshot cache, which the job under test must revalidate.
    TestJob::begin_in_place(&project, ALLOWED_PATHS).await.finish().await;
    apply_operations(root, &uncommitted_operations);
    fs::create_dir_all(root).unwrap();
    // A symbolic link in `no_touch` would also forbid its target.
    if root.join(NO_TOUCH_PATHS[0]).is_symlink() {
        fs::remove_file(root.join(NO_TOUCH_PATHS[0])).unwrap();
    }
    let before = read_tree(root);
    let git_before = repo.read_git_directory();

    let isolation = if is_isolated { Isolation::PrivateCopy } else { Isolation::InPlace };
    let job = TestJob::begin(&project, ALLOWED_PATHS, NO_TOUCH_PATHS, isolation).await.unwrap();
    let worker_root = job.tracker.project().root.clone();

    assert_eq!((read_tree(&worker_root), repo.read_git_directory()), (before.clone(), git_before));
    apply_operations(&worker_root, &worker_operations);
    let worker_tree = read_tree(&worker_root);
    let git_after = repo.read_git_directory();
    let (id, summary) = job.finish().await;

    let changed_paths = list_differing_paths(&before, &worker_tree);
    let (in_scope_paths, out_of_scope_paths): (Vec<_>, Vec<_>) =
        changed_paths.iter().cloned().partition(|path| is_in_scope(path));

    assert_eq!(summary.scope_violations, to_lossy_strings(&out_of_scope_paths));
    assert_eq!(summary.files_changed, to_lossy_strings(if is_isolated { &in_scope_paths } else { &changed_paths }));
    assert_eq!(summary.rejected_patch_path.is_some(), is_isolated && !out_of_scope_paths.is_empty());
    let after = if is_isolated { overlay_paths(&before, &worker_tree, &in_scope_paths) } else { worker_tree };

    assert_eq!((read_tree(root), repo.read_git_directory()), (after.clone(), git_after));

    apply_operations(root, &later_operations);
    let current = read_tree(root);
    let git_current = repo.read_git_directory();
    let undo_job_id = generate_id();
    let result = run_undo_with_id(&undo_job_id, &id, &[], repo.state_directory()).await;

    let reverted: Vec<_> = in_scope_paths
        .iter()
        .map(|path| (path, revert_node(before.get(path), after.get(path), current.get(path))))
        .collect();
    let mut expected = current.clone();
    for (path, node) in &reverted {
        match node {
            Ok(Some(node)) => expected.insert((*path).clone(), node.clone()),
            Ok(None) => expected.remove(*path),
            Err(RevertConflict) => None,
        };
    }

    let pending_paths = list_differing_paths(&current, &expected);
    let is_valid_tree =
        expected.keys().all(|path| path.ancestors().skip(1).all(|ancestor| !expected.contains_key(ancestor)));
    if !is_valid_tree || reverted.iter().any(|(_, node)| node.is_err()) {
        assert_eq!(result.unwrap_err().kind, FailureKind::Conflict);
    } else if pending_paths.is_empty() {
        // At most directories remain to be restored.
        assert!(
            result.is_err()
                || result.is_ok_and(|undo_outcome| undo_outcome.restored.is_empty() && undo_outcome.removed.is_empty())
        );
    } else {
        let undo_outcome = result.unwrap();
        let (restored, removed): (Vec<_>, Vec<_>) =
            pending_paths.into_iter().partition(|path| expected.contains_key(path));
        // The source of a move is restored too, even outside the scope.
        assert_eq!(
            [filter_in_scope(undo_outcome.restored), filter_in_scope(undo_outcome.removed)],
            [to_lossy_strings(&restored), to_lossy_strings(&removed)]
        );
        let restored_move_sources: Vec<_> = list_differing_paths(&read_tree(root), &expected);
        assert!(
            restored_move_sources.iter().all(|path| out_of_scope_paths.contains(path)),
            "{restored_move_sources:?}"
        );
        assert_eq!(read_tree(root), overlay_paths(&expected, &before, &restored_move_sources));
        run_undo(&undo_job_id, &[], repo.state_directory()).await.unwrap();
    }

    assert_eq!((read_tree(root), repo.read_git_directory()), (current, git_current));
}

proptest! {
    #![proptest_config(crate::base::text::build_seeded_proptest_config(60))]

    #[test]
    fn attribution_and_undo_match_the_reference_model(
        layout in select(RepositoryLayout::VARIANTS),
        is_isolated in prop::bool::weighted(0.3),
        operations in [generate_operations(8), generate_operations(10), generate_operations(3)],
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(assert_job_matches_model(layout, is_isolated, operations));
    }
}
