//! A temporary git repository for unit tests.

use std::fs;
use std::path::{Path, PathBuf};

use crate::base::state::StateDirectory;
use crate::project::Project;

pub struct TestRepository {
    pub project: Project,
    /// Contains the repository. Tests may create other files in it, outside the project.
    pub parent_directory: tempfile::TempDir,
    _state_root: tempfile::TempDir,
}

impl TestRepository {
    /// Creates a repository with no commits.
    pub fn empty() -> Self {
        let parent_directory = tempfile::tempdir().unwrap();
        let root = parent_directory.path().join("repo");
        fs::create_dir(&root).unwrap();

        let state_root = tempfile::tempdir().unwrap();
        let project = Project::from_root(&root, &StateDirectory::new(state_root.path()));

        let repo = Self { project, parent_directory, _state_root: state_root };
        repo.run_git(&["init", "-q", "-b", "main", "--template="]);
        repo
    }

    /// Creates a repository with `files`, as paths and contents, and commits those that are not ignored.
    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let repo = Self::empty();
        for (path, content) in files {
            repo.write_file(path, content);
        }
        repo.commit_all();
        repo
    }

    pub fn state_directory(&self) -> &StateDirectory {
        &self.project.state_directory
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.project.root.join(path)
    }

    pub fn write_file(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        write_file(&self.path(path), content);
    }

    pub fn read_file(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn remove_file(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    pub fn run_git(&self, args: &[&str]) -> String {
        let output = run_git_in(&self.project.root, args);
        assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn commit_all(&self) {
        self.run_git(&["add", "-A"]);
        self.run_git(&["commit", "-q", "--allow-empty", "-m", "work"]);
    }

    /// Returns the path and content of every file in the git directory.
    pub fn read_git_directory(&self) -> Vec<(PathBuf, Vec<u8>)> {
        list_files_recursively(&self.path(".git"))
            .into_iter()
            .map(|file| (file.clone(), fs::read(file).unwrap()))
            .collect()
    }
}

pub fn run_git_in(directory: &Path, args: &[&str]) -> std::process::Output {
    std::process::Command::new(which::which("git").unwrap())
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .args(["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "maintenance.auto=false"])
        .args(args)
        .current_dir(directory)
        .output()
        .unwrap()
}

pub fn write_file(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Returns the sorted paths of the files and symlinks under `directory`, skipping entries named `.git`.
pub fn list_files_recursively(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let entry = entry.unwrap();
        if entry.file_name() == ".git" {
            continue;
        }

        if entry.file_type().unwrap().is_dir() {
            files.extend(list_files_recursively(&entry.path()));
        } else {
            files.push(entry.path());
        }
    }

    files.sort();
    files
}

pub fn to_strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| (*item).to_owned()).collect()
}

/// Returns a dirty repository whose hook, filters, monitor and diff drivers all name one program, and that program's
/// path. When the program runs, it creates a file beside itself with the extension `ran`.
pub fn create_repo_with_executable_config() -> (TestRepository, PathBuf) {
    let repo = TestRepository::with_files(&[
        (".gitattributes", "*.a filter=x=y diff=custom\n*.b filter=p\n"),
        ("f.a", "1\n"),
        ("f.b", "1\n"),
    ]);

    let program = repo.path(".git/hooks/post-index-change");
    repo.write_file(&program, "#!/bin/sh\ntouch \"$0.ran\"\n");
    #[cfg(unix)]
    fs::set_permissions(&program, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();

    for key in ["core.fsmonitor", "diff.external", "diff.custom.textconv", "filter.x=y.clean", "filter.p.process"] {
        repo.run_git(&["config", key, program.to_str().unwrap()]);
    }
    repo.run_git(&["config", "filter.p.required", "true"]);

    for path in ["f.a", "f.b", "new"] {
        repo.write_file(path, "22\n");
    }

    (repo, program)
}
