//! Adds, checks and removes the gate's hooks in each host's settings file. The rest of the file is preserved exactly.
//!
//! In these files, `hooks.EVENT` is an array of groups, and each group has an array of hooks under its `hooks` key.

mod cst;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use jsonc_parser::cst::CstRootNode;
use serde_json::{Value, json};

use super::catalogue::{HookDefinition, HostDefinition, SETUP_CATALOGUE};
use super::error::{Result, SetupError};
use super::host_settings::{HostSettings, HostSettingsError, parse_json};
use super::hosts::{find_host_program, to_literal_path};
use crate::base::not_found::is_path_absent;
use crate::project::Project;

/// The hosts' timeout for a hook that runs a review. It covers the review and its challenge.
pub const REVIEW_HOOK_TIMEOUT_SECONDS: u64 = 900;
/// The hosts' timeout for the hook that only records the start of a turn.
const START_HOOK_TIMEOUT_SECONDS: u64 = 60;

const HOOK_SUBCOMMAND: &str = " gate hook";
const HOOKS_KEY: &str = "hooks";
/// The event that fires before a host calls its plan tool.
const PLAN_EVENT: &str = "PreToolUse";

/// The JSON pointer to the entire document.
const ROOT_POINTER: &str = "";
const HOOKS_POINTER: &str = "/hooks";

/// The file in which one host's hooks are configured.
pub struct HookFile {
    host: &'static HostDefinition,
    pub hooks: &'static HookDefinition,
    pub path: PathBuf,
}

pub enum HookStatus {
    Registered,
    Missing,
    Broken(SetupError),
}

/// One of the gate's hooks, as the JSON group to append to `event`.
struct HookGroup {
    event: &'static str,
    value: Value,
}

impl HookFile {
    /// Returns the hook file of every host that supports hooks, whether or not the host is installed.
    pub fn list_all() -> impl Iterator<Item = Self> {
        SETUP_CATALOGUE.hosts.iter().filter_map(|host| {
            let hooks = host.hooks.as_ref()?;
            Some(Self { host, hooks, path: host.resolve_directory(&hooks.directory).join(&hooks.file) })
        })
    }

