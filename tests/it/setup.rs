//! `acp-bridge init`, with fakes for Node, npm and the hosts. `tests/real/test_init.py` uses the real ones.

use std::env::consts::EXE_EXTENSION;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{FAKE_WORKER, TestEnvironment};
use crate::workers::{get_invocations, install_fake, write_fake_profile};

const BRIDGE: &str = env!("CARGO_BIN_EXE_acp-bridge");
/// The directory in which the bridge installs programs, relative to the home directory.
const INSTALL_DIRECTORY: &str = if cfg!(windows) { ".config/acp-bridge" } else { ".local/share/acp-bridge" };
const CLAUDE_ADAPTER: &str = "@agentclientprotocol/claude-agent-acp";

/// A test environment for `init`. The paths that its methods take are relative to the home directory.
struct InitEnvironment {
    test_env: TestEnvironment,
}

impl InitEnvironment {
    /// Installs no adapter, and fakes of all four hosts so that a real host is never run.
    fn new() -> Self {
        let test_env = TestEnvironment::new();
        let profile_directory = test_env.root.join("workers");
        let init_env = Self { test_env: test_env.with_env("FAKE_WORKER_DIR", profile_directory) };
        init_env.install_node("26.1.0");
        for name in ["npm", "claude", "codex", "gemini", "opencode"] {
            init_env.install_program(name, json!([]));
        }
        init_env.write_file(".codex/config.toml", "");
        init_env.write_file(".gemini/settings.json", json!({"mcpServers": {"acp-bridge": {"command": BRIDGE}}}));
        init_env.write_file(".config/opencode/opencode.jsonc", json!({"mcp": {"acp-bridge": {"command": [BRIDGE]}}}));
        init_env
    }

    fn install_node(&self, version: &str) {
        install_fake(&self.test_env, "node", json!({"version": version}));
    }

    fn install_program(&self, name: &str, steps: Value) {
        install_fake(&self.test_env, name, json!({"steps": steps}));
    }

    /// Returns the path to which `init` copies a binary that npm unpacked.
    fn get_installed_binary_path(&self) -> PathBuf {
        self.get_home_path(INSTALL_DIRECTORY).join("bin").join("acp-bridge").with_extension(EXE_EXTENSION)
    }

