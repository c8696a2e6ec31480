//! Path patterns relative to a project: which paths they match, and whether two can match the same path.

use std::path::Path;

use globset::{Glob, GlobBuilder, GlobSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::error::PathArgumentError;
use super::{Project, repo_path};
use crate::base::failure::Result;

pub(super) const MAX_PATTERNS: usize = 1_000;
pub(super) const MAX_PATTERN_BYTES: usize = 4_096;
const WILDCARD_CHARS: [char; 4] = ['*', '?', '[', '{'];

/// The default file systems of macOS and Windows treat `Src` and `src` as the same directory.
const IS_CASE_INSENSITIVE: bool = cfg!(any(target_os = "macos", windows));

/// Files, directories and globs, relative to a project. A pattern that matches a directory also matches its
/// descendants.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct PathPatterns {
    texts: Vec<String>,
    /// Compiled from the `texts` that have a wildcard.
    globs: GlobSet,
}

impl PathPatterns {
    /// Validates and normalizes `patterns`, the value of the argument `argument_name`.
    pub fn new(project: &Project, argument_name: &str, patterns: &[String]) -> Result<Self> {
        Self::parse_patterns(project, patterns).map_err(|error| error.into_failure(argument_name))
    }

    fn parse_patterns(project: &Project, patterns: &[String]) -> Result<Self, PathArgumentError> {
        if patterns.len() > MAX_PATTERNS {
            return Err(PathArgumentError::TooManyPatterns { pattern_count: patterns.len() });
        }
        if let Some(pattern) = patterns.iter().find(|pattern| pattern.len() > MAX_PATTERN_BYTES) {
            return Err(PathArgumentError::PatternTooLong { byte_count: pattern.len() });
        }

        let mut texts = Vec::new();
        for pattern in patterns {
            for normalized in normalize_pattern(project, pattern)? {
                if !texts.contains(&normalized) {
                    texts.push(normalized);
                }
            }
        }

        Ok(Self::try_from(texts)?)
    }

    pub fn texts(&self) -> &[String] {
        &self.texts
    }

    pub fn is_match(&self, path: &str) -> bool {
        if self.is_match_unnormalized(path) {
            return true;
        }

        let nfc_path = repo_path::normalize_nfc(path.as_bytes(), repo_path::IS_NORMALIZATION_INSENSITIVE);
        *nfc_path != *path.as_bytes() && self.is_match_unnormalized(&repo_path::to_string_lossy(&nfc_path))
    }

    fn is_match_unnormalized(&self, path: &str) -> bool {
        let ancestors = path.match_indices('/').map(|(end, _)| &path[..end]);
        [".", path].into_iter().chain(ancestors).any(|candidate| {
            self.texts.iter().any(|text| is_same_name(text, candidate))
                || (candidate != "." && self.globs.is_match(candidate))
        })
    }
}

impl TryFrom<Vec<String>> for PathPatterns {
    type Error = globset::Error;

    fn try_from(texts: Vec<String>) -> Result<Self, Self::Error> {
        let mut globs = GlobSet::builder();
        for text in texts.iter().filter(|text| has_wildcard(text)) {
            // Web frameworks name directories `[id]`, so brackets match both literally and as a character class.
            globs.add(compile_glob(&escape_brackets(text))?);
            if let Ok(glob_with_classes) = compile_glob(text) {
                globs.add(glob_with_classes);
            }
        }
        Ok(Self { globs: globs.build()?, texts })
    }
}

impl From<PathPatterns> for Vec<String> {
    fn from(patterns: PathPatterns) -> Self {
        patterns.texts
    }
}

/// Makes `pattern` relative to the project's root. A symlink gives two patterns: its target and itself.
fn normalize_pattern(project: &Project, pattern: &str) -> Result<Vec<String>, PathArgumentError> {
    let trimmed = if cfg!(windows) { pattern.trim().replace('\\', "/") } else { pattern.trim().to_owned() };
    if trimmed.is_empty() {
        return Err(PathArgumentError::EmptyPattern);
    }

    // The root is stripped first, because brackets in its path are not wildcards.
    let text = Path::new(&trimmed).strip_prefix(&project.root).ok().and_then(Path::to_str).unwrap_or(&trimmed);
    let (literal_prefix, glob_suffix) = split_at_wildcard(text);
    let glob_components = glob_suffix.split('/').filter(|component| !matches!(*component, "" | ".")).collect_vec();
    if glob_components.iter().any(|component| can_match_parent_directory(component)) {
        return Err(project.outside_project_error(pattern));
    }

    let literal_prefix = if literal_prefix.is_empty() && text.starts_with('/') { "/" } else { literal_prefix };
    let Some(resolved_prefix) = project.resolve_project_path(literal_prefix) else {
        return Err(project.outside_project_error(pattern));
    };

    let mut normalized = vec![join_components(resolved_prefix.as_str(), &glob_components)];
    if glob_components.is_empty() {
        normalized.extend(normalize_symlink_path(project, literal_prefix));
    }
    Ok(normalized)
}

