//! Registers the bridge as an MCP server with each installed host.
//!
//! The host's `mcp add` command creates a new entry. An existing entry is edited directly, because `mcp add` would
//! either fail or discard the keys that the user has added to it.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::Value;

use super::adapters::is_installed_by_init;
use super::catalogue::{HostDefinition, HostQuirk, SETUP_CATALOGUE};
use super::error::{Result, SetupError};
use super::host_settings::{HostSettings, SERVER_NAME, ServerEntryEdit};
use super::shell::is_same_file;
use super::variables::{RequiredVariables, list_required_variables};
use super::{COMMAND_TIMEOUT, SetupAction, SetupCheck, SetupState, run_checked};
use crate::config::{Settings, get_env_var};
use crate::process::{Command, ResolvedProgram, find_program};
use crate::project::Project;

/// Exceeds a worker's default timeout plus that of its checks.
const TOOL_TIMEOUT_SECONDS: u32 = 3600;

/// Gemini CLI withholds a variable from its servers if its name contains one of these.
const SECRET_NAME_MARKERS: [&str; 4] = ["KEY", "TOKEN", "SECRET", "PASSWORD"];

/// The pending changes to one host's settings.
pub struct HostRegistration {
    host: &'static HostDefinition,
    program: ResolvedProgram,
    settings_file: PathBuf,
    /// The arguments of the host's `mcp add` command, if it has to run.
    add_arguments: Option<Vec<String>>,
    /// Applied after `mcp add`.
    edits: Vec<ServerEntryEdit>,
}

impl HostRegistration {
    pub fn describe_steps(&self) -> Vec<String> {
        let mut steps = Vec::new();
        if let Some(arguments) = &self.add_arguments {
            steps.push(format!("run {}", self.format_command_line(arguments)));
        }

        let path = self.settings_file.display();
        for edit in &self.edits {
            steps.push(match edit {
                ServerEntryEdit::Command(program) => format!("in {path}, have {SERVER_NAME} start {program}"),
                ServerEntryEdit::PassVariables(names) => format!("in {path}, add to env_vars: {}", names.join(", ")),
                ServerEntryEdit::ToolTimeout(seconds) => format!("in {path}, set tool_timeout_sec = {seconds}"),
            });
        }
        steps
    }

    pub async fn apply(&self) -> Result<()> {
        if let Some(arguments) = &self.add_arguments {
            // In an empty working directory, the host loads no project's settings, hooks or plugins.
            let empty_directory =
                tempfile::tempdir().map_err(|error| SetupError::from_write_error(&env::temp_dir(), error))?;
            let command = Command::new(&self.program, empty_directory.path()).args(arguments);
            run_checked(command, &self.format_command_line(arguments), COMMAND_TIMEOUT).await?;
        }

        if self.edits.is_empty() {
            return Ok(());
        }
        HostSettings::read(&self.settings_file)?.save_with_edits(&self.host.servers_key, &self.edits)
    }

    fn format_command_line(&self, arguments: &[String]) -> String {
        format!("{} {}", self.host.program, shell_words::join(arguments))
    }
}

/// Returns a check for each installed host. `binary_path` is the program that the hosts should start.
pub fn check_hosts(binary_path: &Path, settings: &Settings, project: &Project) -> Vec<SetupCheck> {
    let RequiredVariables { names: required_variables, scan_errors } = list_required_variables(settings);

    let mut checks = Vec::new();
    for host in &SETUP_CATALOGUE.hosts {
        let Some(program) = find_host_program(host, project) else { continue };
        let mut notes = Vec::from_iter(format_withheld_keys_note(host, &required_variables));
        notes.extend(host.headless_note.clone());

        let state = plan_registration(host, program, binary_path, &required_variables, &mut notes)
            .unwrap_or_else(|error| SetupState::Blocked(error.into()));
        if host.quirk == Some(HostQuirk::ClearsEnvironment) && !matches!(state, SetupState::Blocked(_)) {
            for error in &scan_errors {
                notes.push(format!("Some variables that the agents need may be missing from env_vars. {error}"));
            }
        }
        checks.push(SetupCheck { label: host.label.clone(), state, notes });
    }
    checks
}

/// Returns `None` if the host is not installed.
pub fn find_host_program(host: &HostDefinition, project: &Project) -> Option<ResolvedProgram> {
    let program = find_program(&host.program, &project.root).ok()?;
    // The Codex executable that an adapter bundles does not show that the user has Codex as a host.
    (!is_installed_by_init(&program.path) || find_settings_file(host).exists()).then_some(program)
}

/// Returns the first of the host's settings files that exists, or else the first candidate.
fn find_settings_file(host: &HostDefinition) -> PathBuf {
    let directory = host.resolve_directory(&host.directory);
    let candidates = host.settings_files.iter().map(|file_name| directory.join(file_name));
    candidates.find_or_first(|path| path.exists()).unwrap_or_default()
}

