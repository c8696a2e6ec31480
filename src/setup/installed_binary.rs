//! Selects the stable path at which hosts and hooks start the bridge, and makes `acp-bridge` resolve to it in a shell.
//!
//! A binary from npm is in a cache, a project or one Node version's directory. Any of those may be deleted, so such a
//! binary is copied to the bridge's data directory.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use super::error::{Result, SetupError};
use super::shell::{self, is_same_file};
use super::{SetupAction, SetupCheck, SetupState, run_version_command};
use crate::base::state;
use crate::base::version::parse_version_numbers;
use crate::process::find_program;
use crate::project::Project;

const PROGRAM_NAME: &str = "acp-bridge";
const EXECUTABLE_FILE_NAME: &str = if cfg!(windows) { "acp-bridge.exe" } else { PROGRAM_NAME };
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone)]
pub struct InstalledBinary {
    /// The path to write into the hosts' settings. It may not exist until [`Self::install`] has run.
    pub path: PathBuf,
    /// The running executable, if it still has to be copied to `path`.
    copy_source: Option<PathBuf>,
    /// A symlink to `path` that still has to be created, so that a shell finds the program.
    symlink_path: Option<PathBuf>,
    /// What the user must do before the command `acp-bridge` starts `path`.
    pub path_advice: Option<String>,
}

impl InstalledBinary {
    /// Plans the installation without modifying anything.
    pub async fn locate(project: &Project) -> Result<Self> {
        let current_exe = env::current_exe().and_then(dunce::canonicalize).map_err(SetupError::CurrentExecutable)?;
        let programs_directory = state::get_programs_directory().map_err(SetupError::NoDataDirectory)?;
        let copy_path = programs_directory.join("bin").join(EXECUTABLE_FILE_NAME);
        let shell_command = find_shell_command();

        let uses_copy = is_in_node_modules(&current_exe) || is_same_file(&copy_path, &current_exe);
        let mut copy_source = None;
        if uses_copy && !is_copy_current(&copy_path, &current_exe).map_err(SetupError::CurrentExecutable)? {
            reject_downgrade(&copy_path, project).await?;
            copy_source = Some(current_exe.clone());
        }

        let path = match &shell_command {
            _ if uses_copy => copy_path,
            // A package manager's symlink stays valid after an upgrade deletes the versioned file that it points to.
            Some(command_path) if is_same_file(command_path, &current_exe) => command_path.clone(),
            _ => current_exe,
        };

        let user_bin_path = shell::get_user_bin_directory().join(PROGRAM_NAME);
        let needs_symlink =
            cfg!(unix) && uses_copy && shell_command.is_none() && user_bin_path.symlink_metadata().is_err();
        let path_advice = match shell_command {
            Some(command_path) => format_shadowing_advice(&command_path, &path),
            None if needs_symlink || resolves_to(&user_bin_path, &path) => shell::format_path_advice(&user_bin_path),
            None => shell::format_path_advice(&path),
        };

        Ok(Self { path, copy_source, symlink_path: needs_symlink.then_some(user_bin_path), path_advice })
    }

    /// Creates the copy and the symlink, if they are needed. A bridge that is running from `path` is not affected.
    pub fn install(&self) -> Result<()> {
        if let Some(source) = &self.copy_source {
            replace_executable(source, &self.path).map_err(|error| SetupError::from_write_error(&self.path, error))?;
        }
        #[cfg(unix)]
        if let Some(symlink_path) = &self.symlink_path {
            create_symlink(&self.path, symlink_path)
                .map_err(|error| SetupError::from_write_error(symlink_path, error))?;
        }
        Ok(())
    }

    pub(super) fn describe_steps(&self) -> Vec<String> {
        let mut steps = Vec::new();
        if self.copy_source.is_some() {
            steps.push(format!("copy version {VERSION} to {}", self.path.display()));
        }
        if let Some(symlink_path) = &self.symlink_path {
            steps.push(format!("link {} to it", symlink_path.display()));
        }
        steps
    }

