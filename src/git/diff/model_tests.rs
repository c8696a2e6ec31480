//! Compares the diffs of random repositories with a model of their files. The sent and omitted files must together
//! equal the changed files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use proptest::prelude::*;

use super::*;
use crate::git::fixture::TestRepository;

const FILE_PATHS: &[&str] =
    &["a.py", "app/b.py", "app/c d.py", "app/.env", "Cargo.lock", "app/lib/e.py", "app/lib/f.py"];
const SUBMODULE_PATH: &str = "app/lib";

type FileContents = BTreeMap<String, String>;

#[derive(Clone, Debug)]
enum RepositoryOperation {
    Write(&'static str),
    Remove(&'static str),
    Rename(&'static str),
    Commit,
    /// Adds a commit to the base branch, and optionally merges that into the current branch.
    AdvanceBase {
        should_merge: bool,
    },
    Push,
}

fn generate_path() -> impl Strategy<Value = &'static str> {
    prop::sample::select(FILE_PATHS)
}

fn generate_operation() -> impl Strategy<Value = RepositoryOperation> {
    prop_oneof![
        5 => generate_path().prop_map(RepositoryOperation::Write),
        1 => generate_path().prop_map(RepositoryOperation::Remove),
        1 => generate_path().prop_map(RepositoryOperation::Rename),
        1 => Just(RepositoryOperation::Commit),
        1 => any::<bool>().prop_map(|should_merge| RepositoryOperation::AdvanceBase { should_merge }),
        1 => Just(RepositoryOperation::Push),
    ]
}

struct RepositoryModel {
    repo: TestRepository,
    base_ref: &'static str,
    /// The files at the merge base with `base_ref`.
    base: FileContents,
    /// The files added to `base_ref` since the merge base.
    unmerged: FileContents,
    /// The files at `HEAD^`.
    parent: FileContents,
    committed: FileContents,
    working: FileContents,
}

impl RepositoryModel {
    /// Creates a repository on a branch that starts at `base_ref`, which is ahead of `main`.
    fn new(base_ref: &'static str) -> Self {
        let repo = TestRepository::with_files(&[]);
        repo.run_git(&["checkout", "-qb", "topic"]);
        repo.run_git(&["init", "-q", "--template=", SUBMODULE_PATH]);

        let mut model = Self {
            repo,
            base_ref,
            base: FileContents::new(),
            unmerged: FileContents::new(),
            parent: FileContents::new(),
            committed: FileContents::new(),
            working: FileContents::new(),
        };
        for path in FILE_PATHS {
            model.write_file(path, 0);
        }
        model.commit_all();

        model.base = model.committed.clone();
        model.repo.run_git(&["update-ref", base_ref, "HEAD"]);
        for remote in ["origin", "upstream"] {
            model.repo.run_git(&["remote", "add", remote, "../none"]);
        }

        model.write_file("a.py", 1);
        model.commit_all();
        model
    }

    fn write_file(&mut self, path: &str, version: usize) {
        let content = format!("{}\n", blake3::hash(format!("{path} {version}").as_bytes()));
        self.repo.write_file(path, &content);
        self.working.insert(path.into(), content);
    }

    fn commit_all(&mut self) {
        self.repo.run_git(&["-C", SUBMODULE_PATH, "add", "-A"]);
        self.repo.run_git(&["-C", SUBMODULE_PATH, "commit", "-q", "--allow-empty", "-m", "work"]);
        self.repo.commit_all();
        self.parent = std::mem::replace(&mut self.committed, self.working.clone());
    }

    fn apply_operation(&mut self, operation: &RepositoryOperation, version: usize) {
        match *operation {
            RepositoryOperation::Write(path) => self.write_file(path, version),
            RepositoryOperation::Remove(path) => {
                if self.working.remove(path).is_some() {
                    self.repo.remove_file(path);
                }
            }
            RepositoryOperation::Rename(path) => {
                let Some(content) = self.working.remove(path) else { return };
                let new_path = format!("app/moved{version}.py");
                fs::rename(self.repo.path(path), self.repo.path(&new_path)).unwrap();
                self.working.insert(new_path, content);
            }
            RepositoryOperation::Commit => self.commit_all(),
            RepositoryOperation::AdvanceBase { should_merge } => {
                self.advance_base(version);
                if should_merge {
                    self.merge_base();
                }
            }
            RepositoryOperation::Push => {
                self.repo.run_git(&["update-ref", "refs/remotes/origin/topic", "HEAD"]);
                self.repo.run_git(&["branch", "-qu", "origin/topic"]);
            }
        }
    }

    fn advance_base(&mut self, version: usize) {
        self.commit_all();

        let path = format!("app/theirs{version}.py");
        self.repo.run_git(&["checkout", "-q", "--detach", self.base_ref]);
        self.repo.write_file(&path, &path);
        self.repo.run_git(&["add", &path]);
        self.repo.run_git(&["commit", "-qm", "theirs"]);
        self.repo.run_git(&["update-ref", self.base_ref, "HEAD"]);
        self.repo.run_git(&["checkout", "-q", "topic"]);
        self.unmerged.insert(path.clone(), path);
    }

    fn merge_base(&mut self) {
        self.repo.run_git(&["merge", "-q", "--no-edit", self.base_ref]);
        self.base.extend(self.unmerged.clone());
        self.working.append(&mut self.unmerged);
        self.parent = std::mem::replace(&mut self.committed, self.working.clone());
    }

    /// `directory` is the project root relative to the repository: empty, or ending with `/`.
    async fn assert_diff_matches(&self, spec: &str, directory: &str, before: &FileContents, after: &FileContents) {
        let project = Project::from_root(&self.repo.path(directory), self.repo.state_directory());
        let selection = DiffSelection { spec: Some(spec), ..DiffSelection::default() };
        let diff = resolve_diff(&project, selection).await.unwrap();

        let mut reported_paths = BTreeSet::new();
        for file in &diff.files {
            let path = to_repository_path(directory, &file.path);
            if path == SUBMODULE_PATH {
                continue;
            }

            let old_content =
                file.old_path.as_ref().map(|old_path| before[&to_repository_path(directory, old_path)].trim());
            let new_content = after.get(&path).map(|content| content.trim());
            let is_modified = old_content != new_content;
            assert_eq!(find_changed_line(file, '+'), new_content.filter(|_| is_modified), "{spec}: {}", file.patch);
            assert_eq!(find_changed_line(file, '-'), old_content.filter(|_| is_modified), "{spec}: {}", file.patch);
            assert!(!file.iter_paths().any(|path| path.ends_with(".env")) && !file.path.starts_with("../"));

            reported_paths.extend(file.iter_paths().map(|path| to_repository_path(directory, path)));
        }

        for file in &diff.omitted {
            // An omitted file that was renamed is listed only under its new path.
            let path = to_repository_path(directory, &file.path);
            reported_paths.extend(find_rename_source(&path, before, after).cloned());
            reported_paths.insert(path);
        }

        let changed_paths = before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path));
        assert_eq!(reported_paths, changed_paths.cloned().collect(), "{spec} in {directory:?}");
    }
}