fn plan_registration(
    host: &'static HostDefinition,
    program: ResolvedProgram,
    binary_path: &Path,
    required_variables: &BTreeSet<String>,
    notes: &mut Vec<String>,
) -> Result<SetupState> {
    let settings_file = find_settings_file(host);
    let settings = HostSettings::read(&settings_file)?;
    let entry = &settings.values[&host.servers_key][SERVER_NAME];
    // OpenCode's `command` is an array of the program and its arguments.
    let registered_command = entry["command"].as_str().or(entry["command"][0].as_str()).map(Path::new);

    let mut add_arguments = None;
    let mut edits = Vec::new();
    match registered_command {
        None if !entry.is_null() => {
            let entry_key = format!("{}.{SERVER_NAME}", host.servers_key);
            return Err(SetupError::EntryWithoutCommand { entry_key, path: settings_file });
        }
        None if host.quirk == Some(HostQuirk::HasPlugin) && is_plugin_enabled(host) => {
            return Ok(SetupState::Ready(format!("its plugin starts `{SERVER_NAME}` from PATH")));
        }
        None if host.quirk == Some(HostQuirk::SavesExpandedVariables) && settings.text.contains('$') => {
            edits.push(ServerEntryEdit::Command(to_literal_path(host, binary_path)?));
        }
        None => add_arguments = Some([&host.add_arguments[..], &[to_literal_path(host, binary_path)?]].concat()),
        Some(command) if command.is_absolute() && is_same_file(command, binary_path) => {}
        Some(command) if command.file_stem().is_some_and(|stem| stem == SERVER_NAME) => {
            edits.push(ServerEntryEdit::Command(to_literal_path(host, binary_path)?));
        }
        Some(command) => {
            notes.push(format!("Its entry starts your own command, {}, which is left unchanged.", command.display()))
        }
    }
    if host.quirk == Some(HostQuirk::ClearsEnvironment) {
        edits.extend(plan_codex_edits(entry, required_variables));
    }

    if add_arguments.is_none() && edits.is_empty() {
        return Ok(SetupState::Ready(format!("registered in {}", settings_file.display())));
    }
    let registration = HostRegistration { host, program, settings_file, add_arguments, edits };
    Ok(SetupState::NeedsAction(SetupAction::RegisterHost(registration)))
}

/// Returns whether Claude Code has the bridge's plugin enabled. It cannot load a plugin from invalid settings.
fn is_plugin_enabled(host: &HostDefinition) -> bool {
    let settings_file = host.resolve_directory("~/.claude").join("settings.json");
    let plugin_id = format!("{SERVER_NAME}@{SERVER_NAME}");
    HostSettings::read(&settings_file).is_ok_and(|settings| settings.values["enabledPlugins"][plugin_id] == true)
}

/// Returns `binary_path` as a string for the settings of `host`. Fails if it is not UTF-8, or if the host would expand
/// part of it as a variable.
pub fn to_literal_path(host: &HostDefinition, binary_path: &Path) -> Result<String> {
    if let Some(path) = binary_path.to_str()
        && !host.variable_prefix.as_ref().is_some_and(|prefix| path.contains(prefix))
    {
        return Ok(path.to_owned());
    }

    Err(SetupError::PathNotLiteral { host_label: host.label.clone(), path: binary_path.to_owned() })
}

/// Returns the edits that Codex's `entry` needs so that agents can authenticate and long calls do not time out.
/// Variables are forwarded by name; their values are never written.
fn plan_codex_edits(entry: &Value, required_variables: &BTreeSet<String>) -> Vec<ServerEntryEdit> {
    let mut edits = Vec::new();

    let missing_names: Vec<_> = required_variables.iter().filter(|name| !has_variable(entry, name)).cloned().collect();
    if !missing_names.is_empty() {
        edits.push(ServerEntryEdit::PassVariables(missing_names));
    }

    if entry["tool_timeout_sec"].as_f64().is_none_or(|seconds| seconds < TOOL_TIMEOUT_SECONDS.into()) {
        edits.push(ServerEntryEdit::ToolTimeout(TOOL_TIMEOUT_SECONDS));
    }
    edits
}

/// Returns whether Codex's `entry` sets the variable `name` in `env`, or forwards it in `env_vars`.
fn has_variable(entry: &Value, name: &str) -> bool {
    let forwarded = entry["env_vars"].as_array().map_or_default(Vec::as_slice);
    !entry["env"][name].is_null() || forwarded.iter().any(|item| *item == name || item["name"] == name)
}

/// Returns a note if Gemini CLI withholds credentials that the agents need. A `$NAME` reference in the entry would
/// forward one, but the user's next `gemini mcp add` would save its value to disk, so `init` adds no reference.
fn format_withheld_keys_note(host: &HostDefinition, required_variables: &BTreeSet<String>) -> Option<String> {
    if host.quirk != Some(HostQuirk::SavesExpandedVariables) {
        return None;
    }

    let withheld_names = required_variables
        .iter()
        .filter(|name| SECRET_NAME_MARKERS.iter().any(|marker| name.contains(marker)))
        .filter(|name| get_env_var(name).is_some())
        .join(", ");
    if withheld_names.is_empty() {
        return None;
    }

    Some(format!(
        "It withholds {withheld_names} from MCP servers. To let the agents use these keys, list their names under \
         security.environmentVariableRedaction.allowed in its settings, or sign those agents in."
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn codex_edits_add_only_what_the_entry_lacks() {
        let entry = json!({"env_vars": ["A", {"name": "B"}], "env": {"C": "fixed"}, "tool_timeout_sec": 7200.0});

        let edits = plan_codex_edits(&entry, &["A", "B", "C", "D"].map(String::from).into());

        assert_eq!(edits, [ServerEntryEdit::PassVariables(vec!["D".into()])]);
    }
}
