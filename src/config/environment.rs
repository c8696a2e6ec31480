//! The environment variables that override settings.

use toml::Value;

use super::error::ValueError;
use super::get_env_var;
use super::limits::LIMIT_DEFINITIONS;
use super::merger::{SettingsMerger, SettingsSource};

pub fn apply_env_overrides(merger: &mut SettingsMerger) {
    for key in ["consent", "os_sandbox", "prestart"] {
        merge_env_var(merger, format_env_var_name(key), &[key]);
    }

    for definition in &LIMIT_DEFINITIONS {
        merge_env_var(merger, format_env_var_name(definition.name), &["limits", definition.name]);
    }

    for agent_id in merger.agent_overrides.list_ids() {
        for key in ["command", "model", "reasoning"] {
            merge_env_var(merger, format_env_var_name(&format!("{agent_id}_{key}")), &["agents", &agent_id, key]);
        }
        merge_agent_args(merger, &agent_id);
    }

    merge_env_var(merger, "AGENTBRIDGE_CODEX_SANDBOX".into(), &["codex_sandbox"]);
    merger.settings.codex_bin = get_env_var("AGENTBRIDGE_CODEX_BIN");
    merger.settings.agy_bin = get_env_var("AGENTBRIDGE_AGY_BIN");
}

/// Whether the environment sets the `command` of `agent_id`.
pub fn has_command_override(agent_id: &str) -> bool {
    get_env_var(&format_env_var_name(&format!("{agent_id}_command"))).is_some()
}

fn format_env_var_name(key: &str) -> String {
    let identifier = key.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    format!("ACP_BRIDGE_{}", identifier.to_uppercase())
}

fn merge_env_var(merger: &mut SettingsMerger, variable_name: String, key: &[&str]) {
    if let Some(text) = get_env_var(&variable_name) {
        merger.merge_value(&SettingsSource::EnvVar(variable_name), key, Value::String(text));
    }
}

/// Merges `ACP_BRIDGE_<ID>_ARGS`, which holds a JSON array.
fn merge_agent_args(merger: &mut SettingsMerger, agent_id: &str) {
    let variable_name = format_env_var_name(&format!("{agent_id}_args"));
    let Some(json) = get_env_var(&variable_name) else { return };

    let source = SettingsSource::EnvVar(variable_name);
    let key = ["agents", agent_id, "args"];
    match serde_json::from_str::<Vec<String>>(&json) {
        Ok(args) => merger.merge_value(&source, &key, args.into()),
        Err(_) => merger.record_invalid_value(&source, &key, &ValueError::NotJsonArray),
    }
}
