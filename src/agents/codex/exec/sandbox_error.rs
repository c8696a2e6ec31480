//! Detects that Codex's sandbox cannot start.
//!
//! Codex does not report this. It runs the turn with every command and edit failing, often without an event for them,
//! and exits with 0.

use std::fmt;
use std::time::Duration;

use itertools::iproduct;

use crate::base::text;
use crate::process::{Command, ProcessOutput};
use crate::project::Project;

/// The prefixes of the errors with which each of Codex's sandboxes fails to start.
const STARTUP_ERROR_PREFIXES: &[&str] = &[
    "bwrap: ",
    "error building bubblewrap command: ",
    "sandbox-exec: sandbox_apply",
    "error running landlock",
    "windows sandbox: ",
];
/// Precedes the path of the link in the error for a read-only path that is, or is below, a symbolic link.
const SYMLINK_ERROR_MARKER: &str = "crosses writable symlink ";
/// The entries that Codex mounts read-only in each writable root. Bubblewrap cannot do that for a symbolic link.
const READ_ONLY_ENTRY_NAMES: [&str; 4] = [".agents", ".aws", ".codex", ".git"];
/// Long enough for an error that contains two absolute paths.
pub const MAX_ERROR_CHARS: usize = 1_000;

/// `Display` gives the cause and the fix.
#[derive(Clone, Debug, thiserror::Error)]
pub struct SandboxStartError {
    /// The line that the sandbox printed.
    pub error_line: String,
}

impl SandboxStartError {
    /// Finds the line of `output` that reports a failure to start the sandbox, as opposed to a denied operation.
    pub fn find(output: &str) -> Option<Self> {
        // `execvp` fails inside a sandbox that did start.
        let mut lines = output.lines().filter(|line| !line.contains("execvp"));
        let line = lines.find(|line| STARTUP_ERROR_PREFIXES.iter().any(|prefix| line.starts_with(prefix)))?;
        Some(Self { error_line: text::to_single_line(line, MAX_ERROR_CHARS) })
    }

    /// `output` is that of `codex sandbox -- true`.
    pub fn from_probe_output(output: &ProcessOutput) -> Option<Self> {
        if output.exit.is_success() { None } else { Self::find(&output.stderr_tail) }
    }
}

impl fmt::Display for SandboxStartError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let error_line = &self.error_line;
        if let Some((_, link_path)) = error_line.split_once(SYMLINK_ERROR_MARKER) {
            return write!(
                formatter,
                "Codex's sandbox cannot start, because it must mount {link_path} read-only and that is a symbolic \
                 link. Replace the link with a copy of its target, or use another worker."
            );
        }

        let fix = if error_line.starts_with("bwrap: ") && !error_line.starts_with("bwrap: Can't") {
            "Allow user namespaces for bubblewrap"
        } else {
            "Correct that error"
        };
        write!(
            formatter,
            "Codex's sandbox cannot start ({error_line}), so Codex can neither read nor edit. {fix}, or use another worker."
        )
    }
}

/// Runs `true` in the sandbox of one job, with that job's permission profile and working directory.
///
/// It costs a process launch and its result cannot be cached, so it runs only when a fault is suspected.
pub struct JobSandboxProbe {
    pub command: Command,
    pub timeout: Duration,
}

impl JobSandboxProbe {
    pub async fn find_error(&self) -> Option<SandboxStartError> {
        match self.command.output(self.timeout).await {
            Ok(output) => SandboxStartError::from_probe_output(&output),
            Err(error) => {
                // The probe only explains a failure, so the job continues without it.
                tracing::warn!(%error, "failed to probe Codex's sandbox");
                None
            }
        }
    }
}

/// Whether `project` has a symbolic link that is known to stop a writable sandbox from starting.
pub fn has_symlinked_read_only_entry(project: &Project) -> bool {
    iproduct!([&project.root, &project.cwd], READ_ONLY_ENTRY_NAMES)
        .any(|(directory, name)| directory.join(name).is_symlink())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_message_names_the_fix_for_each_startup_error() {
        let symlink_error = "warning: other output\nerror building bubblewrap command: Fatal error: cannot enforce sandbox \
                             read-only path /a b/.codex because it crosses writable symlink /a b/.codex\n";
        for (output, expected_text) in [
            (symlink_error, "mount /a b/.codex read-only and that is a symbolic link. Replace the link"),
            ("bwrap: No permissions to create a new namespace", "Allow user namespaces"),
            ("bwrap: Can't mkdir /a/.codex: Read-only file system", "Correct that error"),
        ] {
            let message = SandboxStartError::find(output).unwrap().to_string();
            assert!(message.contains(expected_text), "{message}");
        }
    }

    #[test]
    fn an_error_inside_a_running_sandbox_is_not_a_startup_error() {
        assert!(SandboxStartError::find("bwrap: execvp true: No such file or directory").is_none());
        assert!(SandboxStartError::find("bash: a.py: Read-only file system").is_none());
    }
}
