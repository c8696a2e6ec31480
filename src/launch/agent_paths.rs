//! Resolves the paths of an agent's files on this machine, and reads its settings files.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use itertools::Itertools;

use crate::base::json::replace_unpaired_surrogates;
use crate::base::not_found::ignore_not_found;
use crate::config::{self, AgentDefinition};
use crate::project::{Project, expand_home, resolve_path};

const MAX_SETTINGS_BYTES: u64 = 16 * 1024 * 1024;

/// A file's size in bytes and its mtime.
type FileStamp = (u64, SystemTime);

/// The paths of [`AgentDefinition::files`], with symlinks resolved. They need not exist.
#[derive(Debug, Default)]
pub struct AgentPaths {
    pub state_directories: Vec<PathBuf>,
    pub settings_paths: Vec<PathBuf>,
    pub sign_in_paths: Vec<PathBuf>,
}

impl AgentPaths {
    pub fn from_agent(agent: &AgentDefinition) -> Self {
        let state_directories = resolve_path_patterns(&agent.files.state, agent, Path::new(""));
        let base_directory = state_directories.first().cloned().unwrap_or_default();
        Self {
            settings_paths: resolve_path_patterns(&agent.files.settings, agent, &base_directory),
            sign_in_paths: resolve_path_patterns(&agent.files.sign_in, agent, &base_directory),
            state_directories,
        }
    }

    /// Joins `name` to the agent's first state directory. Returns an empty path if it has none.
    pub fn join_state_directory(&self, name: &str) -> PathBuf {
        self.state_directories.first().map_or_default(|directory| directory.join(name))
    }

    /// Returns the stamp of each settings and sign-in path, and of each entry of those that are directories. The stamps
    /// only detect changes, so an inaccessible path counts as missing until it becomes accessible.
    pub fn collect_file_stamps(&self, agent: &AgentDefinition, project: &Project) -> Vec<Option<FileStamp>> {
        let local_settings_paths = list_local_settings_paths(agent, project);

        let mut stamps = Vec::new();
        for path in itertools::chain!(&self.settings_paths, &self.sign_in_paths, &local_settings_paths) {
            stamps.push(get_file_stamp(path));
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            stamps.extend(entries.map(|entry| entry.path()).sorted().map(|path| get_file_stamp(&path)));
        }
        stamps
    }
}

fn get_file_stamp(path: &Path) -> Option<FileStamp> {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

pub fn list_local_settings_paths(agent: &AgentDefinition, project: &Project) -> Vec<PathBuf> {
    agent.files.local_settings.iter().map(|path| project.cwd.join(path)).collect()
}

/// Returns the value that the environment variable `name` has in the agent's process.
pub fn get_agent_env_var(agent: &AgentDefinition, name: &str) -> Option<String> {
    agent.env.get(name).cloned().or_else(|| config::get_env_var(name))
}

pub fn resolve_home_directory() -> Option<PathBuf> {
    resolve_path(&std::env::home_dir()?)
}

/// Expands variables and `~` in `patterns`, joins them to `base_directory` and resolves symlinks. Omits a pattern that
/// does not yield an absolute path.
pub fn resolve_path_patterns(
    patterns: &[impl AsRef<str>],
    agent: &AgentDefinition,
    base_directory: &Path,
) -> Vec<PathBuf> {
    patterns
        .iter()
        .filter_map(|pattern| expand_leading_env_var(pattern.as_ref(), |name| get_agent_env_var(agent, name)))
        .map(|path| base_directory.join(expand_home(&path)))
        .filter(|path| path.is_absolute())
        .filter_map(|path| resolve_path(&path))
        .collect()
}

/// Expands a leading `${NAME:-default}` in `pattern`. Returns `None` if it expands to the empty string.
fn expand_leading_env_var(pattern: &str, get_env_var: impl Fn(&str) -> Option<String>) -> Option<String> {
    let Some((expression, suffix)) = pattern.strip_prefix("${").and_then(|pattern| pattern.split_once('}')) else {
        return Some(pattern.to_owned());
    };

    let (name, default) = expression.split_once(":-").unwrap_or((expression, ""));
    let value = get_env_var(name).unwrap_or_else(|| default.to_owned());
    (!value.is_empty()).then(|| value + suffix)
}

/// Returns the text of a settings file, which is empty if it does not exist. Only a regular file is read, since a
/// symlink in the repository may point to a pipe or a device that never reaches its end.
pub fn try_read_settings_text(path: &Path) -> io::Result<String> {
    let metadata = match ignore_not_found(fs_err::metadata(path)) {
        Ok(Some(metadata)) if metadata.is_file() => metadata,
        Err(error) if error.kind() != io::ErrorKind::NotADirectory => return Err(error),
        _ => return Ok(String::new()),
    };
    if metadata.len() > MAX_SETTINGS_BYTES {
        let message = format!("{} is larger than {MAX_SETTINGS_BYTES} bytes", path.display());
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }

    Ok(String::from_utf8_lossy(&fs_err::read(path)?).trim_start_matches('\u{feff}').to_owned())
}

/// Like [`try_read_settings_text`], but logs an error and returns an empty string. This is for a file that the agent or
/// build tool also reads, as the same user, and reports itself.
pub fn read_settings_text(path: &Path) -> String {
    try_read_settings_text(path).unwrap_or_else(|error| {
        tracing::warn!(%error, "failed to read a settings file");
        String::new()
    })
}

/// Parses JSON with comments. Returns `None` unless `text` is a valid object.
pub fn parse_jsonc_object(text: &str) -> Option<serde_json::Value> {
    let root = jsonc_parser::cst::CstRootNode::parse(&replace_unpaired_surrogates(text), &Default::default()).ok()?;
    root.to_serde_value().filter(serde_json::Value::is_object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variable_overrides_its_default_and_an_empty_expansion_is_omitted() {
        let get_env_var = |name: &str| (name == "SET").then(|| "/set".to_owned());
        let expanded = ["${SET:-~}/a", "${UNSET:-~/b}/a", "${UNSET:-}/a", "a"]
            .map(|pattern| expand_leading_env_var(pattern, get_env_var));
        assert_eq!(expanded.each_ref().map(Option::as_deref), [Some("/set/a"), Some("~/b/a"), None, Some("a")]);
    }
}
