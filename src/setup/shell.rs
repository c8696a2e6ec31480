//! Builds the command that adds a directory to the user's PATH. The bridge never edits shell startup files itself.

use std::env;
use std::path::{Path, PathBuf};

use crate::config::get_env_var;
use crate::project::expand_home;

/// Returns `~/.local/bin`, which is writable without root and is already on many users' PATH.
pub fn get_user_bin_directory() -> PathBuf {
    expand_home("~/.local").join("bin")
}

/// Returns whether the paths are equal, or both exist and have the same canonical form.
pub fn is_same_file(left: &Path, right: &Path) -> bool {
    if left == right {
        return true;
    }
    let Ok(canonical_left) = dunce::canonicalize(left) else { return false };
    dunce::canonicalize(right).is_ok_and(|canonical_right| canonical_left == canonical_right)
}

pub fn is_on_path(directory: &Path) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|entry| is_same_file(&entry, directory))
}

/// Returns instructions for adding the directory of `program` to PATH, or `None` if it is already on PATH.
pub fn format_path_advice(program: &Path) -> Option<String> {
    let directory = program.parent().filter(|directory| !is_on_path(directory))?;
    let shell_path = get_env_var("SHELL").unwrap_or_default();
    let shell_name = shell_path.rsplit('/').next()?;

    let command = format_add_to_path_command(&directory.to_string_lossy(), env::consts::OS, shell_name);
    let directory = directory.display();
    Some(format!("{directory} is not on PATH. Run this once, and open a new terminal:\n  {command}"))
}

fn format_add_to_path_command(directory: &str, os: &str, shell_name: &str) -> String {
    let startup_file = match (os, shell_name) {
        ("windows", _) => return format_powershell_path_command(directory),
        (_, "fish") => return format!("fish_add_path {}", shell_words::quote(directory)),
        (_, "zsh") => "~/.zshrc",
        ("macos", "bash") => "~/.bash_profile",
        (_, "bash") => "~/.bashrc",
        _ => "~/.profile",
    };

    let export_line = format!("export PATH={}:\"$PATH\"", shell_words::quote(directory));
    format!("echo {} >> {startup_file}", shell_words::quote(&export_line))
}

fn format_powershell_path_command(directory: &str) -> String {
    let escaped_directory = directory.replace('\'', "''");
    let current_value = "[Environment]::GetEnvironmentVariable('Path', 'User')";
    format!("[Environment]::SetEnvironmentVariable('Path', '{escaped_directory};' + {current_value}, 'User')")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_command_uses_the_syntax_of_each_shell() {
        assert_eq!(
            format_add_to_path_command("/h/bin", "macos", "zsh"),
            r#"echo 'export PATH=/h/bin:"$PATH"' >> ~/.zshrc"#
        );
        assert!(format_add_to_path_command("/h/bin", "macos", "bash").ends_with("~/.bash_profile"));
        assert_eq!(format_add_to_path_command("/my h/bin", "linux", "fish"), "fish_add_path '/my h/bin'");
        assert!(format_add_to_path_command(r"C:\O'Neil", "windows", "").contains(r"'C:\O''Neil;' + "));
    }
}
