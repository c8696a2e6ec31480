//! A buffer for terminal text, and the formatting functions that the renderers share.

use std::fmt::Display;

use console::{StyledObject, Term, style};
use itertools::Itertools;

use crate::base::text::{take_first_chars, to_single_line};

/// Text wraps at this width even on a wider terminal, because longer lines are hard to read.
const MAX_WIDTH_COLUMNS: usize = 100;
/// The wrapping width of indented text on a very narrow terminal.
const MIN_WIDTH_COLUMNS: usize = 30;
/// The limit for a path, or for one line of a program's output.
const MAX_LINE_CHARS: usize = 200;
const SHORT_ID_CHARS: usize = 8;

#[derive(Default)]
pub struct TextBuffer(String);

impl TextBuffer {
    pub fn into_string(self) -> String {
        self.0
    }

    pub fn write_line(&mut self, line: impl Display) {
        self.0 += &format!("{line}\n");
    }

    /// Writes `prefix` and `text`, with later lines indented by the width of `prefix`. Wraps only on a terminal.
    pub fn write_hanging_indent(&mut self, prefix: &str, text: &str) {
        let indent = console::measure_text_width(prefix);
        let wrapped = match Term::stdout().size_checked() {
            Some((_, column_count)) => {
                let line_width = usize::from(column_count).min(MAX_WIDTH_COLUMNS);
                textwrap::fill(text, line_width.saturating_sub(indent).max(MIN_WIDTH_COLUMNS))
            }
            None => text.to_owned(),
        };

        let indented = wrapped.replace('\n', &format!("\n{:indent$}", ""));
        self.write_line(format_args!("{prefix}{indented}"));
    }

    pub fn write_heading(&mut self, title: &str) {
        self.write_line(format_args!("\n{}", style(title).bold()));
    }

    /// Writes a dimmed paragraph, such as a command to run next.
    pub fn write_footer(&mut self, text: &str) {
        self.write_line(format_args!("\n{}", style(text).dim()));
    }

    /// Writes nothing if `text` is empty.
    pub fn write_section(&mut self, title: &str, text: &str) {
        if !text.is_empty() {
            self.write_heading(title);
            self.write_hanging_indent("  ", text);
        }
    }

    /// Like [`Self::write_section`], but neither wraps nor indents `text`, which may be code to copy.
    pub fn write_verbatim_section(&mut self, title: &str, text: &str) {
        if !text.is_empty() {
            self.write_heading(title);
            self.write_line(text);
        }
    }

    /// Writes nothing if `items` is empty.
    pub fn write_list(&mut self, title: &str, items: &[String]) {
        if !items.is_empty() {
            self.write_heading(title);
        }
        for item in items {
            self.write_hanging_indent("  - ", item);
        }
    }
}

/// Joins the `fields` that are present, as in `codex · 1.2 s · job 0a1b2c3d`.
pub fn format_metadata(fields: impl IntoIterator<Item = Option<String>>) -> StyledObject<String> {
    style(fields.into_iter().flatten().join(" · ")).dim()
}

pub fn format_seconds(milliseconds: u64) -> String {
    format!("{:.1} s", milliseconds as f64 / 1000.0)
}

/// Returns the last `max_lines` lines of `output`, each truncated to [`MAX_LINE_CHARS`].
pub fn take_last_lines(output: &str, max_lines: usize) -> impl Iterator<Item = &str> {
    output.lines().tail(max_lines).map(|line| take_first_chars(line, MAX_LINE_CHARS))
}

/// Replaces each run of whitespace, including newlines, with one space, and trims both ends.
pub fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().join(" ")
}

/// Returns `text` as one line of at most `max_columns`, ending in an ellipsis if it was truncated.
pub fn truncate_to_width(text: &str, max_columns: usize) -> String {
    console::truncate_str(&collapse_whitespace(text), max_columns, "…").into_owned()
}

pub fn shorten_id(id: &str) -> &str {
    take_first_chars(id, SHORT_ID_CHARS)
}

/// Returns `path:line`, or `path` if there is no `line`.
pub fn format_location(path: &str, line: Option<usize>) -> String {
    match line {
        Some(line) => format!("{path}:{line}"),
        None => path.to_owned(),
    }
}

/// Like [`format_location`], but coloured and on one line.
pub fn style_location(path: &str, line: Option<usize>) -> StyledObject<String> {
    style(format_location(&to_single_line(path, MAX_LINE_CHARS), line)).cyan()
}
