//! Recognizes a write that the sandbox denied in a program's output.

use crate::base::text;

pub const WRITE_ROOTS_HINT: &str =
    "To allow writes to a directory, add it to `write_roots` in your own acp-bridge/config.toml.";

/// The messages of `EROFS` (bubblewrap) and `EPERM` (Seatbelt), in lowercase.
const DENIED_WRITE_MESSAGES: [&str; 2] = ["read-only file system", "operation not permitted"];
const MAX_QUOTED_CHARS: usize = 300;

/// Returns an explanation for the user if the `output` of a sandboxed program reports a denied write.
pub fn diagnose_denied_write(output: &str) -> Option<String> {
    let line = output.lines().find(|line| reports_denied_write(line))?;
    let quoted_line = text::to_single_line(line, MAX_QUOTED_CHARS);
    Some(format!("The sandbox probably denied a write ({quoted_line}). {WRITE_ROOTS_HINT}"))
}

fn reports_denied_write(line: &str) -> bool {
    let lowercase_line = line.to_lowercase();
    DENIED_WRITE_MESSAGES.iter().any(|message| lowercase_line.contains(message))
}