    /// Returns whether the settings `file` contains the path `program`, with or without escaped backslashes.
    fn file_contains_path(&self, file: &str, program: impl AsRef<Path>) -> bool {
        self.read_file(file).replace(r"\\", r"\").contains(program.as_ref().to_str().unwrap())
    }

    fn with_path_entry(self, directory: &Path) -> Self {
        let path =
            std::env::join_paths(std::env::split_paths(&self.test_env.variables["PATH"]).chain([directory.into()]))
                .unwrap();
        self.with_env("PATH", path)
    }

    fn with_env(self, name: &str, value: impl AsRef<Path>) -> Self {
        Self { test_env: self.test_env.with_env(name, value) }
    }

    fn get_home_path(&self, path: &str) -> PathBuf {
        self.test_env.home.join(path).components().collect()
    }

    fn write_file(&self, path: &str, content: impl ToString) {
        self.test_env.write_file(self.get_home_path(path), content.to_string());
    }

    fn read_file(&self, path: &str) -> String {
        self.test_env.read_file(self.get_home_path(path))
    }

    /// Returns the command lines that `program` was run with, excluding Codex's probes.
    fn get_command_lines(&self, program: &str) -> Vec<String> {
        let invocations = get_invocations(&self.test_env, program);
        let arguments = invocations.iter().filter_map(|invocation| invocation["prompt"].as_str());
        arguments.map(|arguments| format!("{program} {arguments}")).collect()
    }

    #[track_caller]
    fn run_init(&self, arguments: &[&str], expected_exit_code: i32) -> String {
        self.run_init_from(BRIDGE.as_ref(), arguments, expected_exit_code)
    }

    /// Copies the bridge into the npx cache and returns its path.
    fn copy_to_npx_cache(&self) -> PathBuf {
        self.test_env.copy_program(BRIDGE, self.get_home_path(".npm/_npx/1/node_modules/holder/acp-bridge"))
    }

    /// Runs `init` from the binary `bridge`, asserts its exit code, and returns its stdout followed by its stderr.
    #[track_caller]
    fn run_init_from(&self, bridge: &Path, arguments: &[&str], expected_exit_code: i32) -> String {
        let output = self.test_env.create_command(bridge).arg("init").args(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(expected_exit_code), "{text}");
        text
    }
}

#[test]
fn without_yes_or_a_terminal_init_prints_the_plan_and_changes_nothing() {
    let init_env = InitEnvironment::new();
    let output = init_env.run_init(&[], 1);
    for planned in [&format!("install {CLAUDE_ADAPTER}@"), "run claude mcp add", "tool_timeout_sec", "--yes"] {
        assert!(output.contains(planned), "{output}");
    }

    assert!(init_env.get_command_lines("npm").is_empty());
    assert!(init_env.get_command_lines("claude").is_empty());
    assert_eq!(init_env.read_file(".codex/config.toml"), "");
    assert!(!init_env.get_home_path(INSTALL_DIRECTORY).join("adapters").exists());
}

#[test]
fn init_is_idempotent() {
    let init_env = InitEnvironment::new();
    init_env.run_init(&["--yes"], 0);
    let codex_config = init_env.read_file(".codex/config.toml");
    assert!(init_env.run_init(&["--yes"], 0).contains("Nothing to change"));
    assert_eq!(init_env.get_command_lines("npm").len(), 2);
    assert_eq!(init_env.get_command_lines("claude"), [format!("claude mcp add --scope user acp-bridge -- {BRIDGE}")]);
    assert_eq!(init_env.read_file(".codex/config.toml"), codex_config);
}

#[test]
fn old_node_skips_the_adapters_but_registers_the_hosts() {
    let init_env = InitEnvironment::new();
    init_env.install_node("22.9.0");

    let output = init_env.run_init(&["--yes"], 1);
    assert!(output.contains("needs Node 26 or newer"), "{output}");
    assert!(output.contains("is version 22.9.0"), "{output}");
    let installs = init_env.get_command_lines("npm");
    assert!(installs.is_empty(), "{installs:?}");
    assert!(init_env.file_contains_path(".claude.json", BRIDGE));
}

#[test]
fn outdated_adapter_is_replaced() {
    let init_env = InitEnvironment::new();
    init_env.run_init(&["--yes"], 0);
    let manifest = &format!("{INSTALL_DIRECTORY}/adapters/package.json");
    let mut installed: Value = serde_json::from_str(&init_env.read_file(manifest)).unwrap();
    installed["dependencies"][CLAUDE_ADAPTER] = "0.49.0".into();
    init_env.write_file(manifest, installed);
    init_env.run_init(&["--yes"], 0);
    let installs = init_env.get_command_lines("npm");
    assert_eq!(installs.len(), 3, "{installs:?}");
    assert!(installs[2].contains(CLAUDE_ADAPTER), "{installs:?}");
}

#[test]
fn user_installed_adapter_is_kept_and_its_untested_version_is_reported() {
    let init_env = InitEnvironment::new();
    init_env.test_env.copy_program(FAKE_WORKER, init_env.test_env.bin.join("claude-agent-acp"));
    init_env.test_env.write_file(
        init_env.test_env.bin.join("package.json"),
        json!({"name": CLAUDE_ADAPTER, "version": "0.49.0"}).to_string(),
    );

    assert!(init_env.run_init(&["--yes"], 0).contains(&format!("This is {CLAUDE_ADAPTER} 0.49.0")));
    assert!(!init_env.get_command_lines("npm").concat().contains(CLAUDE_ADAPTER));
}

#[test]
fn adapter_that_fails_to_start_is_reported_on_every_run() {
    let init_env = InitEnvironment::new();
    init_env.install_program("codex-acp", json!([{"stderr": "SyntaxError"}, {"exit": 1}]));
    write_fake_profile(&init_env.test_env, "claude-agent-acp", json!({"steps": [{"exit": 1}]}));

    for _ in 0..2 {
        let output = init_env.run_init(&["--yes"], 1);
        for expected in ["SyntaxError", "`claude-agent-acp --version` exited with code 1", "2 of these"] {
            assert!(output.contains(expected), "{output}");
        }
    }
}

#[test]
fn failed_install_prints_the_npm_error_and_hosts_are_still_registered() {
    let init_env = InitEnvironment::new();
    init_env.install_program("npm", json!([{"stderr": "no network\x1b[2J"}, {"exit": 1}]));

    let output = init_env.run_init(&["--yes"], 1);
    assert!(output.contains("no network"), "{output}");
    assert!(!output.contains('\x1b'), "{output}");
    assert!(init_env.read_file(".codex/config.toml").contains("env_vars"));
}

#[test]
fn variables_are_passed_by_name_and_never_by_value() {
    let init_env = InitEnvironment::new().with_env("ANTHROPIC_AUTH_TOKEN", "sk-very-secret");
    let output = init_env.run_init(&["--yes"], 0);
    assert!(init_env.read_file(".codex/config.toml").contains("\"ANTHROPIC_AUTH_TOKEN\""));

    for text in [
        output,
        init_env.read_file(".codex/config.toml"),
        ["claude", "codex"].map(|host| init_env.get_command_lines(host).concat()).concat(),
    ] {
        assert!(!text.contains("sk-very-secret"), "{text}");
    }
}

#[cfg(unix)]
#[test]
fn stale_command_is_updated_through_a_symlink_and_a_custom_wrapper_is_kept() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let init_env = InitEnvironment::new();
    let entry = "\u{feff}[mcp_servers.acp-bridge]\r\ncommand = '/gone/acp-bridge' # mine\r\nenv = { A = 'b' }\r\n";
    init_env.write_file("dotfiles/codex.toml", entry);
    fs::set_permissions(init_env.get_home_path("dotfiles/codex.toml"), fs::Permissions::from_mode(0o640)).unwrap();
    fs::remove_file(init_env.get_home_path(".codex/config.toml")).unwrap();
    symlink(init_env.get_home_path("dotfiles/codex.toml"), init_env.get_home_path(".codex/config.toml")).unwrap();
    let wrapper = json!({"mcpServers": {"acp-bridge": {"command": "my-wrapper"}}}).to_string();
    init_env.write_file(".claude.json", &wrapper);

