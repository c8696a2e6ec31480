//! Maps the keys that a model sends, including misspellings and synonyms, to the arguments of a tool.

use serde_json::{Map, Value};

/// Normalized keys, and the arguments that they may refer to. The first of those that the tool has is chosen.
const ARGUMENT_SYNONYMS: &[(&[&str], &[&str])] = &[
    (&["file", "filepath", "relevantfile"], &["files", "relevant_files", "paths"]),
    (&["allow", "allowed", "allowpath", "allowedfile"], &["allowed_paths"]),
    (&["donottouch", "donttouch", "notouchpath"], &["no_touch"]),
    (&["agent"], &["agent_id", "agent_ids"]),
    (&["job"], &["job_id"]),
    (&["session"], &["session_id"]),
    (&["workdir", "workingdir", "workingdirectory"], &["cwd"]),
];

/// An unknown key that contains one of these may have been intended to limit what a call changes.
const SCOPE_LIMITING_KEYWORDS: &[&str] = &[
    "allow", "apply", "deny", "dir", "dry", "except", "exclude", "file", "folder", "forbid", "glob", "ignore",
    "isolat", "keep", "only", "path", "preview", "protect", "sandbox", "scope", "skip", "touch",
];

/// Iterates over the names in the `properties` of a tool's schema.
pub fn list_argument_names(properties: &Value) -> impl Iterator<Item = &str> {
    properties.as_object().into_iter().flat_map(Map::keys).map(String::as_str)
}

/// Returns the argument in `properties` that `key` refers to: by its exact name, its normalized name or a synonym.
pub fn resolve_argument_name<'a>(key: &str, properties: &'a Value) -> Option<&'a str> {
    if let Some(name) = find_exact_name(key, properties) {
        return Some(name);
    }

    let normalized_key = normalize_key(key);
    if let Some(name) = list_argument_names(properties).find(|name| normalize_key(name) == normalized_key) {
        return Some(name);
    }

    let (_, candidates) = ARGUMENT_SYNONYMS.iter().find(|(synonyms, _)| synonyms.contains(&normalized_key.as_str()))?;
    candidates.iter().find_map(|candidate| find_exact_name(candidate, properties))
}

pub fn may_limit_scope(key: &str) -> bool {
    let normalized_key = normalize_key(key);
    SCOPE_LIMITING_KEYWORDS.iter().any(|keyword| normalized_key.contains(keyword))
}

fn find_exact_name<'a>(key: &str, properties: &'a Value) -> Option<&'a str> {
    list_argument_names(properties).find(|name| *name == key)
}

/// Converts `key` to lowercase, and removes its separators and its plural `s`.
fn normalize_key(key: &str) -> String {
    let lowercase_key = key.replace(['_', '-', ' '], "").to_lowercase();
    lowercase_key.strip_suffix('s').unwrap_or(&lowercase_key).to_owned()
}
