//! The locations of the bridge's settings, programs and state, and the files that it stores there. State files are
//! accessible only to the user, and are replaced atomically.

mod error;
mod lock;
mod record;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use etcetera::BaseStrategy;

use self::error::add_path_context;
pub use self::lock::{FileLock, LockedDirectory};
pub use self::record::{load_record, parse_json_lines, save_record};
use crate::base::not_found::ignore_not_found;

/// How long jobs and checkpoints are kept.
pub const RETENTION_PERIOD: Duration = Duration::from_hours(7 * 24);

fn get_base_directories() -> io::Result<impl BaseStrategy> {
    etcetera::choose_base_strategy().map_err(io::Error::other)
}

pub fn get_user_settings_path() -> io::Result<PathBuf> {
    Ok(get_base_directories()?.config_dir().join("acp-bridge").join("config.toml"))
}

/// Returns the directory of the programs that `acp-bridge init` installs.
pub fn get_programs_directory() -> io::Result<PathBuf> {
    Ok(get_base_directories()?.data_dir().join("acp-bridge"))
}

/// Returns the npm prefix in which `acp-bridge init` installs adapters.
pub fn get_adapters_directory() -> io::Result<PathBuf> {
    Ok(get_programs_directory()?.join("adapters"))
}

/// The directory of all stored state. An entry point resolves it once and passes it down. Cloning is cheap.
///
/// It has no path if the user has no home directory. That is an error only for an operation that needs the path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StateDirectory(Option<Arc<Path>>);

impl StateDirectory {
    pub fn new(root: &Path) -> Self {
        Self(Some(root.into()))
    }

    /// A state directory with no path, in which nothing can be read or stored.
    pub fn unavailable() -> Self {
        Self(None)
    }

    /// Resolves the platform's location without accessing it. Only entry points call this.
    pub fn from_environment() -> Self {
        let Ok(base_directories) = get_base_directories() else { return Self::unavailable() };
        // Windows has no state directory. Its cache directory is the one that is not part of a roaming profile.
        let parent = base_directories.state_dir().unwrap_or_else(|| base_directories.cache_dir());
        Self::new(&parent.join("acp-bridge"))
    }

    /// Returns the path of the directory, which may not exist yet.
    pub fn get_state_directory(&self) -> io::Result<PathBuf> {
        self.0.as_deref().map(Path::to_owned).ok_or_else(|| io::Error::other(etcetera::HomeDirError))
    }

    /// Creates the subdirectory `name` with [`create_private_directory`], and returns its path.
    pub fn create_state_subdirectory(&self, name: impl AsRef<Path>) -> io::Result<PathBuf> {
        create_private_directory(self.get_state_directory()?.join(name))
    }

    /// Writes `content` to a file for another program to read, and returns its path. The file name contains the hash
    /// of `content`, so a bridge of another version never changes the file, and it is not replaced while a sandbox has
    /// it mounted.
    pub fn write_content_addressed_file(&self, name: &str, content: &str) -> io::Result<PathBuf> {
        let hash = blake3::hash(content.as_bytes()).to_hex();
        let path = self.create_state_subdirectory("launch")?.join(format!("{}-{name}", &hash[..16]));

        // A file that cannot be read is replaced, which either repairs it or returns the error.
        let is_up_to_date = fs::read(&path).is_ok_and(|stored| stored == content.as_bytes());
        if !is_up_to_date {
            write_atomically(&path, content.as_bytes())?;
        }
        Ok(path)
    }

    /// Deletes the entries of the subdirectory `name` that are older than [`RETENTION_PERIOD`], except those that a
    /// running bridge has locked.
    pub fn prune_unlocked_directories(&self, name: &str) {
        if let Some(root) = &self.0 {
            prune_old_entries(&root.join(name), RETENTION_PERIOD, LockedDirectory::is_locked);
        }
    }
}

/// Creates `path` and its missing ancestors, accessible only to the user, and returns `path`.
pub fn create_private_directory(path: impl Into<PathBuf>) -> io::Result<PathBuf> {
    let path = path.into();
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(&path).map_err(|error| add_path_context(error, "create directory", &path))?;
    Ok(path)
}

/// Returns a hash of `path` that is valid as a file name.
pub fn hash_path(path: &Path) -> String {
    blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex()[..24].to_owned()
}

/// Returns the time since the Unix epoch.
pub fn get_unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub fn generate_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// Normalizes a caller's session or job ID to a form that is safe as a file name. Returns `None` if it is not a UUID.
pub fn parse_id(id: &str) -> Option<String> {
    uuid::Uuid::try_parse(id.trim()).ok().map(|uuid| uuid.to_string())
}

/// Atomically replaces `path` with a file that contains `bytes` and is readable only by the user.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_and_rename(path, bytes).map_err(|error| add_path_context(error, "write file", path))
}

fn write_and_rename(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

/// Opens `path` for appending. A missing file is created, readable only by the user.
pub fn open_for_append(path: &Path) -> io::Result<File> {
    build_private_open_options().append(true).open(path).map_err(|error| add_path_context(error, "open file", path))
}

fn build_private_open_options() -> fs::OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true);
    options
}

/// Deletes the entries of `directory` that were last modified over `max_age` ago, except those for which `should_keep`
/// returns true. Errors are only logged: they lose no data, and the next start tries again.
pub fn prune_old_entries(directory: &Path, max_age: Duration, should_keep: impl Fn(&Path) -> bool) {
    let entries = match ignore_not_found(fs::read_dir(directory)) {
        Ok(Some(entries)) => entries,
        Ok(None) => return,
        Err(error) => {
            tracing::debug!(%error, directory = %directory.display(), "failed to list a directory for pruning");
            return;
        }
    };

    for entry in entries {
        // Another bridge may delete the same entry concurrently.
        if let Err(error) = ignore_not_found(entry.and_then(|entry| prune_entry(&entry, max_age, &should_keep))) {
            tracing::debug!(%error, directory = %directory.display(), "failed to prune an entry");
        }
    }
}

fn prune_entry(entry: &fs::DirEntry, max_age: Duration, should_keep: impl Fn(&Path) -> bool) -> io::Result<()> {
    let metadata = entry.metadata()?;
    let path = entry.path();

    let is_expired = metadata.modified()?.elapsed().is_ok_and(|age| age > max_age);
    if !is_expired || should_keep(&path) {
        return Ok(());
    }
    if metadata.is_dir() { fs_err::remove_dir_all(path) } else { fs_err::remove_file(path) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_name_the_path_and_keep_their_kind() {
        let temp_directory = tempfile::tempdir().unwrap();
        let path = temp_directory.path().join("missing").join("record.json");

        for error in [
            load_record::<u32>(&path).unwrap_err(),
            save_record(&path, &1).unwrap_err(),
            open_for_append(&path).unwrap_err(),
            FileLock::try_acquire(&path).unwrap_err(),
        ] {
            assert_eq!(error.kind(), io::ErrorKind::NotFound);
            assert!(error.to_string().contains(&path.display().to_string()), "{error}");
        }
    }
}