/// Whether the glob `component` is `..`, or has it as an alternative in braces.
fn can_match_parent_directory(component: &str) -> bool {
    component.split(['{', ',', '}']).contains("..")
}

/// If `path` is a symlink inside the project, returns its path relative to the root, with only its parent resolved.
fn normalize_symlink_path(project: &Project, path: &str) -> Option<String> {
    let absolute_path = project.root.join(path.trim_end_matches('/'));
    if !absolute_path.is_symlink() {
        return None;
    }

    let parent = project.resolve_project_path(absolute_path.parent()?)?;
    Some(join_components(parent.as_str(), &[&absolute_path.file_name()?.to_string_lossy()]))
}

fn join_components(prefix: &str, components: &[&str]) -> String {
    if prefix == "." && !components.is_empty() {
        components.join("/")
    } else {
        [&[prefix], components].concat().join("/")
    }
}

fn escape_brackets(glob: &str) -> String {
    glob.split('[').map(|segment| segment.replace(']', "[]]")).join("[[]")
}

fn compile_glob(text: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(text)
        .literal_separator(true)
        .backslash_escape(false)
        .empty_alternates(true)
        .case_insensitive(IS_CASE_INSENSITIVE)
        .build()
}

fn has_wildcard(text: &str) -> bool {
    text.contains(WILDCARD_CHARS)
}

fn is_same_name(left: &str, right: &str) -> bool {
    left == right || (IS_CASE_INSENSITIVE && left.to_lowercase() == right.to_lowercase())
}

/// Splits `pattern` before its first component that has a wildcard. The separator belongs to neither part.
pub fn split_at_wildcard(pattern: &str) -> (&str, &str) {
    let Some(wildcard_index) = pattern.find(WILDCARD_CHARS) else { return (pattern, "") };
    match pattern[..wildcard_index].rfind('/') {
        Some(separator_index) => (&pattern[..separator_index], &pattern[separator_index + 1..]),
        None => ("", pattern),
    }
}

/// Whether some path may match both patterns. It can return a false positive, but no false negative.
pub fn patterns_overlap(left: &str, right: &str) -> bool {
    split_leading_components(left).zip(split_leading_components(right)).all(|(left_component, right_component)| {
        is_same_name(left_component, right_component) || components_overlap(left_component, right_component)
    })
}

/// Returns the components of `pattern` before the first one that can match several path components.
fn split_leading_components(pattern: &str) -> impl Iterator<Item = &str> {
    pattern.split('/').filter(|component| *component != ".").take_while(|component| !spans_directories(component))
}

/// Whether `component` has `**`, or part of a brace group that contains a `/`.
fn spans_directories(component: &str) -> bool {
    component.contains("**") || component.matches('{').count() != component.matches('}').count()
}

/// Whether some file name may match both of two different components.
fn components_overlap(left: &str, right: &str) -> bool {
    match (has_wildcard(left), has_wildcard(right)) {
        (false, false) => false,
        (true, false) => may_match_name(left, right),
        (false, true) => may_match_name(right, left),
        (true, true) => {
            let (left_prefix, left_suffix) = get_literal_affixes(left);
            let (right_prefix, right_suffix) = get_literal_affixes(right);
            (left_prefix.starts_with(&right_prefix) || right_prefix.starts_with(&left_prefix))
                && (left_suffix.ends_with(&right_suffix) || right_suffix.ends_with(&left_suffix))
        }
    }
}

/// Returns true if `glob` matches `name` or is invalid.
fn may_match_name(glob: &str, name: &str) -> bool {
    PathPatterns::try_from(vec![glob.to_owned()]).map_or(true, |patterns| patterns.is_match(name))
}

/// Returns the text before the first wildcard of `glob` and the text after the last, in lowercase.
fn get_literal_affixes(glob: &str) -> (String, String) {
    let mut literals = glob.split(['*', '?', '[', ']', '{', '}']).map(str::to_lowercase);
    let prefix = literals.next().unwrap_or_default();
    let suffix = literals.next_back().unwrap_or_default();
    (prefix, suffix)
}
