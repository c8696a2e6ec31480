//! Runs programs with a private copy mounted at the project's path.

use std::path::Path;

use super::PathRules;
use super::bubblewrap::{self, UserKind};
use super::probe::PROBE_TIMEOUT;
use super::program::assemble_wrapper;
use crate::process::{Command, SandboxWrapper, find_program};
use crate::project::copy_mounts::PrivateCopyMounts;

/// Returns a wrapper that creates `mounts` and does not otherwise restrict writes.
pub fn build_copy_wrapper(mounts: &PrivateCopyMounts) -> SandboxWrapper {
    let args = bubblewrap::build_args(&PathRules::new(), Some(mounts), Path::new(""), UserKind::detect());
    assemble_wrapper(&mounts.sandbox_program, args)
}

/// Tests whether `mounts` can be created. An overlay requires bubblewrap 0.10, Linux 5.11, a file system that supports
/// it, and a project that contains no mount point.
pub async fn can_mount_copy(mounts: &PrivateCopyMounts) -> bool {
    let Ok(true_program) = find_program("true", &mounts.repository_mount.mount_point) else { return false };

    let command = Command::new(&true_program, Path::new("/")).sandbox(Some(build_copy_wrapper(mounts)));
    command.output(6 * PROBE_TIMEOUT).await.is_ok_and(|output| output.exit.is_success())
}

/// Makes `wrapper` change to `directory` after it has mounted the copy, since `directory` may exist only there.
#[must_use]
pub fn with_working_directory(mut wrapper: SandboxWrapper, directory: &Path) -> SandboxWrapper {
    wrapper.insert_options(["--chdir".into(), directory.into()]);
    wrapper
}
