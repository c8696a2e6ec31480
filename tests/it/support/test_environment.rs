//! The temporary directories, variables and fake agents of one test.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::Host;

pub const FAKE_AGENT: &str = env!("CARGO_BIN_EXE_fake-agent");
pub const FAKE_WORKER: &str = env!("CARGO_BIN_EXE_fake-worker");

/// Installs the executable `source` at `destination`, as a symlink on Unix and a copy on Windows. Returns `destination`
/// with the platform's executable extension.
pub fn install_program(source: impl AsRef<Path>, destination: PathBuf) -> PathBuf {
    let destination = destination.with_extension(std::env::consts::EXE_EXTENSION);
    fs::create_dir_all(destination.parent().unwrap()).unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink(source, &destination).unwrap();
    #[cfg(windows)]
    fs::copy(source, &destination).unwrap();
    destination
}

/// A home directory, a git project with one commit, and two fake agents, `alpha` and `beta`. Prestart and the OS layer
/// are disabled until a test sets their variables, so that results are the same on every machine.
pub struct TestEnvironment {
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    /// The first directory on `PATH`.
    pub bin: PathBuf,
    /// The complete environment of every command that the test starts.
    pub variables: BTreeMap<String, String>,
    _temp_directory: tempfile::TempDir,
}

impl TestEnvironment {
    pub fn new() -> Self {
        let temp_directory = tempfile::tempdir().unwrap();
        let root = dunce::canonicalize(temp_directory.path()).unwrap();
        let [home, project, bin, system_directory] = ["home", "project", "bin", "system"].map(|name| root.join(name));
        fs::create_dir(&bin).unwrap();
        // Replaces the system's program directories, which may contain real agents.
        fs::create_dir(&system_directory).unwrap();

        let variables = [
            ("HOME", home.to_str().unwrap()),
            ("PATH", bin.to_str().unwrap()),
            ("ACP_BRIDGE_SYSTEM_PATH", system_directory.to_str().unwrap()),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("ACP_BRIDGE_PRESTART", "false"),
            ("ACP_BRIDGE_OS_SANDBOX", "off"),
        ];
        let variables = variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let mut test_env = Self { root, home, project, bin, variables, _temp_directory: temp_directory };
        test_env.install_system_programs(&system_directory);

        test_env.write_file(
            test_env.home.join(".gitconfig"),
            "[user]\nname = Test\nemail = test@example.invalid\n[maintenance]\nauto = false\n",
        );
        test_env.write_file("src/cache.py", "CACHE = {}\n\n\ndef get(key):\n    return CACHE[key]\n");
        test_env.run_git(&["init", "-q", "-b", "main"]);
        test_env.commit_all();

        test_env.define_agent("alpha", json!({}));
        test_env.define_agent("beta", json!({}));
        test_env
    }

    /// Makes git available, with the other programs and variables that this platform requires.
    fn install_system_programs(&mut self, system_directory: &Path) {
        let git = which::which("git").unwrap();
        if !cfg!(unix) {
            self.set_windows_variables(&git);
            return;
        }

        install_program(git, self.bin.join("git"));
        for name in ["git", "bwrap", "true"] {
            if let Ok(path) = which::which(name) {
                install_program(path, system_directory.join(name));
            }
        }
    }

    fn set_windows_variables(&mut self, git: &Path) {
        // Git for Windows locates its other files relative to its executable, so it cannot be copied.
        let search_path = std::env::join_paths([&self.bin, git.parent().unwrap()]).unwrap();
        let path_variables: [(&str, PathBuf); 4] = [
            ("PATH", search_path.into()),
            ("USERPROFILE", self.home.clone()),
            // These two give the settings and state directories the same paths as on Unix.
            ("APPDATA", self.home.join(".config")),
            ("LOCALAPPDATA", self.get_state_directory().parent().unwrap().into()),
        ];
        for (name, path) in path_variables {
            self.variables.insert(name.into(), path.to_str().unwrap().into());
        }

        for name in ["SYSTEMROOT", "PATHEXT", "TEMP", "TMP"] {
            if let Ok(value) = std::env::var(name) {
                self.variables.insert(name.into(), value);
            }
        }
    }

    /// Returns the bridge's state directory.
    pub fn get_state_directory(&self) -> PathBuf {
        self.home.join(".local").join("state").join("acp-bridge")
    }

