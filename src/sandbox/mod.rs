//! The `os` protection layer: a sandbox program that limits where a process tree can write, and hides files from it.

mod bubblewrap;
mod copy_mounts;
mod diagnosis;
mod probe;
mod program;
mod rules;
pub mod seatbelt;

pub use self::copy_mounts::{build_copy_wrapper, can_mount_copy, with_working_directory};
pub use self::diagnosis::{WRITE_ROOTS_HINT, diagnose_denied_write};
pub use self::probe::{SandboxSupport, detect_sandbox_support};
pub use self::program::SandboxProgram;
pub use self::rules::{PathRule, PathRules, find_pinned_directories};
