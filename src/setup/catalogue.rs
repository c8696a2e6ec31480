//! The types of `config/setup.toml`: agent programs, adapters, hosts and environment variable rules.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::config::get_env_var;
use crate::project::expand_home;

pub static SETUP_CATALOGUE: LazyLock<SetupCatalogue> =
    LazyLock::new(|| toml::from_str(include_str!("../../config/setup.toml")).expect("config/setup.toml is valid"));

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetupCatalogue {
    pub programs: Vec<AgentProgram>,
    pub adapters: Vec<AdapterPackage>,
    pub hosts: Vec<HostDefinition>,
    pub variables: VariableRules,
}

impl SetupCatalogue {
    pub fn find_agent_program(&self, agent_id: &str) -> Option<&AgentProgram> {
        self.programs.iter().find(|program| program.agent == agent_id)
    }
}

/// An agent's CLI, which the user signs in with.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentProgram {
    pub agent: String,
    pub name: String,
    pub package: String,
    pub version: String,
    /// The minimum Node version under which the bridge can use the agent.
    #[serde(rename = "node")]
    pub min_node_version: String,
}

/// An npm package that implements ACP for an agent.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdapterPackage {
    pub agent: String,
    pub package: String,
    pub version: String,
    pub program: String,
    /// The minimum Node version that runs the adapter.
    #[serde(rename = "node")]
    pub min_node_version: String,
    /// Environment variables that authenticate the agent without its CLI.
    #[serde(rename = "keys")]
    pub api_key_variables: Vec<String>,
}

/// An MCP host that `init` can register the bridge with.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostDefinition {
    pub label: String,
    pub program: String,
    /// The arguments that register a server. The server's path is appended to them.
    #[serde(rename = "add")]
    pub add_arguments: Vec<String>,
    /// The environment variable that overrides `directory`.
    pub directory_variable: String,
    pub directory: String,
    /// The names of the user's settings file in `directory`. The first that exists is used.
    #[serde(rename = "files")]
    pub settings_files: Vec<String>,
    /// The key under which the settings list MCP servers.
    #[serde(rename = "servers")]
    pub servers_key: String,
    /// The prefix of a variable reference in the host's settings. No host supports escaping it.
    #[serde(rename = "expands")]
    pub variable_prefix: Option<String>,
    pub quirk: Option<HostQuirk>,
    /// How to permit the bridge's tools when the host runs non-interactively.
    #[serde(rename = "headless")]
    pub headless_note: Option<String>,
    pub hooks: Option<HookDefinition>,
}

impl HostDefinition {
    /// Returns the value of `directory_variable` if it is set, and otherwise `default_directory` with `~` expanded.
    pub fn resolve_directory(&self, default_directory: &str) -> PathBuf {
        get_env_var(&self.directory_variable).map_or_else(|| expand_home(default_directory), PathBuf::from)
    }
}

/// The hooks through which a host calls the gate.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HookDefinition {
    /// The host's agent id.
    pub agent: String,
    /// The directory of `file`, unless the host's `directory_variable` is set.
    pub directory: String,
    pub file: String,
    /// The event that fires when a turn starts.
    #[serde(rename = "start")]
    pub start_event: String,
    /// The event that fires just before a turn ends.
    #[serde(rename = "end")]
    pub end_event: String,
    /// The tool that the host calls to propose a plan.
    pub plan_tool: Option<String>,
    /// The unit of a hook's `timeout` value: 1 for seconds, 1000 for milliseconds.
    pub units_per_second: u64,
    /// The values in `file` that disable all hooks, by JSON pointer.
    #[serde(default, rename = "off_when")]
    pub disabling_values: BTreeMap<String, bool>,
    /// What the user must also do before the host runs the hooks.
    pub condition: Option<String>,
    pub trust: Option<HookTrustLocation>,
}

/// Where a host lists the hooks that the user has trusted: a sibling of the hook file, and a JSON pointer into it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HookTrustLocation {
    pub file: String,
    #[serde(rename = "table")]
    pub table_pointer: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HostQuirk {
    /// Claude Code may start the bridge through its plugin, and would then list every tool twice.
    HasPlugin,
    /// Codex passes a server only the variables that its entry names, and times out long tool calls.
    ClearsEnvironment,
    /// Gemini's `mcp add` saves every server's `$NAME` references as their values, secrets included.
    SavesExpandedVariables,
}

/// Selects the environment variables that a host must forward to the bridge.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VariableRules {
    /// Names that are forwarded whether or not they are set.
    pub always: Vec<String>,
    /// Patterns of names that are forwarded if they are set.
    pub when_set: Vec<String>,
    /// More `when_set` patterns, by the provider that needs them.
    pub needed_with: BTreeMap<String, Vec<String>>,
    /// Keys in an agent's settings whose values are variable names.
    #[serde(rename = "naming_keys")]
    pub variable_name_keys: Vec<String>,
    /// Keys in an agent's settings that are not scanned.
    #[serde(rename = "unused_keys")]
    pub ignored_keys: Vec<String>,
}