fn to_repository_path(project_directory: &str, path: &str) -> String {
    path.strip_prefix("../").map_or(format!("{project_directory}{path}"), str::to_owned)
}

/// Returns the first hunk line that starts with `sign`. Unlike a header line, the model's content has no space.
fn find_changed_line(file: &FileDiff, sign: char) -> Option<&str> {
    file.patch.lines().filter_map(|line| line.strip_prefix(sign)).find(|line| !line.contains(' '))
}

fn find_rename_source<'a>(new_path: &str, before: &'a FileContents, after: &FileContents) -> Option<&'a String> {
    let content = after.get(new_path)?;
    before.keys().find(|old_path| before[*old_path] == *content && !after.contains_key(*old_path))
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 20, ..text::build_seeded_proptest_config(16) })]

    #[test]
    fn sent_and_omitted_files_equal_the_changed_files(
        base_ref in prop::sample::select(&["refs/heads/develop", "refs/remotes/upstream/main"][..]),
        operations in prop::collection::vec(generate_operation(), 0..12),
        directory in prop::sample::select(&["", "app/"][..]),
    ) {
        let mut model = RepositoryModel::new(base_ref);
        for (operation, version) in operations.iter().zip(2..) {
            model.apply_operation(operation, version);
        }

        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            model.assert_diff_matches("working", directory, &model.committed, &model.working).await;
            model.assert_diff_matches("branch", directory, &model.base, &model.working).await;
            model.assert_diff_matches("HEAD^!", directory, &model.parent, &model.committed).await;
            model.assert_diff_matches(&format!("{base_ref}...HEAD"), directory, &model.base, &model.committed).await;
        });
    }
}
