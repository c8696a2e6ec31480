//! Resolves symlinks, `..` and `~` in paths that need not exist.

use std::path::{Component, Path, PathBuf};

/// The number of symlinks that Linux follows in one path before it reports a loop.
const MAX_SYMLINKS: u32 = 40;

/// Replaces a leading `~` in `path`, a value from a settings file, with the home directory.
pub fn expand_home(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        (Ok(relative_path), Some(home)) => home.join(relative_path),
        _ => path.into(),
    }
}

/// Whether `directory` is the home directory or an ancestor of it. That is true of a dotfiles repository, and of the
/// working directory in which a desktop host starts its servers. Neither is a project.
pub fn contains_home_directory(directory: &Path) -> bool {
    std::env::home_dir().and_then(|home| resolve_path(&home)).is_some_and(|home| home.starts_with(directory))
}

/// Resolves `path` as the operating system would, even if its last components do not exist yet. Returns `None` for a
/// symlink loop or a path that contains NUL.
pub fn resolve_path(path: &Path) -> Option<PathBuf> {
    if path.as_os_str().as_encoded_bytes().contains(&0) {
        return None;
    }
    if let Ok(resolved) = dunce::canonicalize(path) {
        return Some(resolved);
    }

    let mut remaining_symlinks = MAX_SYMLINKS;
    follow_symlinks(&std::path::absolute(path).ok()?, &mut remaining_symlinks)
}

/// Like [`resolve_path`], but returns `path` unchanged if it cannot be resolved.
pub fn resolve_or_keep(path: &Path) -> PathBuf {
    resolve_path(path).unwrap_or_else(|| path.to_owned())
}

fn follow_symlinks(path: &Path, remaining_symlinks: &mut u32) -> Option<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => {
                resolved.pop();
            }
            Component::Prefix(_) | Component::RootDir => resolved.push(component),
            Component::Normal(name) => {
                let child = resolved.join(name);
                resolved = match std::fs::read_link(&child) {
                    // A dangling symlink is followed too, because writing to it creates its target.
                    Ok(target) => {
                        *remaining_symlinks = remaining_symlinks.checked_sub(1)?;
                        follow_symlinks(&resolved.join(target), remaining_symlinks)?
                    }
                    // `canonicalize` traverses the entire path again, and only on other systems can it change the
                    // letter case of a name.
                    Err(_) if cfg!(target_os = "linux") => child,
                    Err(_) => dunce::canonicalize(&child).unwrap_or(child),
                };
            }
        }
    }
    Some(resolved)
}
