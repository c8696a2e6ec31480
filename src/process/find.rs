//! Finds programs on PATH and in the usual install directories, since a desktop host passes a minimal PATH. The
//! project is untrusted, so it is not searched.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::error::ProcessError;
use crate::base::failure::Result;
use crate::base::state::get_adapters_directory;
use crate::base::text::parse_list_entries;
use crate::base::version::parse_version_numbers;
use crate::project::{contains_home_directory, expand_home};

const HOME_BIN_DIRECTORIES: &str = include_str!("../../config/program-directories.txt");
const SYSTEM_BIN_DIRECTORIES: &[&str] = if cfg!(windows) {
    &[r"C:\Program Files\nodejs", r"C:\Program Files\Git\cmd"]
} else {
    &["/opt/homebrew/bin", "/home/linuxbrew/.linuxbrew/bin", "/usr/local/bin", "/usr/bin", "/bin"]
};

/// The possible install locations of a version manager, in order of precedence.
struct InstallLocations {
    /// The variable that holds the install directory.
    root_env_var: &'static str,
    /// The variable that holds the parent of `xdg_subdirectory`.
    xdg_env_var: &'static str,
    xdg_subdirectory: &'static str,
    home_subdirectories: &'static [&'static str],
}

const BUN_LOCATIONS: InstallLocations = InstallLocations {
    root_env_var: "BUN_INSTALL",
    xdg_env_var: "XDG_CACHE_HOME",
    xdg_subdirectory: ".bun",
    home_subdirectories: &[".bun", ".cache/.bun"],
};
const FNM_LOCATIONS: InstallLocations = InstallLocations {
    root_env_var: "FNM_DIR",
    xdg_env_var: "XDG_DATA_HOME",
    xdg_subdirectory: "fnm",
    home_subdirectories: &[".local/share/fnm", ".fnm", "Library/Application Support/fnm", "AppData/Roaming/fnm"],
};
const NVM_LOCATIONS: InstallLocations = InstallLocations {
    root_env_var: "NVM_DIR",
    xdg_env_var: "XDG_CONFIG_HOME",
    xdg_subdirectory: "nvm",
    home_subdirectories: &[".nvm", ".config/nvm"],
};

impl InstallLocations {
    fn list_existing(&self, home: &Path, get_env_path: impl Fn(&str) -> Option<PathBuf>) -> Vec<PathBuf> {
        let mut directories = Vec::from_iter(get_env_path(self.root_env_var));
        directories.extend(get_env_path(self.xdg_env_var).map(|parent| parent.join(self.xdg_subdirectory)));
        directories.extend(self.home_subdirectories.iter().map(|subdirectory| home.join(subdirectory)));
        directories.retain(|directory| directory.is_dir());
        directories
    }
}

/// An existing program, with the PATH on which it finds its interpreter and helper programs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResolvedProgram {
    pub path: PathBuf,
    pub search_path: OsString,
}

/// Finds `name`, which is a bare program name or a path that the user configured.
pub fn find_program(name: &str, project_root: &Path) -> Result<ResolvedProgram> {
    let name = expand_home(name);
    if name.is_relative() && name.components().count() > 1 {
        return Err(ProcessError::RelativePath { name }.into());
    }

    // If a host starts in the home directory or in `/`, that is the project, and it contains every installed program.
    let untrusted_root = (!contains_home_directory(project_root)).then_some(project_root);
    let mut directories = list_search_directories();
    directories.retain(|directory| is_trusted_path(directory, untrusted_root));

    search_directories(&name, directories, project_root, |path| {
        name.is_absolute() || is_trusted_path(path, untrusted_root)
    })
}

/// Finds the program of a project's check, which may be in the project, as `./gradlew` or a virtual environment is.
pub fn find_check_program(name: &str, cwd: &Path) -> Result<ResolvedProgram> {
    search_directories(Path::new(name), list_search_directories(), cwd, |_| true)
}

/// Whether `path` is absolute, and outside `untrusted_root` both before and after resolving symlinks.
fn is_trusted_path(path: &Path, untrusted_root: Option<&Path>) -> bool {
    if !path.is_absolute() {
        return false;
    }
    let Some(root) = untrusted_root else { return true };
    !path.starts_with(root) && !dunce::canonicalize(path).is_ok_and(|real_path| real_path.starts_with(root))
}

