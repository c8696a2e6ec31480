//! Codex's sign-in and model provider.

use serde_json::{Map, Value, json};
use toml::Table;

use super::driver::CodexExecutable;
use super::exec::user_settings::CodexUserSettings;
use super::{get_codex_home, read_codex_settings};
use crate::agents::provider::probe::with_env_vars;
use crate::base::agent_error::AgentError;
use crate::base::failure::FailureKind;
use crate::base::json::replace_unpaired_surrogates;
use crate::config::{AgentDefinition, LimitKey, Settings};
use crate::launch::agent_paths::get_agent_env_var;
use crate::launch::builder::LaunchBuilder;
use crate::launch::{find_agent_program, resolve_token_refresh};
use crate::process::{self, Command};
use crate::project::Project;

const CREDENTIALS_STORE_KEY: &str = "cli_auth_credentials_store";

/// Whether `codex exec` would use an API key from the environment. Only `CODEX_API_KEY` overrides stored credentials.
pub fn uses_api_key(agent: &AgentDefinition) -> bool {
    get_agent_env_var(agent, "CODEX_API_KEY").is_some()
        || (get_agent_env_var(agent, "OPENAI_API_KEY").is_some() && !may_have_stored_credentials(agent))
}

fn may_have_stored_credentials(agent: &AgentDefinition) -> bool {
    if get_codex_home(agent).join("auth.json").exists() {
        return true;
    }

    let settings = read_codex_settings(agent);
    matches!(settings.get(CREDENTIALS_STORE_KEY).and_then(toml::Value::as_str), Some("keyring" | "auto"))
}

/// The adapter uses an API key only by signing in with it. The `ephemeral` store keeps that sign-in from overwriting
/// the user's credentials on disk.
pub fn configure_api_key_sign_in(overrides: &mut Table, builder: &mut LaunchBuilder) {
    let agent = &builder.inputs.agent;
    if uses_api_key(agent) && get_agent_env_var(agent, "DEFAULT_AUTH_REQUEST").is_none() {
        overrides.insert(CREDENTIALS_STORE_KEY.into(), "ephemeral".into());
        builder.set_env_var("DEFAULT_AUTH_REQUEST", json!({"methodId": "api-key"}).to_string());
    }
}

/// The adapter offers an unlisted `model` only if the thread starts with it, so this sets it in `CODEX_CONFIG`.
pub fn build_unlisted_model_env(agent: &AgentDefinition, model: &str) -> Option<Vec<(String, String)>> {
    let user_settings = CodexUserSettings::load(agent);
    // A custom catalogue is authoritative even for a custom provider.
    if !user_settings.has_custom_provider || user_settings.has_custom_catalogue {
        return None;
    }

    let mut config: Map<String, Value> = match get_agent_env_var(agent, "CODEX_CONFIG") {
        // An invalid value is not replaced, since that would silently drop the user's settings.
        Some(json) => serde_json::from_str(&replace_unpaired_surrogates(&json)).ok()?,
        None => Map::new(),
    };
    config.insert("model".into(), model.into());
    Some(vec![("CODEX_CONFIG".into(), json!(config).to_string())])
}

/// The adapter reports invalid Codex settings as a missing sign-in. `codex login status` distinguishes the two.
///
/// Returns `None` if that command cannot be run, in which case the adapter's error stands.
pub async fn diagnose_invalid_settings(
    agent: &AgentDefinition,
    settings: &Settings,
    project: &Project,
) -> Option<AgentError> {
    let adapter = find_agent_program(agent, project).ok()?;
    let codex = CodexExecutable::find(agent, project, &adapter).ok()?;
    let program = process::find_program(codex.path.to_str()?, &project.root).ok()?;

    // The command runs outside the project, whose settings are not trusted.
    let working_directory = project.state_directory.create_state_subdirectory("launch").ok()?;
    let command = Command::new(&program, &working_directory).args(codex.leading_args).args(["login", "status"]);
    let output = with_env_vars(command, &agent.env)
        .with_sign_in(resolve_token_refresh(agent), &project.state_directory)
        .output(settings.get_duration_limit(LimitKey::OperationTimeout))
        .await
        .ok()?;

    let error = AgentError::from_log(&output.stderr_tail, false);
    (error.kind() == FailureKind::ConfigInvalid).then_some(error)
}