    pub fn label(&self) -> &'static str {
        &self.host.label
    }

    pub fn is_host_installed(&self, project: &Project) -> bool {
        find_host_program(self.host, project).is_some()
    }

    pub fn check_status(&self) -> HookStatus {
        let settings = match HostSettings::read(&self.path) {
            Ok(settings) => settings.values,
            Err(error) => return HookStatus::Broken(error),
        };
        let path = self.path.clone();

        let events = self.list_events();
        let hooks: Vec<_> = events.iter().filter_map(|event| find_gate_hook(&settings, event)).collect();
        if hooks.is_empty() {
            return HookStatus::Missing;
        }
        if hooks.len() < events.len() {
            return HookStatus::Broken(SetupError::HooksIncomplete { path });
        }

        for GateHook { program, .. } in hooks {
            if which::which(&program).is_err() {
                return HookStatus::Broken(SetupError::HookProgramMissing { path, program });
            }
        }
        for (pointer, disabling_value) in &self.hooks.disabling_values {
            if settings.pointer(pointer) == Some(&json!(disabling_value)) {
                let key = pointer["/".len()..].replace('/', ".");
                return HookStatus::Broken(SetupError::HooksDisabled { path, key });
            }
        }
        HookStatus::Registered
    }

    /// Returns what the user must do before the host runs the hooks, unless its settings show that it was done.
    pub fn find_unmet_condition(&self) -> Option<&'static str> {
        if self.are_hooks_trusted() { None } else { self.hooks.condition.as_deref() }
    }

    /// Adds the gate's hooks, replacing any earlier ones, and returns whether the file changed.
    ///
    /// On a first install, `empty_pointers` is set to the JSON pointers of the empty containers that the file already
    /// had, so that [`Self::remove_hooks`] can keep them.
    pub fn add_hooks(&self, binary_path: &Path, empty_pointers: &mut BTreeSet<String>) -> Result<bool> {
        let program = self.quote_binary_path(binary_path)?;
        let groups = self.build_hook_groups(&program);
        let settings = HostSettings::read(&self.path)?;
        if groups.iter().all(|group| get_event_groups(&settings.values, group.event).contains(&group.value)) {
            return Ok(false);
        }

        let root = self.parse_settings(&settings)?;
        let had_gate_hooks = cst::remove_gate_hooks(&root);
        if !had_gate_hooks {
            *empty_pointers = self.list_empty_pointers(&settings.values);
        }

        for HookGroup { event, value } in groups {
            let event_groups = cst::get_or_create_event_groups(&root, event).ok_or_else(|| {
                let error = HostSettingsError::from_wrong_type(format!("{HOOKS_KEY}.{event}"), "a list");
                SetupError::from_settings_error(&self.path, error)
            })?;
            event_groups.append(cst::to_cst_value(value));
        }
        settings.save(&root.to_string())?;
        Ok(true)
    }

    /// Removes the gate's hooks, and returns whether the file had any. Containers that become empty are removed too,
    /// up to the file itself, unless their JSON pointer is in `empty_pointers`.
    pub fn remove_hooks(&self, empty_pointers: &BTreeSet<String>) -> Result<bool> {
        // A file that does not mention the hooks is not parsed, so that its syntax errors are not reported.
        if !self.mentions_gate_hook()? {
            return Ok(false);
        }
        let settings = HostSettings::read(&self.path)?;
        let root = self.parse_settings(&settings)?;
        let Some(root_object) = root.object_value() else { return Ok(false) };
        if !cst::remove_gate_hooks(&root) {
            return Ok(false);
        }

        if let Some(hooks_object) = root_object.object_value(HOOKS_KEY) {
            for event in self.list_events() {
                if !empty_pointers.contains(&format_event_pointer(event)) {
                    cst::remove_property_if_empty(&hooks_object, event);
                }
            }
        }
        if !empty_pointers.contains(HOOKS_POINTER) {
            cst::remove_property_if_empty(&root_object, HOOKS_KEY);
        }

        let text = root.to_string();
        if cst::is_empty_container(&text) && !empty_pointers.contains(ROOT_POINTER) && !self.path.is_symlink() {
            fs::remove_file(&self.path).map_err(|error| SetupError::from_write_error(&self.path, error))?;
        } else {
            settings.save(&text)?;
        }
        Ok(true)
    }

    fn mentions_gate_hook(&self) -> Result<bool> {
        match fs::read(&self.path) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).contains(HOOK_SUBCOMMAND)),
            Err(error) if is_path_absent(&error) => Ok(false),
            Err(error) => Err(SetupError::from_settings_error(&self.path, error)),
        }
    }

    /// Returns the events that the gate has a hook for in this host.
    fn list_events(&self) -> Vec<&'static str> {
        self.build_hook_groups("").iter().map(|group| group.event).collect()
    }

    /// `program` is the path of the bridge's binary, quoted for a shell.
    fn build_hook_groups(&self, program: &str) -> Vec<HookGroup> {
        let start_hook = self.build_hook(program, START_HOOK_TIMEOUT_SECONDS);
        let review_hook = self.build_hook(program, REVIEW_HOOK_TIMEOUT_SECONDS);

        let mut groups = vec![
            HookGroup { event: &self.hooks.start_event, value: json!({HOOKS_KEY: [start_hook]}) },
            HookGroup { event: &self.hooks.end_event, value: json!({HOOKS_KEY: [review_hook]}) },
        ];
        if let Some(plan_tool) = &self.hooks.plan_tool {
            groups
                .push(HookGroup { event: PLAN_EVENT, value: json!({"matcher": plan_tool, HOOKS_KEY: [review_hook]}) });
        }
        groups
    }

    fn build_hook(&self, program: &str, timeout_seconds: u64) -> Value {
        // Hosts treat some exit codes as an instruction to continue the turn. For Gemini CLI that includes the shell's
        // code for a missing program, so every failure is mapped to 1.
        let exit_code_guard = if cfg!(windows) { "" } else { " || exit 1" };
        let agent_id = &self.hooks.agent;
        let command =
            format!("{program}{HOOK_SUBCOMMAND} --host {agent_id} --limit {timeout_seconds}{exit_code_guard}");

        json!({"type": "command", "command": command, "timeout": timeout_seconds * self.hooks.units_per_second})
    }

    /// Returns the JSON pointers of the empty containers in `settings` that the hooks are added to. [`ROOT_POINTER`] is
    /// included if the file exists.
    fn list_empty_pointers(&self, settings: &Value) -> BTreeSet<String> {
        let mut pointers: BTreeSet<_> = self.list_events().into_iter().map(format_event_pointer).collect();
        pointers.insert(HOOKS_POINTER.to_owned());
        pointers.retain(|pointer| {
            settings.pointer(pointer).is_some_and(|value| *value == json!([]) || *value == json!({}))
        });

        if self.path.exists() {
            pointers.insert(ROOT_POINTER.to_owned());
        }
        pointers
    }

    /// Returns whether the host's settings list each of the gate's hooks as trusted and enabled. An unreadable file
    /// counts as untrusted, whose only effect is that the user is reminded of the condition.
    fn are_hooks_trusted(&self) -> bool {
        let Some(trust) = &self.hooks.trust else { return false };
        let Ok(trust_settings) = HostSettings::read(&self.path.with_file_name(&trust.file)) else { return false };
        let Some(trust_table) = trust_settings.values.pointer(&trust.table_pointer) else { return false };
        let Ok(hook_settings) = HostSettings::read(&self.path) else { return false };

        self.list_events().into_iter().all(|event| {
            let trust_entry = self.format_trust_key(&hook_settings.values, event).and_then(|key| trust_table.get(key));
            trust_entry.is_some_and(|entry| entry["enabled"] != false)
        })
    }

    /// Returns Codex's key for the gate's hook on `event`, such as `FILE:user_prompt_submit:0:0`.
    fn format_trust_key(&self, settings: &Value, event: &str) -> Option<String> {
        let GateHook { group_index, hook_index, .. } = find_gate_hook(settings, event)?;
        Some(format!("{}:{}:{group_index}:{hook_index}", self.path.display(), to_snake_case(event)))
    }

    fn quote_binary_path(&self, binary_path: &Path) -> Result<String> {
        let path = to_literal_path(self.host, binary_path)?;
        if !cfg!(windows) {
            return Ok(shell_words::quote(&path).into_owned());
        }

        // The shell may be bash, cmd or PowerShell, which share no quoting syntax, so the path must need none.
        let slash_path = path.replace('\\', "/");
        if slash_path.chars().all(|character| character.is_alphanumeric() || ":/._-~".contains(character)) {
            return Ok(slash_path);
        }
        Err(SetupError::PathNeedsQuoting { path })
    }

    fn parse_settings(&self, settings: &HostSettings) -> Result<CstRootNode> {
        parse_json(&settings.text).map_err(|error| SetupError::from_settings_error(&self.path, error))
    }
}