    pub(super) fn to_setup_check(&self) -> SetupCheck {
        let state = if self.describe_steps().is_empty() {
            SetupState::Ready(self.path.display().to_string())
        } else {
            SetupState::NeedsAction(SetupAction::InstallBinary(self.clone()))
        };
        SetupCheck { label: PROGRAM_NAME.into(), state, notes: Vec::new() }
    }
}

/// Returns the file that the command `acp-bridge` starts in the user's shell. `node_modules` directories are skipped,
/// because npx adds its cache to PATH only for the current run.
fn find_shell_command() -> Option<PathBuf> {
    which::which_all(PROGRAM_NAME).ok()?.find(|path| path.is_absolute() && !is_in_node_modules(path))
}

/// Returns whether `copy_path` has the contents of `source`. A copy that cannot be read is replaced like a stale one.
fn is_copy_current(copy_path: &Path, source: &Path) -> io::Result<bool> {
    let source_bytes = fs_err::read(source)?;
    Ok(fs::read(copy_path).is_ok_and(|copy_bytes| copy_bytes == source_bytes))
}

/// Returns whether `path` is `target` or a symlink to it. `target` need not exist yet.
fn resolves_to(path: &Path, target: &Path) -> bool {
    is_same_file(path, target) || path.read_link().is_ok_and(|link_target| link_target == target)
}

/// Returns advice if `command_path`, which the user's shell starts, is a different installation from `binary_path`.
fn format_shadowing_advice(command_path: &Path, binary_path: &Path) -> Option<String> {
    if resolves_to(command_path, binary_path) || is_npm_launcher(command_path) {
        return None;
    }

    Some(format!(
        "Typing `{PROGRAM_NAME}` starts another copy, {}. Remove that one and run `{} init`.",
        command_path.display(),
        shell_words::quote(&binary_path.to_string_lossy())
    ))
}

fn is_in_node_modules(path: &Path) -> bool {
    path.iter().any(|component| component == "node_modules")
}

/// Returns whether `path` is the launcher that `npm install -g` puts on PATH.
fn is_npm_launcher(path: &Path) -> bool {
    path.with_extension("cmd").exists() || dunce::canonicalize(path).is_ok_and(|target| is_in_node_modules(&target))
}

/// Fails if `copy_path` is newer than this executable. npx may run an old package from its cache, which may be unable
/// to read the state that a newer version stored.
async fn reject_downgrade(copy_path: &Path, project: &Project) -> Result<()> {
    // A copy that is missing or cannot run may always be replaced.
    let Ok(program) = find_program(&copy_path.to_string_lossy(), &project.root) else { return Ok(()) };
    let Ok(output) = run_version_command(&program, PROGRAM_NAME).await else { return Ok(()) };

    let stdout = output.stdout_text();
    let installed_version = stdout.split_whitespace().last().unwrap_or_default();
    if parse_version_numbers(installed_version) <= parse_version_numbers(VERSION) {
        return Ok(());
    }

    Err(SetupError::Downgrade { installed_version: installed_version.to_owned(), path: copy_path.to_owned() })
}

/// Replaces `destination` by a rename. It is never overwritten, because running bridges have it mapped into memory.
fn replace_executable(source: &Path, destination: &Path) -> io::Result<()> {
    let directory = destination.parent().unwrap_or(destination);
    fs::create_dir_all(directory)?;

    let mut temp_file = tempfile::NamedTempFile::new_in(directory)?;
    io::copy(&mut fs_err::File::open(source)?, &mut temp_file)?;
    #[cfg(unix)]
    temp_file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    temp_file.as_file().sync_all()?;
    let temp_path = temp_file.into_temp_path();

    // On Windows a running executable can be renamed, but neither replaced nor deleted.
    if cfg!(windows) && destination.exists() {
        state::prune_old_entries(directory, Duration::ZERO, |path| {
            path.extension().is_none_or(|extension| extension != "old")
        });
        fs::rename(destination, directory.join(format!("{}.old", state::generate_id())))?;
    }
    Ok(temp_path.persist(destination)?)
}

#[cfg(unix)]
fn create_symlink(target: &Path, symlink_path: &Path) -> io::Result<()> {
    fs::create_dir_all(symlink_path.parent().unwrap_or(symlink_path))?;
    std::os::unix::fs::symlink(target, symlink_path)
}
