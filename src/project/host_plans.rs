//! Recognizes the plan files that hosts write outside the project.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use super::{expand_home, resolve_path};

/// Matches the files in the hosts' plan directories, relative to the home directory.
const PLAN_DIRECTORIES_GLOB: &str =
    "{.claude,.codex,.cursor,.gemini/tmp/*,.gemini/tmp/*/*,.local/share/opencode}/plans/**";

/// The plan and home directories are resolved too, because either may be a symlink, as with managed dotfiles.
pub fn is_host_plan_file(resolved_path: &Path) -> bool {
    is_in_claude_plan_directory(resolved_path) || is_in_default_plan_directory(resolved_path)
}

fn is_in_claude_plan_directory(resolved_path: &Path) -> bool {
    let config_directory =
        std::env::var_os("CLAUDE_CONFIG_DIR").map_or_else(|| expand_home("~/.claude"), PathBuf::from);
    resolve_path(&config_directory.join("plans")).is_some_and(|directory| resolved_path.starts_with(directory))
}

fn is_in_default_plan_directory(resolved_path: &Path) -> bool {
    let Some(home) = resolve_path(&expand_home("~")) else { return false };
    let Ok(relative_path) = resolved_path.strip_prefix(home) else { return false };

    let glob = GlobBuilder::new(PLAN_DIRECTORIES_GLOB).literal_separator(true).build().expect("the glob is valid");
    glob.compile_matcher().is_match(relative_path)
}