/// One of the gate's hooks as found in a host's settings.
struct GateHook {
    program: String,
    group_index: usize,
    hook_index: usize,
}

/// Returns the first of the gate's hooks for `event`.
fn find_gate_hook(settings: &Value, event: &str) -> Option<GateHook> {
    for (group_index, group) in get_event_groups(settings, event).iter().enumerate() {
        let Some(hooks) = group[HOOKS_KEY].as_array() else { continue };
        for (hook_index, hook) in hooks.iter().enumerate() {
            if let Some(program) = parse_gate_hook_program(hook) {
                return Some(GateHook { program, group_index, hook_index });
            }
        }
    }
    None
}

fn get_event_groups<'a>(settings: &'a Value, event: &str) -> &'a [Value] {
    settings[HOOKS_KEY][event].as_array().map_or_default(Vec::as_slice)
}

/// Returns the program that `hook` runs, or `None` if `hook` is not one of the gate's.
fn parse_gate_hook_program(hook: &Value) -> Option<String> {
    let arguments = shell_words::split(hook["command"].as_str()?).ok()?;
    let [program, command, subcommand, flag, ..] = &arguments[..] else { return None };
    (format!(" {command} {subcommand}") == HOOK_SUBCOMMAND && flag == "--host").then(|| program.clone())
}

fn format_event_pointer(event: &str) -> String {
    format!("{HOOKS_POINTER}/{event}")
}

/// Converts `UserPromptSubmit` to `user_prompt_submit`.
fn to_snake_case(pascal_case: &str) -> String {
    let mut snake_case = String::new();
    for character in pascal_case.chars() {
        if character.is_uppercase() && !snake_case.is_empty() {
            snake_case.push('_');
        }
        snake_case.extend(character.to_lowercase());
    }
    snake_case
}
