//! The commands of Node, npm and the hosts that `init` runs. Node's profile sets its `version`, and npm's its global
//! `prefix`.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use super::FakeProgram;

pub fn run_command(name: &str, fake: &FakeProgram) {
    let args: Vec<_> = fake.args.iter().map(String::as_str).collect();
    let home = std::env::home_dir().unwrap_or_default();
    match (name, &args[..]) {
        ("node", ["--print", _]) => println!("{}", json!([fake.profile["version"], std::env::args().next()])),
        ("npm", ["prefix", ..]) => println!("{}", fake.profile["prefix"].as_str().unwrap()),
        ("npm", ["install", "--global", .., prefix, package_spec]) => {
            install_package(package_spec, &Path::new(prefix).join(if cfg!(windows) { "" } else { "bin" }));
        }
        ("npm", ["install", .., package_spec]) => {
            install_package(package_spec, Path::new("node_modules/.bin"));
            add_dependency(package_spec);
        }
        ("claude", ["mcp", "add", .., command]) => {
            let settings = json!({"mcpServers": {"acp-bridge": {"command": command}}});
            fs::write(home.join(".claude.json"), settings.to_string()).unwrap();
        }
        ("codex", ["mcp", "add", .., command]) => {
            let mut settings = fs::File::options().append(true).open(home.join(".codex/config.toml")).unwrap();
            writeln!(settings, "[mcp_servers.acp-bridge]\ncommand = {command:?}").unwrap();
        }
        _ => {}
    }
}

/// Records `package_spec` (`name@version`) in the `package.json` of the working directory.
fn add_dependency(package_spec: &str) {
    let (package, version) = package_spec.rsplit_once('@').unwrap();
    let mut manifest: Value = fs::read("package.json").map_or_default(|bytes| serde_json::from_slice(&bytes).unwrap());
    manifest["dependencies"][package] = version.into();
    fs::write("package.json", manifest.to_string()).unwrap();
}

/// Copies this executable into `bin_directory`, named after the package in `package_spec` (`name@version`).
fn install_package(package_spec: &str, bin_directory: &Path) {
    let (package, _) = package_spec.rsplit_once('@').unwrap();
    let program =
        bin_directory.join(package.rsplit('/').next().unwrap()).with_extension(std::env::consts::EXE_EXTENSION);
    fs::create_dir_all(bin_directory).unwrap();
    fs::copy(std::env::current_exe().unwrap(), program).unwrap();
}
