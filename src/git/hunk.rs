//! Tracks line numbers in the hunks of a unified diff.

/// The numbers that the next hunk line has in the old and in the new file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HunkPosition {
    pub old_line: usize,
    pub new_line: usize,
}

impl HunkPosition {
    pub const FILE_START: Self = Self { old_line: 1, new_line: 1 };

    /// Parses a hunk header such as `@@ -3,7 +4,8 @@`. Returns `None` for any other line. A malformed number counts as 1.
    pub fn parse_header(line: &str) -> Option<Self> {
        let ranges = line.strip_prefix("@@")?;
        let [old_line, new_line] = ['-', '+'].map(|sign| parse_start_line(ranges, sign).unwrap_or(1));
        Some(Self { old_line, new_line })
    }

    /// Moves past `line`, which is a hunk header or any line of a hunk.
    pub fn advance(&mut self, line: &str) {
        if let Some(position) = Self::parse_header(line) {
            *self = position;
            return;
        }

        self.old_line += usize::from(line.starts_with([' ', '-']));
        self.new_line += usize::from(line.starts_with([' ', '+']));
    }
}

pub fn is_hunk_header(line: &str) -> bool {
    HunkPosition::parse_header(line).is_some()
}

fn parse_start_line(ranges: &str, sign: char) -> Option<usize> {
    let (_, range) = ranges.split_once(sign)?;
    range.split([',', ' ']).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn position_follows_headers_and_line_signs() {
        let mut position = HunkPosition::FILE_START;
        for (line, old_line, new_line) in [
            ("@@ -3,2 +7,2 @@ fn add(a: i32) -> i32 { a +1 }", 3, 7),
            (" @@ -9 +9 @@", 4, 8),
            ("-removed", 5, 8),
            (r"\ No newline at end of file", 5, 8),
            ("+added", 5, 9),
            ("@@ -0,0 +1 @@", 0, 1),
        ] {
            position.advance(line);
            assert_eq!(position, HunkPosition { old_line, new_line }, "{line}");
        }
    }
}
