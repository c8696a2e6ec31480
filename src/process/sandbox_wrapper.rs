//! The argument prefix and environment variables that run a command inside a sandbox. `crate::sandbox` builds them.

use std::ffi::OsString;
use std::path::Path;

const SEATBELT_DENY_NETWORK: &str =
    "(deny network-outbound (remote ip))\n(allow network-outbound (remote ip \"localhost:*\"))\n";

#[derive(Clone, Debug)]
pub struct SandboxWrapper {
    /// The sandbox program, its options, and a final argument that separates them from the confined program.
    pub argv_prefix: Vec<OsString>,
    /// Environment variables for the confined program.
    pub env: Vec<(String, String)>,
}

impl SandboxWrapper {
    /// Mounts `source` read-only at `destination`. Returns `false` if the sandbox program does not support mounts.
    pub fn bind_read_only(&mut self, source: &Path, destination: &Path) -> bool {
        if cfg!(target_os = "linux") {
            self.insert_options(["--ro-bind".into(), source.into(), destination.into()]);
        }
        cfg!(target_os = "linux")
    }

    /// Denies network access except to loopback. On Linux, the program gets a private loopback interface.
    #[must_use]
    pub fn without_network(mut self) -> Self {
        match &mut self.argv_prefix[..] {
            [.., profile, _] if cfg!(target_os = "macos") => profile.push(SEATBELT_DENY_NETWORK),
            _ => self.insert_options(["--unshare-net".into(), "--unshare-ipc".into()]),
        }
        self
    }

    /// Inserts `options` before the last element of `argv_prefix`.
    pub fn insert_options(&mut self, options: impl IntoIterator<Item = OsString>) {
        let last_index = self.argv_prefix.len() - 1;
        self.argv_prefix.splice(last_index..last_index, options);
    }

    /// The program and arguments that precede the confined program's argv.
    #[cfg_attr(windows, expect(dead_code, reason = "Windows has no sandbox program"))]
    pub(super) fn argv_prefix(&self) -> Vec<OsString> {
        self.argv_prefix.clone()
    }
}
