//! Finds the paths in a tool's input, whose schema differs between agents.

use std::path::{Component, Path};

use serde_json::Value;

/// The last word of a key whose value is a path or a list of paths, as in `file_path`, `targetFile` and `dirs`.
const PATH_KEY_SUFFIXES: &[&str] =
    &["path", "filepath", "file", "filename", "dir", "directory", "directories", "folder"];
/// The keys for the source and the destination of a move.
const MOVE_KEYS: &[&str] = &["source", "src", "destination", "dest"];
/// No operating system accepts a longer path.
const MAX_PATH_BYTES: usize = 32 * 1024;

#[derive(Default)]
pub struct InputPaths {
    /// The values of the keys that denote paths.
    pub explicit_paths: Vec<String>,
    /// The values of other keys that, interpreted as paths, would escape the agent's working directory.
    pub possible_paths: Vec<String>,
}

impl InputPaths {
    pub fn from_input(input: &Value) -> Self {
        let mut paths = Self::default();
        paths.collect_paths("", input);
        paths
    }

    fn collect_paths(&mut self, key: &str, value: &Value) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(key, value)| self.collect_paths(key, value)),
            Value::Array(items) => items.iter().for_each(|item| self.collect_paths(key, item)),
            Value::String(text) if text.is_empty() => {}
            Value::String(text) if is_path_key(key) => {
                self.explicit_paths.push(parse_file_url(text).unwrap_or_else(|| text.clone()))
            }
            Value::String(text) => {
                self.possible_paths.extend(text.split_whitespace().filter_map(parse_file_url));
                if text.len() <= MAX_PATH_BYTES && may_escape_directory(Path::new(text)) {
                    self.possible_paths.push(text.clone());
                }
            }
            _ => {}
        }
    }
}

fn is_path_key(key: &str) -> bool {
    let last_word = get_last_word(key).to_lowercase();
    let singular = last_word.strip_suffix('s').unwrap_or(&last_word);
    PATH_KEY_SUFFIXES.contains(&last_word.as_str())
        || PATH_KEY_SUFFIXES.contains(&singular)
        || key == "fileName"
        || MOVE_KEYS.contains(&key)
}

/// Returns the last word of a `key` in snake case, kebab case or camel case.
fn get_last_word(key: &str) -> &str {
    let has_lowercase = key.contains(char::is_lowercase);
    let boundary =
        key.rfind(|character: char| matches!(character, '_' | '-') || (has_lowercase && character.is_uppercase()));
    key[boundary.unwrap_or(0)..].trim_start_matches(['_', '-'])
}

/// Returns the path of a `file:` URL. A URL with no local path yields `/`, which is outside every project.
fn parse_file_url(text: &str) -> Option<String> {
    const SCHEME_PREFIX: &str = "file:/";
    if !text.get(..SCHEME_PREFIX.len())?.eq_ignore_ascii_case(SCHEME_PREFIX) {
        return None;
    }

    let path = url::Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
    Some(path.map_or_else(|| "/".into(), |path| path.to_string_lossy().into_owned()))
}

fn may_escape_directory(path: &Path) -> bool {
    if path.starts_with("~") || path.components().any(|component| component == Component::ParentDir) {
        return true;
    }
    if !path.has_root() {
        return false;
    }

    // A search pattern such as `/api/users` is not treated as a path, since `/api` does not exist.
    match path.ancestors().filter(|ancestor| ancestor.file_name().is_some()).last() {
        Some(top_level_path) => top_level_path.to_string_lossy().contains('*') || top_level_path.exists(),
        None => path.as_os_str() == "/",
    }
}
