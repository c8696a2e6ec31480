//! [`ProjectPath`]: a path that is known to be inside a project.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::repo_path;

/// A path inside a project, relative to its root and separated by `/`. The root itself is `.`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProjectPath(String);

impl ProjectPath {
    /// Returns `None` if `resolved_path`, which must have no symlinks, is outside `root`.
    pub(super) fn from_resolved(resolved_path: &Path, root: &Path) -> Option<Self> {
        let relative_path = repo_path::to_relative_string(resolved_path, root)?;
        Some(Self(if relative_path.is_empty() { ".".into() } else { relative_path }))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn into_string(self) -> String {
        self.0
    }
}

impl AsRef<Path> for ProjectPath {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl fmt::Display for ProjectPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
