//! Determines which environment variables the bridge and its agents need from a host that clears its servers'
//! environment.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::chain;
use serde_json::Value;

use super::catalogue::SETUP_CATALOGUE;
use super::error::SetupError;
use super::host_settings::HostSettings;
use crate::base::text::matches_env_var_pattern;
use crate::config::{AgentDefinition, Settings};
use crate::launch::AgentPaths;

pub struct RequiredVariables {
    /// The variables to forward. Their values are never used.
    pub names: BTreeSet<String>,
    /// One error for each settings file whose references are missing from `names`.
    pub scan_errors: Vec<SetupError>,
}

pub fn list_required_variables(settings: &Settings) -> RequiredVariables {
    let defined_names: Vec<_> = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).collect();
    let mut scanner = VariableScanner::new(&defined_names);
    let mut scan_errors = Vec::new();

    for agent in &settings.agents {
        scanner.scan_definition(agent);
        for path in list_settings_files(agent) {
            match HostSettings::read(&path) {
                Ok(agent_settings) => scanner.scan_value("", &agent_settings.values),
                Err(error) => scan_errors.push(error),
            }
        }
    }
    RequiredVariables { names: scanner.into_required_variables(), scan_errors }
}

/// Collects the references to environment variables in the agents' settings.
struct VariableScanner<'a> {
    /// The names of the variables that are set in this process.
    defined_names: &'a [String],
    referenced_names: BTreeSet<String>,
    /// The lower-case alphanumeric tokens of every key and string. Settings name a built-in provider, such as `groq`,
    /// without naming its variables.
    tokens: BTreeSet<String>,
}

impl<'a> VariableScanner<'a> {
    fn new(defined_names: &'a [String]) -> Self {
        Self { defined_names, referenced_names: BTreeSet::new(), tokens: BTreeSet::new() }
    }

    fn scan_definition(&mut self, agent: &AgentDefinition) {
        for path_template in chain!(&agent.files.state, &agent.files.settings, &agent.files.sign_in) {
            let names = find_variable_references(path_template, self.defined_names);
            self.referenced_names.extend(names.filter(|name| self.defined_names.contains(name)));
        }
        self.tokens.extend(agent.env.keys().flat_map(|name| split_lowercase_tokens(name)));
    }

    /// `parent_key` is the key of `value`, or the ancestor key that makes every string below it a variable name.
    fn scan_value(&mut self, parent_key: &str, value: &Value) {
        let rules = &SETUP_CATALOGUE.variables;
        let holds_variable_names = rules.variable_name_keys.iter().any(|key| key == parent_key);

        match value {
            Value::String(text) => {
                self.referenced_names.extend(find_variable_references(text, self.defined_names));
                if holds_variable_names && is_variable_name(text) {
                    self.referenced_names.insert(text.clone());
                }
                self.tokens.extend(split_lowercase_tokens(text));
            }
            Value::Array(items) => {
                for item in items {
                    self.scan_value(parent_key, item);
                }
            }
            Value::Object(members) => {
                // An array under `env` holds variable names, but an object under `env` holds their values.
                let inherits_key = holds_variable_names && parent_key != "env";
                for (key, member) in members.iter().filter(|(key, _)| !rules.ignored_keys.contains(key)) {
                    self.tokens.extend(split_lowercase_tokens(key));
                    self.scan_value(if inherits_key { parent_key } else { key }, member);
                }
            }
            _ => {}
        }
    }

    fn into_required_variables(self) -> BTreeSet<String> {
        let rules = &SETUP_CATALOGUE.variables;
        let mut patterns: Vec<_> = rules.when_set.iter().collect();
        for (provider, provider_patterns) in &rules.needed_with {
            if self.is_provider_used(provider) {
                patterns.extend(provider_patterns);
            }
        }

        let mut required_names: BTreeSet<_> = rules.always.iter().cloned().collect();
        for name in self.defined_names {
            let matches_pattern = patterns.iter().any(|pattern| matches_env_var_pattern(&name.to_uppercase(), pattern));
            if matches_pattern || self.is_api_key_of_named_provider(name) {
                required_names.insert(name.clone());
            }
        }

        required_names.extend(self.referenced_names);
        required_names
    }

    /// Returns whether `provider` occurs in the settings or in a variable's name, as in `CLAUDE_CODE_USE_BEDROCK`.
    fn is_provider_used(&self, provider: &str) -> bool {
        self.tokens.contains(provider)
            || self.defined_names.iter().any(|name| split_lowercase_tokens(name).any(|token| token == provider))
    }

    /// Returns whether `name` is `PROVIDER_API_KEY` for a provider that occurs in the settings.
    fn is_api_key_of_named_provider(&self, name: &str) -> bool {
        name.strip_suffix("_API_KEY").is_some_and(|provider| self.tokens.contains(&provider.to_lowercase()))
    }
}

