//! Prevents a program with expired credentials from opening a browser on the user's desktop.

use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use crate::base::state::StateDirectory;

/// Some programs check these variables. Others run `$BROWSER`, and the `true` command does nothing.
pub const NO_BROWSER_ENV_VARS: [(&str, &str); 2] = [("NO_BROWSER", "true"), ("BROWSER", "true")];

/// Returns `search_path`, preceded by a directory in which the usual URL openers do nothing.
pub fn prepend_opener_stubs(search_path: &OsStr, state_directory: &StateDirectory) -> Option<OsString> {
    let stub_directory = create_opener_stubs(search_path, state_directory)?;
    join_paths(itertools::chain([stub_directory], split_paths(search_path))).ok()
}

/// Creates a symlink to the `false` command for each opener, and returns their directory.
#[cfg(unix)]
fn create_opener_stubs(search_path: &OsStr, state_directory: &StateDirectory) -> Option<PathBuf> {
    // Many programs bundle a copy of xdg-open, which runs the desktop's opener.
    const OPENER_NAMES: &str =
        "open xdg-open gio gnome-open kde-open kde-open5 exo-open sensible-browser x-www-browser wslview";

    let bin_directories = itertools::chain([PathBuf::from("/usr/bin")], split_paths(search_path));
    let false_program = bin_directories.map(|directory| directory.join("false")).find(|path| path.is_file())?;

    // Errors are only logged: without the stubs the program still runs, and still gets `NO_BROWSER_ENV_VARS`.
    let stub_directory = state_directory
        .create_state_subdirectory("launch/openers")
        .inspect_err(|error| tracing::warn!(%error, "failed to create the directory for browser stubs"))
        .ok()?;
    for name in OPENER_NAMES.split(' ') {
        if let Err(error) = fs_err::os::unix::fs::symlink(&false_program, stub_directory.join(name))
            && error.kind() != std::io::ErrorKind::AlreadyExists
        {
            tracing::warn!(%error, "failed to create a browser stub");
        }
    }
    Some(stub_directory)
}

#[cfg(windows)]
fn create_opener_stubs(_search_path: &OsStr, _state_directory: &StateDirectory) -> Option<PathBuf> {
    None
}
