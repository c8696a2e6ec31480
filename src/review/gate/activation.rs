//! Records where the gate is enabled. The record is in the user's state directory, so a repository cannot enable it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{GateError, get_gate_directory, save_gate_record};
use crate::base::failure::Result;
use crate::base::not_found::ignore_not_found;
use crate::base::state::{self, FileLock, StateDirectory};
use crate::git::layout::GitLayout;
use crate::project::contains_home_directory;

const ACTIVATION_FILE: &str = "switch.json";
const LOCK_FILE: &str = "lock";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GateActivation {
    #[serde(rename = "everywhere")]
    pub is_enabled_everywhere: bool,
    /// Maps a repository's common git directory, which its work trees share, to the work tree where `gate on` ran.
    pub repositories: BTreeMap<PathBuf, PathBuf>,
    /// For each host's settings file, the JSON pointers of the containers that were empty before the hooks were added.
    /// Removing the hooks leaves those containers in the file.
    #[serde(rename = "were_empty")]
    pub originally_empty_pointers: BTreeMap<PathBuf, BTreeSet<String>>,
}

impl GateActivation {
    /// Without a stored record, the gate is disabled everywhere.
    pub fn load(state_directory: &StateDirectory) -> Result<Self> {
        Ok(Self::load_from(&get_gate_directory(state_directory)?)?)
    }

    pub(super) fn load_from(gate_directory: &Path) -> Result<Self, GateError> {
        let path = gate_directory.join(ACTIVATION_FILE);
        let activation =
            ignore_not_found(state::load_record(&path)).map_err(|source| GateError::LoadActivation { path, source })?;
        Ok(activation.unwrap_or_default())
    }

    /// Loads the record, applies `modify` and saves it, under a lock that excludes other bridges.
    pub async fn update<T>(state_directory: &StateDirectory, modify: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let directory = get_gate_directory(state_directory)?;
        state::create_private_directory(&directory)
            .map_err(|source| GateError::Write { path: directory.clone(), source })?;
        let lock_path = directory.join(LOCK_FILE);
        let _lock =
            FileLock::acquire(&lock_path).await.map_err(|source| GateError::Write { path: lock_path, source })?;

        let mut activation = Self::load_from(&directory)?;
        let outcome = modify(&mut activation);
        save_gate_record(directory.join(ACTIVATION_FILE), &activation)?;
        Ok(outcome)
    }

    pub fn is_enabled_in(&self, repository: &GitLayout) -> bool {
        self.is_enabled_everywhere || self.repositories.contains_key(&repository.common_dir)
    }

    pub fn is_enabled_anywhere(&self) -> bool {
        self.is_enabled_everywhere || !self.repositories.is_empty()
    }

    /// Returns the repository that contains `directory`, if the gate is enabled there.
    pub(super) fn find_enabled_repository(&self, directory: &Path) -> Option<GitLayout> {
        find_repository(directory).filter(|repository| self.is_enabled_in(repository))
    }
}

/// Returns the repository that contains `directory`. A dotfiles repository, which contains the home directory, is not a
/// project and is ignored.
pub fn find_repository(directory: &Path) -> Option<GitLayout> {
    let repository = GitLayout::discover(&dunce::canonicalize(directory).ok()?)?;
    (!contains_home_directory(&repository.work_tree_root)).then_some(repository)
}