    assert!(init_env.run_init(&["--yes"], 0).contains("your own command, my-wrapper"));

    let codex_config = init_env.read_file("dotfiles/codex.toml");
    assert!(
        codex_config.contains(&format!("command = \"{BRIDGE}\" # mine\r\nenv = {{ A = 'b' }}\r\n")),
        "{codex_config}"
    );
    assert_eq!(
        fs::metadata(init_env.get_home_path("dotfiles/codex.toml")).unwrap().permissions().mode() & 0o777,
        0o640
    );
    assert!(init_env.get_command_lines("codex").is_empty());
    assert_eq!(init_env.read_file(".claude.json"), wrapper);
}

#[test]
fn invalid_host_settings_are_reported_without_being_quoted_or_modified() {
    let init_env = InitEnvironment::new();
    let invalid_toml = "model = 'x'\nkey = \"sk-very-secret\n";
    init_env.write_file(".codex/config.toml", invalid_toml);

    let output = init_env.run_init(&["--yes"], 1);
    assert!(output.contains("config.toml cannot be used: line 2"), "{output}");
    assert!(!output.contains("sk-very"), "{output}");
    assert_eq!(init_env.read_file(".codex/config.toml"), invalid_toml);
}

#[test]
fn unset_roles_are_suggested_but_not_saved() {
    let init_env = InitEnvironment::new();
    init_env.test_env.append_user_config("[roles.scout]\nagent = \"alpha\"");
    let settings = init_env.read_file(".config/acp-bridge/config.toml");

    let output = init_env.run_init(&["--yes"], 0);
    let snippet: Vec<_> =
        output[output.find("[roles.").unwrap()..].lines().take_while(|line| !line.is_empty()).collect();
    let roles = &toml::from_str::<Value>(&snippet.join("\n")).unwrap()["roles"];
    // The suggestion includes Claude Code, whose adapter this same run installed.
    assert_eq!(roles["reviewer"]["agent"], "claude-code");
    assert_eq!(roles["implementer"]["agent"], "codex-exec");
    assert!(roles["scout"].is_null());
    assert_eq!(init_env.read_file(".config/acp-bridge/config.toml"), settings);
}