fn search_directories(
    name: &Path,
    mut directories: Vec<PathBuf>,
    cwd: &Path,
    is_acceptable: impl Fn(&Path) -> bool,
) -> Result<ResolvedProgram> {
    let candidates = which::which_in_all(name, Some(join_search_path(&directories)), cwd);
    let Some(path) = candidates.into_iter().flatten().find(|path| is_acceptable(path)) else {
        return Err(ProcessError::NotFound { name: name.to_owned() }.into());
    };

    // A script outside the inherited PATH, as under nvm, was installed for the `node` in its directory, not the
    // system's.
    if let Some(program_directory) = path.parent()
        && program_directory.join("node").exists()
        && !get_inherited_path().iter().any(|directory| directory == program_directory)
    {
        directories.insert(0, program_directory.to_owned());
    }
    Ok(ResolvedProgram { path, search_path: join_search_path(&directories) })
}

fn join_search_path(directories: &[PathBuf]) -> OsString {
    env::join_paths(directories).unwrap_or_default()
}

fn get_inherited_path() -> Vec<PathBuf> {
    env::var_os("PATH").map_or_default(|path| env::split_paths(&path).collect())
}

fn get_env_path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Lists the inherited PATH, then the install directories that exist.
fn list_search_directories() -> Vec<PathBuf> {
    let home = env::home_dir().unwrap_or_default();
    let install_directories = itertools::chain!(
        get_adapters_directory().map(|directory| directory.join("node_modules").join(".bin")),
        parse_list_entries(HOME_BIN_DIRECTORIES).map(|subdirectory| home.join(subdirectory)),
        list_version_manager_directories(&home, get_env_path),
        list_system_bin_directories(),
    );

    let mut directories = get_inherited_path();
    for directory in install_directories {
        if !directories.contains(&directory) && directory.is_dir() && env::join_paths([&directory]).is_ok() {
            directories.push(directory);
        }
    }
    directories
}

fn list_system_bin_directories() -> Vec<PathBuf> {
    match get_env_path("ACP_BRIDGE_SYSTEM_PATH") {
        Some(search_path) => env::split_paths(&search_path).collect(),
        None => SYSTEM_BIN_DIRECTORIES.iter().map(PathBuf::from).collect(),
    }
}

/// Lists the bin directories of bun, fnm and nvm. Their locations depend on variables that a desktop host may not pass.
fn list_version_manager_directories(home: &Path, get_env_path: impl Fn(&str) -> Option<PathBuf>) -> Vec<PathBuf> {
    let mut bin_directories = Vec::new();

    for bun_root in BUN_LOCATIONS.list_existing(home, &get_env_path) {
        bin_directories.push(bun_root.join("bin"));
    }

    for fnm_root in FNM_LOCATIONS.list_existing(home, &get_env_path) {
        let versions = list_versions_newest_first(&fnm_root.join("node-versions"));
        let installations = versions.map(|version| version.join("installation"));
        for node_root in itertools::chain([fnm_root.join("aliases/default")], installations) {
            bin_directories.push(if cfg!(windows) { node_root } else { node_root.join("bin") });
        }
    }

    for nvm_root in NVM_LOCATIONS.list_existing(home, &get_env_path) {
        let versions = list_versions_newest_first(&nvm_root.join("versions/node"));
        bin_directories.extend(versions.map(|version| version.join("bin")));
    }

    bin_directories
}

/// A `directory` that cannot be listed has no usable versions, so its error is ignored, as for any directory on PATH.
fn list_versions_newest_first(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut entries: Vec<_> = directory.read_dir().into_iter().flatten().flatten().collect();
    entries
        .sort_by_cached_key(|entry| parse_version_numbers(entry.file_name().to_string_lossy().trim_start_matches('v')));
    entries.into_iter().rev().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_manager_directories_are_listed_from_every_location_with_the_newest_node_first() {
        let home = tempfile::tempdir().unwrap();
        let mut expected = [
            "custom/bin",
            ".bun/bin",
            "data/fnm/aliases/default/bin",
            "Library/Application Support/fnm/aliases/default/bin",
            "Library/Application Support/fnm/node-versions/v22.1.0/installation/bin",
            ".config/nvm/versions/node/v22.10.0/bin",
            ".config/nvm/versions/node/v22.9.0/bin",
        ]
        .map(|subdirectory| home.path().join(subdirectory));
        for directory in &mut expected {
            std::fs::create_dir_all(&directory).unwrap();
            // On Windows, fnm's Node.js has no `bin` directory.
            if cfg!(windows) && directory.iter().any(|component| component == "fnm") {
                directory.pop();
            }
        }

        let actual = list_version_manager_directories(home.path(), |name| match name {
            "BUN_INSTALL" => Some(home.path().join("custom")),
            "XDG_DATA_HOME" => Some(home.path().join("data")),
            _ => None,
        });

        assert_eq!(actual, expected);
    }
}
