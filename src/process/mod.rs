//! Finds, spawns, supervises and terminates programs. No other module spawns a process.

mod browser;
mod child;
mod command;
#[cfg(unix)]
mod control;
#[cfg(unix)]
mod descendants;
mod error;
mod find;
mod lines;
mod output;
pub mod proxy;
pub mod recursion;
mod sandbox_wrapper;
mod shim;
#[cfg(unix)]
pub mod supervisor;
mod table;
mod token_refresh;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod tree;

use std::time::Duration;

pub use self::child::{Child, ChildPipes, ProcessExit, StartupStage, begin_shutdown, terminate_all_children};
pub use self::command::Command;
pub use self::find::{ResolvedProgram, find_check_program, find_program};
pub use self::lines::{LineReader, LineTooLong};
pub use self::output::ProcessOutput;
pub use self::sandbox_wrapper::SandboxWrapper;
pub use self::shim::needs_shell;
pub use self::token_refresh::TokenRefresh;

/// The limit on the bytes kept from one output stream, and on the length of one line.
pub const MAX_OUTPUT_BYTES: usize = 8 * 1024 * 1024;

/// The time between SIGTERM and SIGKILL.
const TERMINATION_GRACE_PERIOD: Duration = Duration::from_secs(3);
