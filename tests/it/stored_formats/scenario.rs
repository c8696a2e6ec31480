//! Installs a fixture scenario in a test environment.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::TestEnvironment;
use crate::workers::create_worker_env;

/// The directory that contained the project and the home directory when the fixtures were written.
const FIXTURE_ROOT: &str = "/tmp/fixture";
/// The date of the fixtures' commits. Gate turns and ledgers store the resulting commit ids.
const COMMIT_DATE: &str = "2020-01-01T00:00:00Z";

pub struct Scenario {
    pub test_env: TestEnvironment,
    directory: PathBuf,
}

impl Scenario {
    /// Creates an environment with the repository, the work tree and the state directory of the scenario `name`.
    pub fn install(name: &str) -> Self {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.2.0").join(name);
        let scenario = Self { test_env: create_worker_env(), directory };
        let project = &scenario.test_env.project;

        fs::remove_dir_all(project.join(".git")).unwrap();
        scenario.create_repository(project);
        scenario.copy_directory(&scenario.directory.join("project"), project);
        scenario.copy_directory(&scenario.directory.join("state"), &scenario.test_env.get_state_directory());

        scenario
    }

    /// Returns the job or session id that the scenario's `ids.json` has for `label`.
    pub fn get_id(&self, label: &str) -> String {
        read_json(&self.directory.join("ids.json"))[label].as_str().unwrap().to_owned()
    }

    /// Returns the installed path of `relative_path` in the state directory.
    pub fn get_state_path(&self, relative_path: &str) -> PathBuf {
        self.test_env.get_state_directory().join(self.expand_keys(relative_path))
    }

    /// Calls `tool` on a new bridge, with the id of the job `label` as `job_id`.
    pub fn call_with_job(&self, tool: &str, label: &str) -> Value {
        self.test_env.start_host().call_tool(tool, json!({"job_id": self.get_id(label)}))
    }

    /// Creates a repository in `directory` and commits its files, with a reproducible commit id.
    pub fn create_repository(&self, directory: &Path) {
        for args in [&["init", "-q", "-b", "main"][..], &["add", "-A"], &["commit", "-qm", "Initial commit"]] {
            let mut command = self.test_env.create_command(which::which("git").unwrap());
            command.current_dir(directory).args(args);
            command.env("GIT_AUTHOR_DATE", COMMIT_DATE).env("GIT_COMMITTER_DATE", COMMIT_DATE);
            assert!(command.status().unwrap().success(), "git {args:?} failed in {}", directory.display());
        }
    }

    fn copy_directory(&self, source_directory: &Path, target_directory: &Path) {
        for entry in fs::read_dir(source_directory).unwrap() {
            let source = entry.unwrap().path();
            let target = target_directory.join(self.expand_keys(source.file_name().unwrap().to_str().unwrap()));
            if source.is_dir() {
                self.copy_directory(&source, &target);
            } else {
                self.copy_file(&source, &target);
            }
        }
    }

    /// Copies a file. In a JSON record, it replaces [`FIXTURE_ROOT`] with the root of the test environment.
    fn copy_file(&self, source: &Path, target: &Path) {
        let mut content = fs::read(source).unwrap();
        if content.starts_with(b"{") {
            let root = json!(self.test_env.root).to_string();
            content = String::from_utf8(content).unwrap().replace(FIXTURE_ROOT, root.trim_matches('"')).into_bytes();
        }
        self.test_env.write_file(target, content);

        // Checkpoints store file modes, so the mode must not depend on the umask.
        #[cfg(unix)]
        fs::set_permissions(target, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    }

    fn expand_keys(&self, name: &str) -> String {
        let project = &self.test_env.project;
        name.replace("PROJECT_KEY", &hash_path(project)).replace("GIT_DIRECTORY_KEY", &hash_path(&project.join(".git")))
    }
}

/// Returns the file name that release 0.2.0 derives from `path`.
fn hash_path(path: &Path) -> String {
    blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex()[..24].to_owned()
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Replaces the existing value at the JSON `pointer` in the file at `path`. Tests use it for timestamps that expire.
pub fn replace_json_value(path: &Path, pointer: &str, value: u64) {
    let mut json = read_json(path);
    *json.pointer_mut(pointer).unwrap() = value.into();
    fs::write(path, json.to_string()).unwrap();
}

/// Returns the path of the only entry in `directory`.
pub fn get_only_entry(directory: &Path) -> PathBuf {
    let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(paths.len(), 1, "expected one entry in {}", directory.display());
    paths.remove(0)
}

pub fn get_unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}
