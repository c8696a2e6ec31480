//! A deny glob for secrets that are created during a turn. On Linux, Codex expands it before each command.
//!
//! Codex supports no exceptions to a glob, and runs no command if the expansion fails, so the glob is adapted to the
//! project's current files.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet};

use crate::launch::LaunchInputs;
use crate::project::contains_home_directory;

const MAX_SCAN_DEPTH: u32 = 4;
/// Above these limits, the expansion would slow every command.
const MAX_SCANNED_ENTRIES: usize = 20_000;
const MAX_MATCHES: usize = 200;

pub struct SecretGlob {
    pub pattern: String,
    /// The number of directory levels of the project that Codex scans for matches.
    pub scan_depth: u32,
}

impl SecretGlob {
    /// Returns `None` if no pattern remains or the project cannot be scanned.
    pub fn build(inputs: &LaunchInputs) -> Option<Self> {
        let name_patterns: Vec<_> = inputs
            .secret_patterns
            .iter()
            .filter(|(pattern, is_secret)| *is_secret && !pattern.contains(['/', ',']))
            .map(|(pattern, _)| pattern.as_str())
            .collect();
        let globs: Vec<_> = name_patterns.iter().map(|pattern| Glob::new(pattern).ok()).collect::<Option<_>>()?;
        let glob_set = GlobSet::new(globs).ok()?;

        let root = &inputs.project.root;
        if contains_home_directory(root) {
            return None;
        }
        let (matching_files, scan_depth) = find_matching_files(inputs, &glob_set);

        // For each of `name_patterns`, the names of the source files that it would wrongly hide.
        let mut source_names = vec![Vec::new(); name_patterns.len()];
        for path in matching_files.iter().filter(|path| is_source_file(path, inputs)) {
            let Some(name) = path.file_name().and_then(|name| name.to_str()) else { continue };
            for pattern_index in glob_set.matches(name) {
                source_names[pattern_index].push(name);
            }
        }

        let narrowed_patterns: Vec<_> = name_patterns
            .iter()
            .zip(source_names)
            .filter_map(|(pattern, names)| narrow_pattern(pattern, &names))
            .collect();
        if scan_depth == 0 || narrowed_patterns.is_empty() {
            return None;
        }

        let pattern = format!("{}/**/{{{}}}", globset::escape(&root.to_string_lossy()), narrowed_patterns.join(","));
        Some(Self { pattern, scan_depth })
    }
}

fn is_source_file(path: &Path, inputs: &LaunchInputs) -> bool {
    !path.iter().any(|component| component == "node_modules")
        && !inputs.iter_all_secrets().any(|secret| path.starts_with(secret))
}

/// Scans the project breadth-first. Returns the number of levels that were scanned completely, within the limits and
/// without an error, and the matches on those levels.
fn find_matching_files(inputs: &LaunchInputs, glob_set: &GlobSet) -> (Vec<PathBuf>, u32) {
    let mut matches = Vec::new();
    let mut directories = vec![inputs.project.root.clone()];
    let mut entry_count = 0;

    for depth in 0..MAX_SCAN_DEPTH {
        let mut level_matches = Vec::new();
        for directory in std::mem::take(&mut directories) {
            // Codex cannot hide a file inside a directory that it already hides.
            if inputs.iter_all_secrets().any(|secret| *secret == directory) {
                return (matches, depth);
            }
            let Ok(entries) = fs::read_dir(directory) else { return (matches, depth) };

            for entry in entries.flatten() {
                entry_count += 1;
                if entry_count > MAX_SCANNED_ENTRIES || matches.len() + level_matches.len() > MAX_MATCHES {
                    return (matches, depth);
                }

                if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                    directories.push(entry.path());
                } else if glob_set.is_match(entry.file_name()) {
                    level_matches.push(entry.path());
                }
            }
        }
        matches.extend(level_matches);
    }
    (matches, MAX_SCAN_DEPTH)
}

/// Restricts the first character of the first `*` in `pattern`, so that the pattern matches none of `excluded_names`.
/// Returns `None` if that is not possible.
fn narrow_pattern(pattern: &str, excluded_names: &[&str]) -> Option<String> {
    if excluded_names.is_empty() {
        return Some(pattern.to_owned());
    }

    let (prefix, suffix) = pattern.split_once('*')?;
    let mut excluded_characters = BTreeSet::new();
    for name in excluded_names {
        let character = name.strip_prefix(prefix)?.chars().next()?;
        if !character.is_ascii_alphanumeric() && character != '.' {
            return None;
        }
        excluded_characters.insert(character);
    }

    Some(format!("{prefix}[!{}]*{suffix}", String::from_iter(excluded_characters)))
}

#[cfg(test)]
mod tests {
    use super::narrow_pattern;

    #[test]
    fn a_pattern_is_narrowed_to_exclude_matching_source_files() {
        assert_eq!(narrow_pattern(".env.*", &[".env.example", ".env.d.ts"]).as_deref(), Some(".env.[!de]*"));
        assert_eq!(narrow_pattern("*.pem", &["ca.pem"]).as_deref(), Some("[!c]*.pem"));
        assert_eq!(narrow_pattern(".npmrc", &[".npmrc"]), None);
        assert_eq!(narrow_pattern("*.key", &[]).as_deref(), Some("*.key"));
    }
}
