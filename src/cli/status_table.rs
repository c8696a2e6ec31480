//! The table of `doctor`, `init` and `gate`, whose columns are a label, a coloured status and a detail.

use console::{StyledObject, style};

use super::text_buffer::TextBuffer;
use crate::base::text::escape_control_chars;

/// The width of the longest status name.
const STATUS_COLUMNS: usize = 7;

#[derive(Clone, Copy)]
pub enum RowStatus {
    Ok,
    /// Not installed or disabled.
    Absent,
    /// A change that `init` will make.
    Planned,
    Warning,
    Problem,
    Fix,
    Note,
}

impl RowStatus {
    fn to_styled_name(self) -> StyledObject<&'static str> {
        match self {
            Self::Ok => style("ok").green(),
            Self::Absent => style("-").dim(),
            Self::Planned => style("will").cyan(),
            Self::Warning => style("warning").yellow(),
            Self::Problem => style("problem").red(),
            Self::Fix => style("fix").cyan(),
            Self::Note => style("note").yellow(),
        }
    }
}

enum TableRow {
    Heading(String),
    Status { label: String, status: RowStatus, detail: String },
}

/// Escapes the control characters in its cells, and aligns the columns across all headings.
#[derive(Default)]
pub struct StatusTable {
    rows: Vec<TableRow>,
    label_width: usize,
}

impl StatusTable {
    pub fn add_heading(&mut self, title: &str) {
        self.rows.push(TableRow::Heading(escape_control_chars(title)));
    }

    pub fn add_row(&mut self, label: &str, status: RowStatus, detail: &str) {
        let label = escape_control_chars(label);
        self.label_width = self.label_width.max(label.chars().count());
        self.rows.push(TableRow::Status { label, status, detail: escape_control_chars(detail) });
    }

    /// Adds a row without a label, which belongs to the previous row.
    pub fn add_continuation(&mut self, status: RowStatus, detail: &str) {
        self.add_row("", status, detail);
    }

    pub fn render(&self, buffer: &mut TextBuffer) {
        let label_width = self.label_width;
        for row in &self.rows {
            match row {
                TableRow::Heading(title) => buffer.write_heading(title),
                TableRow::Status { label, status, detail } => {
                    let status = status.to_styled_name();
                    buffer.write_hanging_indent(&format!("  {label:label_width$}  {status:STATUS_COLUMNS$}  "), detail);
                }
            }
        }
    }
}
