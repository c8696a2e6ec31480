//! The access rules of a sandbox, independent of the program that enforces them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathRule {
    Writable,
    ReadOnly,
    HiddenFile,
    HiddenDirectory,
    /// Writable, and the writes are discarded on exit. Requires a sandbox program that supports overlays.
    TemporaryOverlay,
    /// Like `TemporaryOverlay`, but initially empty. Requires a sandbox program that can mount.
    EmptyTmpfs,
}

/// Rules by resolved path. A directory sorts before its descendants, so the rule of a file's nearest ancestor is
/// applied last and takes effect. A file that no rule covers is writable.
pub type PathRules = BTreeMap<PathBuf, PathRule>;

/// Returns the writable ancestors of the paths that are not writable. The sandbox must prevent renaming them, which
/// would move such a path away from its location.
pub fn find_pinned_directories(rules: &PathRules) -> BTreeSet<&Path> {
    rules
        .iter()
        .filter(|(_, rule)| **rule != PathRule::Writable)
        .flat_map(|(path, _)| path.ancestors().skip(1))
        .filter(|directory| find_effective_rule(rules, directory) == Some(PathRule::Writable))
        .collect()
}

fn find_effective_rule(rules: &PathRules, path: &Path) -> Option<PathRule> {
    path.ancestors().find_map(|ancestor| rules.get(ancestor)).copied()
}

/// The project's path contains characters that are special in a Seatbelt profile.
#[cfg(test)]
pub fn build_sample_rules() -> PathRules {
    [
        ("/p\")/.git", PathRule::ReadOnly),
        ("/p\")/.env", PathRule::HiddenFile),
        ("/p\")", PathRule::Writable),
        ("/h/.ssh", PathRule::HiddenDirectory),
        ("/", PathRule::ReadOnly),
    ]
    .map(|(path, rule)| (path.into(), rule))
    .into()
}
