//! Colours a patch for the terminal.

use console::{StyledObject, style};

use crate::base::text::escape_control_chars;
use crate::cli::text_buffer::TextBuffer;

const FILE_HEADER_PREFIXES: [&str; 3] = ["diff --git ", "--- ", "+++ "];

/// Returns `patch` with its lines coloured and its control characters escaped.
pub fn render_patch(patch: &[u8]) -> String {
    let mut buffer = TextBuffer::default();
    for line in escape_control_chars(&String::from_utf8_lossy(patch)).lines() {
        buffer.write_line(style_patch_line(line));
    }
    buffer.into_string()
}

fn style_patch_line(line: &str) -> StyledObject<&str> {
    if FILE_HEADER_PREFIXES.iter().any(|prefix| line.starts_with(prefix)) {
        return style(line).bold();
    }

    match line.chars().next() {
        Some('+') => style(line).green(),
        Some('-') => style(line).red(),
        Some('@') => style(line).cyan(),
        _ => style(line),
    }
}
