//! Gives a worker and its checks the user's package registry configs, without the tokens in them.

use std::io;
use std::path::{Path, PathBuf};

use super::registry_tokens::strip_tokens;
use crate::launch::LaunchInputs;
use crate::launch::agent_paths::{resolve_path_patterns, try_read_settings_text};
use crate::sandbox::{PathRule, PathRules};

/// Each path pattern, with the environment variable that overrides the path, if its tool has one.
const REGISTRY_CONFIG_FILES: &[(&str, Option<&str>)] = &[
    ("~/.npmrc", Some("npm_config_userconfig")),
    ("${NPM_CONFIG_USERCONFIG:-}", Some("NPM_CONFIG_USERCONFIG")),
    ("${npm_config_userconfig:-}", Some("npm_config_userconfig")),
    ("${XDG_CONFIG_HOME:-~/.config}/pnpm/rc", None),
    ("${XDG_CONFIG_HOME:-~/.config}/pnpm/auth.ini", None),
    ("~/.yarnrc", None),
    ("~/.yarnrc.yml", None),
    ("~/.bunfig.toml", None),
    ("${CARGO_HOME:-~/.cargo}/config.toml", None),
    ("${CARGO_HOME:-~/.cargo}/credentials.toml", None),
    ("${CARGO_HOME:-~/.cargo}/credentials", None),
    ("~/.pip/pip.conf", Some("PIP_CONFIG_FILE")),
    ("~/Library/Application Support/pip/pip.conf", Some("PIP_CONFIG_FILE")),
    ("${XDG_CONFIG_HOME:-~/.config}/pip/pip.conf", Some("PIP_CONFIG_FILE")),
    ("${PIP_CONFIG_FILE:-}", Some("PIP_CONFIG_FILE")),
    ("${XDG_CONFIG_HOME:-~/.config}/uv/uv.toml", Some("UV_CONFIG_FILE")),
    ("${UV_CONFIG_FILE:-}", Some("UV_CONFIG_FILE")),
    ("${XDG_CONFIG_HOME:-~/.config}/go/env", Some("GOENV")),
    ("~/Library/Application Support/go/env", Some("GOENV")),
    ("~/.m2/settings.xml", None),
    ("${GRADLE_USER_HOME:-~/.gradle}/gradle.properties", None),
];

/// A config file that holds a token, and a copy without it.
pub struct RedactedConfig {
    pub original_path: PathBuf,
    pub redacted_path: PathBuf,
    pub override_env_var: Option<&'static str>,
}

/// Adds a rule for each registry config: read-only if it holds no token, and otherwise hidden. Returns a redacted copy
/// of each hidden one.
pub fn redact_registry_configs(inputs: &LaunchInputs, rules: &mut PathRules) -> io::Result<Vec<RedactedConfig>> {
    let mut redacted_configs = Vec::new();

    for &(pattern, override_env_var) in REGISTRY_CONFIG_FILES {
        let Some(path) = resolve_path_patterns(&[pattern], &inputs.agent, Path::new("")).pop() else { continue };
        let is_hidden = path.ancestors().any(|ancestor| rules.get(ancestor) == Some(&PathRule::HiddenDirectory));
        if !path.is_file() || is_hidden {
            continue;
        }

        let text = match try_read_settings_text(&path) {
            Ok(text) => text,
            // The file may hold a token, so it is hidden with no copy.
            Err(error) => {
                tracing::warn!(%error, "hiding a registry config that cannot be redacted");
                rules.insert(path, PathRule::HiddenFile);
                continue;
            }
        };
        let redacted_text = strip_tokens(pattern, &text);
        if redacted_text == text {
            rules.insert(path, PathRule::ReadOnly);
            continue;
        }

        rules.insert(path.clone(), PathRule::HiddenFile);
        let redacted_path = inputs.project.state_directory.write_content_addressed_file("registry", &redacted_text)?;
        redacted_configs.push(RedactedConfig { original_path: path, redacted_path, override_env_var });
    }
    Ok(redacted_configs)
}