#[test]
fn npx_binary_is_copied_and_hosts_and_path_use_the_copy() {
    let init_env = InitEnvironment::new().with_env("SHELL", "/bin/zsh");
    let npx_binary = init_env.copy_to_npx_cache();
    let installed_binary = init_env.get_installed_binary_path();
    let link = init_env.get_home_path(".local/bin/acp-bridge");

    init_env.run_init_from(&npx_binary, &[], 1);
    assert!(!init_env.get_home_path(".local").exists());
    assert!(!installed_binary.exists());

    let output = init_env.run_init_from(&npx_binary, &["--yes"], 0);
    let path_hint = if cfg!(windows) { r"acp-bridge\bin;' + " } else { "/.local/bin:\"$PATH\"' >> ~/.zshrc" };
    assert!(output.contains(path_hint), "{output}");
    assert!(init_env.run_init_from(&npx_binary, &[], 0).contains("Nothing to change"));

    fs::remove_dir_all(init_env.get_home_path(".npm")).unwrap();

    for file in [".claude.json", ".codex/config.toml", ".gemini/settings.json"] {
        assert!(init_env.file_contains_path(file, &installed_binary), "{file}");
    }

    let binary_on_path = if cfg!(windows) { &installed_binary } else { &link };
    let output = init_env.with_path_entry(binary_on_path.parent().unwrap()).run_init_from(binary_on_path, &[], 0);
    assert!(output.contains(&format!("ok       {}", installed_binary.display())), "{output}");
    assert!(!output.contains(path_hint), "{output}");
}

fn set_version_output(init_env: &InitEnvironment, version: &str) {
    write_fake_profile(&init_env.test_env, "acp-bridge", json!({"steps": [{"stdout": version}]}))
}

#[test]
fn npx_binary_replaces_the_installed_binary_unless_that_is_newer() {
    let init_env = InitEnvironment::new();
    let npx_binary = init_env.copy_to_npx_cache();
    let installed_binary = init_env.test_env.copy_program(FAKE_WORKER, init_env.get_installed_binary_path());
    set_version_output(&init_env, "acp-bridge 99.0.0");

    assert!(init_env.run_init_from(&npx_binary, &["--yes"], 1).contains("Version 99.0.0 is installed"));
    assert!(fs::read(&installed_binary).unwrap() == fs::read(FAKE_WORKER).unwrap());

    set_version_output(&init_env, "acp-bridge 0.0.1");
    init_env.run_init_from(&npx_binary, &["--yes"], 0);
    assert!(fs::read(installed_binary).unwrap() == fs::read(npx_binary).unwrap());
}

#[test]
fn other_acp_bridge_on_path_is_reported_and_not_replaced() {
    let init_env = InitEnvironment::new();
    init_env.install_program("acp-bridge", json!([]));

    let output = init_env.run_init_from(&init_env.copy_to_npx_cache(), &["--yes"], 0);
    assert!(output.contains("starts another copy"), "{output}");
    assert!(!init_env.get_home_path(".local/bin").exists(), "{output}");
}

#[test]
fn no_host_is_registered_if_copying_the_binary_fails() {
    let init_env = InitEnvironment::new();
    init_env.write_file(&format!("{INSTALL_DIRECTORY}/bin"), "a file instead of the directory");

    assert!(init_env.run_init_from(&init_env.copy_to_npx_cache(), &["--yes"], 1).contains("cannot be written"));
    assert!(!init_env.get_home_path(".claude.json").exists());
}