    #[must_use]
    pub fn with_env(mut self, name: &str, value: impl AsRef<Path>) -> Self {
        self.variables.insert(name.into(), value.as_ref().to_str().unwrap().into());
        self
    }

    /// Writes a file, at a path that is absolute or relative to the project.
    pub fn write_file(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read_file(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    /// Appends `text` to the user's settings file.
    pub fn append_user_config(&self, text: &str) {
        let file = self.home.join(".config/acp-bridge/config.toml");
        self.write_file(&file, format!("{}{text}\n", fs::read_to_string(&file).unwrap_or_default()));
    }

    /// Defines the fake agent `id`, or replaces its profile. `tests/fakes/agent.rs` describes profiles.
    pub fn define_agent(&self, id: &str, profile: Value) {
        let directory = self.root.join("agents").join(id);
        if !directory.exists() {
            let command_settings = format!("command = {FAKE_AGENT:?}\nargs = [{directory:?}]");
            self.append_user_config(&format!("[agents.{id}]\n{command_settings}\nread_only_mode = \"plan\""));
        }
        self.write_file(directory.join("profile.json"), profile.to_string());
    }

    /// Returns the `params` of every `method` message that the fake agent `id` received, each with the agent's `pid`.
    pub fn get_received_params(&self, id: &str, method: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.root.join("agents").join(id).join("log.jsonl")).unwrap_or_default();
        let messages = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        messages.filter(|message| message["method"] == method).map(|message| message["params"].clone()).collect()
    }

    /// Returns the text of every prompt that the fake agent `id` received.
    pub fn get_prompts(&self, id: &str) -> Vec<Value> {
        self.get_received_params(id, "session/prompt").iter().map(|params| join_prompt_text(params).into()).collect()
    }

    /// Creates a command that runs in the project with only [`Self::variables`] set.
    pub fn create_command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().envs(&self.variables).current_dir(&self.project);
        command
    }

    /// Like [`install_program`], but always copies.
    pub fn copy_program(&self, source: &str, destination: PathBuf) -> PathBuf {
        let destination = destination.with_extension(std::env::consts::EXE_EXTENSION);
        fs::create_dir_all(destination.parent().unwrap()).unwrap();
        // A child process writes the copy. If this process did, a concurrent fork in another test would inherit the
        // open file, and executing it would fail with ETXTBSY.
        let steps = format!("<<{}>>", json!([{"copy": [source, destination]}]));
        assert!(
            self.create_command(FAKE_WORKER).env("FAKE_WORKER_DIR", &self.root).arg(steps).status().unwrap().success()
        );
        destination
    }

    pub fn create_bridge_command(&self) -> Command {
        self.create_command(env!("CARGO_BIN_EXE_acp-bridge"))
    }

    /// Starts a bridge and completes the handshake as a host without capabilities.
    pub fn start_host(&self) -> Host {
        let host = Host::start(self.create_bridge_command(), |_, _| json!({}));
        host.initialize("test-host", json!({}));
        host
    }

    pub fn run_git(&self, args: &[&str]) -> String {
        let output = self.create_command(which::which("git").unwrap()).args(args).output().unwrap();
        assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn commit_all(&self) {
        self.run_git(&["add", "-A"]);
        self.run_git(&["commit", "-qm", "work"]);
    }

    /// Returns the IDs of the running processes whose `HOME` is this environment's home directory.
    #[cfg(target_os = "linux")]
    pub fn list_processes(&self) -> Vec<u32> {
        let home_assignment = format!("HOME={}", self.home.display());
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|pid| has_variable(*pid, &home_assignment)).collect()
    }
}

/// Returns whether the environment of process `pid` contains `assignment`, given as `NAME=value`.
#[cfg(target_os = "linux")]
fn has_variable(pid: u32, assignment: &str) -> bool {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|byte| *byte == 0).any(|entry| entry == assignment.as_bytes())
}

/// Concatenates the text blocks and embedded resources in the `params` of a `session/prompt` request.
fn join_prompt_text(params: &Value) -> String {
    let blocks = params["prompt"].as_array().unwrap();
    blocks.iter().filter_map(|block| block["text"].as_str().or(block["resource"]["text"].as_str())).collect()
}