/// Returns the agent's JSON and TOML settings files that exist.
fn list_settings_files(agent: &AgentDefinition) -> Vec<PathBuf> {
    let agent_paths = AgentPaths::from_agent(agent);
    let mut paths: BTreeSet<_> = agent_paths.settings_paths.iter().cloned().collect();

    // Codex stores each profile in a `NAME.config.toml` file in its state directory. An agent cannot load its
    // settings from a directory that cannot be listed either, so that error is ignored.
    if let Ok(entries) = agent_paths.join_state_directory("").read_dir() {
        let entry_paths = entries.flatten().map(|entry| entry.path());
        paths.extend(entry_paths.filter(|path| has_any_suffix(path, &["config.toml", "settings.json"])));
    }

    paths.into_iter().filter(|path| path.is_file() && has_any_suffix(path, &[".toml", ".json", ".jsonc"])).collect()
}

fn has_any_suffix(path: &Path, suffixes: &[&str]) -> bool {
    let path = path.to_string_lossy();
    suffixes.iter().any(|suffix| path.ends_with(suffix))
}

fn split_lowercase_tokens(text: &str) -> impl Iterator<Item = String> {
    text.split(|character: char| !character.is_ascii_alphanumeric()).map(str::to_lowercase)
}

fn is_variable_name_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn is_variable_name(text: &str) -> bool {
    text.starts_with(|character: char| !character.is_ascii_digit()) && text.chars().all(is_variable_name_char)
}

/// Returns each `NAME` that `text` references as `$NAME`, `${NAME}` or `{env:NAME}`. The first form counts only if
/// `NAME` is in `defined_names`, because a `$` may be part of a password.
fn find_variable_references(text: &str, defined_names: &[String]) -> impl Iterator<Item = String> {
    let unbraced_names = find_names_after(text, "$").filter(|name| defined_names.contains(name));
    chain!(unbraced_names, find_names_after(text, "${"), find_names_after(text, "{env:"))
}

/// Returns the variable name that follows each occurrence of `prefix` in `text`.
fn find_names_after(text: &str, prefix: &str) -> impl Iterator<Item = String> {
    text.split(prefix)
        .skip(1)
        .filter_map(|remainder| remainder.split(|character| !is_variable_name_char(character)).next())
        .filter(|name| is_variable_name(name))
        .map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use serde_json::json;

    use super::*;

    /// Returns the required names, except those that are always required, separated by spaces.
    fn list_forwarded_variables(settings: Value, defined_names: &[&str]) -> String {
        let defined_names: Vec<_> = defined_names.iter().map(|&name| name.to_owned()).collect();
        let mut scanner = VariableScanner::new(&defined_names);
        scanner.scan_value("", &settings);

        let required_names = scanner.into_required_variables();
        required_names.iter().filter(|name| !SETUP_CATALOGUE.variables.always.contains(name)).join(" ")
    }

    #[test]
    fn every_form_of_variable_reference_is_found() {
        let codex = json!({"model_providers": {"custom": {"env_key": "a", "env_http_headers": {"X-Team": "B"}}}});
        assert_eq!(list_forwarded_variables(codex, &[]), "B a");

        let opencode = json!({"model": "groq/x", "provider": {"p": {"env": ["A"], "options": {"apiKey": "{env:B}"}}}});
        assert_eq!(list_forwarded_variables(opencode, &["GROQ_API_KEY", "STRIPE_API_KEY"]), "A B GROQ_API_KEY");

        assert_eq!(list_forwarded_variables(json!({"apiKeyHelper": "vault read $A ${B:-x}"}), &["A"]), "A B");
        assert_eq!(list_forwarded_variables(json!({"modelProviders": {"openai": [{"envKey": "A"}]}}), &[]), "A");
    }

    #[test]
    fn values_and_the_variables_of_other_servers_are_not_forwarded() {
        let settings = json!({
            "env": {"TOKEN": "SECRET", "PASSWORD": "pa$SWORD"},
            "model_providers": {"misconfigured": {"env_key": "sk-secret"}},
            "mcpServers": {"github": {"env": {"TOKEN": "${GITHUB_TOKEN}"}}},
        });

        assert_eq!(list_forwarded_variables(settings, &["GITHUB_TOKEN"]), "");
    }

    #[test]
    fn cloud_credentials_are_forwarded_only_if_an_agent_uses_that_provider() {
        assert_eq!(list_forwarded_variables(json!({}), &["AWS_PROFILE", "https_proxy"]), "https_proxy");

        let forwarded = list_forwarded_variables(json!({}), &["AWS_PROFILE", "CLAUDE_CODE_USE_BEDROCK"]);
        assert!(forwarded.contains("AWS_PROFILE"));

        for settings in [json!({"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}), json!({"model_provider": "amazon-bedrock"})]
        {
            assert_eq!(list_forwarded_variables(settings, &["AWS_PROFILE"]), "AWS_PROFILE");
        }
    }
}