#[test]
fn variables_referenced_by_agent_settings_are_forwarded() {
    let init_env = InitEnvironment::new().with_env("OPENCODE_CONFIG", "/nowhere.json");
    init_env.write_file(".codex/work.config.toml", "[model_providers.own]\nenv_http_headers = { X-Team = 'OF_CODEX' }");
    init_env.write_file(".claude/settings.json", json!({"apiKeyHelper": "echo ${OF_CLAUDE}"}));
    init_env.write_file(".config/opencode/config.json", "\u{feff}{\"provider\": \"{env:OF_OPENCODE}\"} // mine");
    init_env.write_file(".qwen/settings.json", json!({"modelProviders": {"openai": [{"envKey": "OF_QWEN"}]}}));

    init_env.run_init(&["--yes"], 0);
    let codex_config = init_env.read_file(".codex/config.toml");
    for name in ["OF_CODEX", "OF_CLAUDE", "OF_OPENCODE", "OF_QWEN", "OPENCODE_CONFIG"] {
        assert!(codex_config.contains(&format!("\"{name}\"")), "{name}: {codex_config}");
    }
}

#[test]
fn agent_is_installed_only_on_request_and_under_home_if_the_npm_prefix_is_unusable() {
    let init_env = InitEnvironment::new();
    fs::remove_file(init_env.get_home_path(".config/acp-bridge/config.toml")).unwrap();
    for program in ["claude", "codex", "gemini", "opencode"] {
        fs::remove_file(init_env.test_env.bin.join(program).with_extension(EXE_EXTENSION)).unwrap();
    }
    install_fake(&init_env.test_env, "npm", json!({"prefix": init_env.get_home_path("off-path")}));

    assert!(init_env.run_init(&["--yes"], 1).contains("acp-bridge init --install codex"));
    assert!(init_env.run_init(&["--install", "gpt"], 1).contains("claude-code, codex, gemini-cli"));
    assert!(init_env.get_command_lines("node").is_empty());
    assert!(init_env.get_command_lines("npm").is_empty());

    let bin = init_env.get_home_path(".local/bin");
    let output = init_env.run_init(&["--yes", "--install", "codex"], 0);
    let codex = bin.join("codex").with_extension(EXE_EXTENSION);
    assert!(output.contains(bin.to_str().unwrap()), "{output}");
    assert!(output.contains("codex login"), "{output}");
    assert!(codex.exists());
    assert!(init_env.file_contains_path(".codex/config.toml", BRIDGE));

    fs::remove_file(&codex).unwrap();
    let unwritable = init_env.get_home_path(".gitconfig");
    install_fake(&init_env.test_env, "npm", json!({"prefix": unwritable}));
    let init_env = init_env.with_path_entry(&unwritable).with_path_entry(&unwritable.join("bin"));
    init_env.run_init(&["--yes", "--install", "codex"], 0);
    assert!(codex.exists());
}

/// Installs the shell `script` as `bwrap` and returns the `sandbox` check of `doctor` as JSON text.
#[cfg(target_os = "linux")]
fn diagnose_sandbox(init_env: &InitEnvironment, script: &str) -> String {
    use crate::support::{parse_json, run_cli};

    let bwrap = init_env.test_env.bin.join("bwrap");
    init_env.test_env.write_file(&bwrap, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(bwrap, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();

    let report = parse_json(&run_cli(&init_env.test_env, &["doctor", "--json"]).stdout);
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == "sandbox").unwrap().to_string()
}

#[cfg(target_os = "linux")]
#[test]
fn doctor_diagnoses_bubblewrap_that_is_denied_or_cannot_nest() {
    let init_env = InitEnvironment::new().with_env("ACP_BRIDGE_OS_SANDBOX", "auto");
    assert!(diagnose_sandbox(&init_env, "").contains("the OS layer works"));
    assert!(
        diagnose_sandbox(&init_env, r#"case "$*" in *bwrap*) exit 1; esac"#).contains("no sandbox can start inside it")
    );
    let refused = diagnose_sandbox(&init_env, "echo 'setting up uid map: Permission denied' >&2; exit 1");
    assert!(refused.contains("uid map"), "{refused}");
    assert!(refused.contains("namespace"), "{refused}");
}
