//! [`SandboxProgram`]: builds the command prefix that enforces a set of rules on this platform.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::bubblewrap::{self, UserKind};
use super::{PathRules, seatbelt};
use crate::base::state::StateDirectory;
use crate::process::{ResolvedProgram, SandboxWrapper};
use crate::project::Project;
use crate::project::copy_mounts::PrivateCopyMounts;

/// The content of a hidden file. An unreadable file would make `git diff` fail, and an empty one would be misleading.
const HIDDEN_FILE_PLACEHOLDER: &str = "{\"acp-bridge\": \"The content of this file is hidden.\"}\n";

/// A sandbox program that works on this machine: bubblewrap on Linux, or `sandbox-exec` on macOS.
#[derive(Clone, Debug)]
pub struct SandboxProgram {
    pub(super) program: ResolvedProgram,
    /// Whether a sandboxed program can start another sandbox.
    pub supports_nesting: bool,
    private_copy_mounts: Option<Box<PrivateCopyMounts>>,
}

impl SandboxProgram {
    pub(super) fn new(program: ResolvedProgram) -> Self {
        Self { program, supports_nesting: false, private_copy_mounts: None }
    }

    /// The value for [`PrivateCopyMounts::sandbox_program`], or `None` if the program cannot mount.
    pub fn mount_program(&self) -> Option<&Path> {
        cfg!(target_os = "linux").then_some(&self.program.path)
    }

    /// Returns a program whose wrappers also mount the private copy of `project`, if it has one.
    #[must_use]
    pub fn with_project_mounts(&self, project: &Project) -> Self {
        Self { private_copy_mounts: project.private_copy_mounts.clone(), ..self.clone() }
    }

    /// Returns a wrapper that enforces `rules`. The placeholder for hidden files is stored in `state_directory`.
    pub fn create_wrapper(&self, rules: &PathRules, state_directory: &StateDirectory) -> io::Result<SandboxWrapper> {
        let placeholder_path = state_directory.write_content_addressed_file("hidden.json", HIDDEN_FILE_PLACEHOLDER)?;
        Ok(self.build_wrapper(rules, &placeholder_path))
    }

    pub(super) fn build_wrapper(&self, rules: &PathRules, placeholder_path: &Path) -> SandboxWrapper {
        let args = if cfg!(target_os = "macos") {
            seatbelt::build_args(rules)
        } else {
            bubblewrap::build_args(rules, self.private_copy_mounts.as_deref(), placeholder_path, UserKind::detect())
        };
        assemble_wrapper(&self.program.path, args)
    }
}

pub fn assemble_wrapper(program_path: &Path, mut args: Vec<OsString>) -> SandboxWrapper {
    args.insert(0, program_path.into());
    SandboxWrapper { argv_prefix: args, env: Vec::new() }
}
