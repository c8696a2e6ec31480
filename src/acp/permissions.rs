//! The `gate` layer: decides an agent's permission requests.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::sync::Arc;

use super::tool_call::ToolCall;
use crate::launch::AccessLevel;
use crate::project::secrets::SecretScan;
use crate::project::{Project, ProjectPath};

/// Returns whether a path is in a job's scope.
type ScopePredicate = dyn Fn(&ProjectPath) -> bool + Send + Sync;

#[derive(Clone)]
pub enum PermissionPolicy {
    ReadOnly,
    /// Edits are granted for the paths that satisfy the predicate.
    Implement(Arc<ScopePredicate>),
}

impl PermissionPolicy {
    pub fn access_level(&self) -> AccessLevel {
        match self {
            Self::ReadOnly => AccessLevel::ReadOnly,
            Self::Implement(_) => AccessLevel::Implement,
        }
    }
}

pub struct PermissionHandler {
    pub policy: PermissionPolicy,
    pub project: Project,
    pub can_run_commands: bool,
}

impl PermissionHandler {
    /// The error is the reason for the denial, which is sent to the agent.
    pub fn authorize_tool_call(&self, call: &ToolCall) -> Result<(), &'static str> {
        let paths = call.absolute_paths(&self.project);
        let kind = if call.has_command { "execute" } else { call.kind() };

        match (kind, &self.policy) {
            // A search that has input but no path is allowed, since it defaults to the agent's working directory.
            ("read" | "search", _) if paths.is_empty() && (kind == "read" || !call.has_input) => {
                Err("it names no path, so it could read any")
            }
            ("read" | "search" | "fetch", _) => {
                self.authorize_read(&[paths, call.absolute_possible_paths(&self.project)].concat())
            }
            ("think", _) => self.authorize_read(&paths),
            (_, PermissionPolicy::ReadOnly) => Err("this session is read-only"),
            ("edit" | "delete" | "move", PermissionPolicy::Implement(is_in_scope)) => {
                self.authorize_edit(&paths, is_in_scope.as_ref())
            }
            ("execute", _) if self.can_run_commands => Ok(()),
            ("execute", _) => Err("commands may run only inside a sandbox"),
            _ => Err("only reading, editing and commands are granted"),
        }
    }

    fn authorize_read(&self, paths: &[PathBuf]) -> Result<(), &'static str> {
        let secret_scan = LazyCell::new(|| SecretScan::scan(&self.project));
        for path in paths {
            if self.project.resolve_readable_path(path).is_none() {
                return Err("outside the project");
            }
            if secret_scan.is_secret(path) {
                return Err("a secret");
            }
        }
        Ok(())
    }

    fn authorize_edit(&self, paths: &[PathBuf], is_in_scope: &ScopePredicate) -> Result<(), &'static str> {
        for real_path in paths.iter().filter_map(|path| self.project.resolve_readable_path(path)) {
            if self.project.protected_paths.iter().any(|protected_path| real_path.starts_with(protected_path)) {
                return Err("an undo could not bring that file back");
            }
        }

        let are_all_in_scope = paths.iter().all(|path| {
            self.project
                .resolve_project_path(path)
                .is_some_and(|path| !is_in_git_directory(&path) && is_in_scope(&path))
        });
        // An edit that names no path could modify any file.
        if !paths.is_empty() && are_all_in_scope { Ok(()) } else { Err("outside the job's scope") }
    }
}

fn is_in_git_directory(path: &ProjectPath) -> bool {
    path.as_str().split('/').any(|component| component.eq_ignore_ascii_case(".git"))
}
