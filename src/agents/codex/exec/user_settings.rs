//! The model settings in the user's Codex `config.toml`.

use toml::{Table, Value};

use crate::agents::codex::read_codex_settings;
use crate::config::AgentDefinition;
use crate::launch::agent_paths::get_agent_env_var;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct CodexUserSettings {
    pub model: Option<String>,
    pub effort: Option<String>,
    /// Requests go to a provider other than OpenAI.
    pub has_custom_provider: bool,
    /// `model_catalog_json` replaces Codex's model list.
    pub has_custom_catalogue: bool,
}

impl CodexUserSettings {
    pub fn load(agent: &AgentDefinition) -> Self {
        let mut settings = Self::from_table(&read_codex_settings(agent));
        settings.has_custom_provider |= get_agent_env_var(agent, "OPENAI_BASE_URL").is_some();
        settings
    }

    fn from_table(config: &Table) -> Self {
        Self {
            model: get_setting(config, "model").map(Into::into),
            effort: get_setting(config, "model_reasoning_effort").map(Into::into),
            has_custom_provider: get_setting(config, "model_provider").is_some_and(|name| name != "openai")
                || get_setting(config, "openai_base_url").is_some(),
            has_custom_catalogue: get_setting(config, "model_catalog_json").is_some(),
        }
    }
}

/// Returns the string `key` from the selected profile, or else from the top level of `config`.
fn get_setting<'a>(config: &'a Table, key: &str) -> Option<&'a str> {
    let profile_name = config.get("profile").and_then(Value::as_str);
    let profile_value = profile_name.and_then(|name| config.get("profiles")?.get(name)?.get(key));
    profile_value.or(config.get(key))?.as_str()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_selected_profile_overrides_the_top_level() {
        let text = "model = 'a'\r\nmodel_reasoning_effort = 'high'\r\nprofile = 'local'\r\n\
                    [profiles.local]\nmodel = 'b'\nmodel_provider = 'ollama'";

        let settings = CodexUserSettings::from_table(&text.parse().unwrap());

        assert_eq!(settings.model.as_deref(), Some("b"));
        assert_eq!(settings.effort.as_deref(), Some("high"));
        assert!(settings.has_custom_provider);
    }
}
