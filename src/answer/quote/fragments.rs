//! Removes a model's formatting from a quote, and splits the quote into the fragments to search for.

use super::{TRAILING_COMMENT_PREFIXES, is_word_char, strip_whitespace};

const ELLIPSIS: &str = "...";
const COMMENT_PREFIXES: &[&str] = &["//", "/*", "# ", "-- ", "<!--", "{/*", "<%#", "{#"];
const OMISSION_KEYWORDS: &[&str] =
    &["omitted", "skipped", "snip", "elided", "truncated", "rest of", "unchanged", "more lines"];

/// Each function removes one combination of line number and diff sign from a line.
const PREFIX_STRIPPERS: [fn(&str) -> &str; 5] = [
    |line| line,
    strip_diff_sign,
    strip_line_number,
    |line| strip_diff_sign(strip_line_number(line).trim_start()),
    |line| strip_line_number(strip_diff_sign(line)),
];

/// A line of a quote, or the part of a line between ellipses, without whitespace.
#[derive(Debug)]
pub struct QuoteFragment {
    pub text: String,
    /// Whether an omission marker or an ellipsis precedes it.
    pub is_after_gap: bool,
    /// Whether an ellipsis precedes it on the same line.
    pub is_start_elided: bool,
    /// Whether an ellipsis follows it on the same line.
    pub is_end_elided: bool,
    pub is_comment: bool,
}

/// Returns the distinct interpretations of `quote` as lines: verbatim, and without its backticks under each of
/// [`PREFIX_STRIPPERS`].
pub fn list_quote_variants(quote: &str) -> Vec<Vec<&str>> {
    let code = strip_backticks(quote);

    let mut variants = vec![quote.lines().collect()];
    for strip_prefix in PREFIX_STRIPPERS {
        let variant: Vec<_> = code.lines().map(strip_prefix).collect();
        if !variants.contains(&variant) {
            variants.push(variant);
        }
    }
    variants
}

/// Removes a code fence with its language tag, or the backticks of inline code.
fn strip_backticks(quote: &str) -> &str {
    let fenced = quote.trim().strip_prefix("```").and_then(|fenced| fenced.split_once('\n'));
    fenced.map_or(quote, |(_language, code)| code).trim().trim_matches('`')
}

/// A hunk header becomes an ellipsis, because it stands for skipped lines.
fn strip_diff_sign(line: &str) -> &str {
    if line.starts_with("@@ ") { ELLIPSIS } else { line.strip_prefix(['+', '-']).unwrap_or(line) }
}

/// Removes a prefix such as `12:`, `L12 |` or `12`.
fn strip_line_number(line: &str) -> &str {
    let numbered_line = line.trim_start().trim_start_matches('L');
    let after_number = numbered_line.trim_start_matches(|character: char| character.is_ascii_digit());
    if after_number.len() == numbered_line.len() {
        return line;
    }

    if let Some(code) = after_number.trim_start_matches(' ').strip_prefix([':', '|', '→', '\t', '│']) {
        code
    } else if after_number.is_empty() || after_number.starts_with([' ', '+', '-']) {
        after_number
    } else {
        line
    }
}

pub fn split_into_fragments(lines: &[&str]) -> Vec<QuoteFragment> {
    let mut fragments = Vec::new();
    let mut is_after_gap = false;

    for line in lines {
        let line = line.trim().replace('…', "... ");
        if line.is_empty() {
            continue;
        }

        let is_comment = COMMENT_PREFIXES.iter().any(|prefix| line.starts_with(prefix));
        if is_omission_marker(&line, is_comment) {
            is_after_gap = true;
            continue;
        }

        let segments = split_at_ellipses(&line);
        for (index, segment) in segments.iter().enumerate() {
            let is_start_elided = index > 0;
            let is_end_elided = index + 1 < segments.len();
            is_after_gap |= is_start_elided;

            let text = strip_whitespace(segment);
            if !text.is_empty() {
                fragments.push(QuoteFragment { text, is_after_gap, is_start_elided, is_end_elided, is_comment });
                is_after_gap = false;
            }
        }
    }
    fragments
}

/// Whether `line` stands for skipped lines, such as `...`, `[...]`, `# ... more cases` or `(12 lines omitted)`.
pub fn is_omission_marker(line: &str, is_comment: bool) -> bool {
    if line.contains(ELLIPSIS) && (is_comment || line.chars().all(|character| ".[]()<>#* ".contains(character))) {
        return true;
    }

    let is_annotation = (is_comment || line.starts_with(['.', '(', '[', '<'])) && !line.contains(['=', ';', '"']);
    if !is_annotation {
        return false;
    }

    let lowercase_line = line.to_lowercase();
    OMISSION_KEYWORDS.iter().any(|keyword| lowercase_line.contains(keyword))
}

/// `f(a, ...)` and `{ /* ... */ }` have two segments each. `f(...args)` has one.
fn split_at_ellipses(line: &str) -> Vec<&str> {
    let mut segments = Vec::new();
    let mut segment_start = 0;

    for (offset, _) in line.match_indices(ELLIPSIS) {
        let ellipsis_end = offset + ELLIPSIS.len();
        if offset < segment_start || line[ellipsis_end..].starts_with(is_word_char) {
            continue;
        }

        let segment = line[segment_start..offset].trim_end();
        if let Some(code) = TRAILING_COMMENT_PREFIXES.iter().find_map(|prefix| segment.strip_suffix(prefix)) {
            // The ellipsis is in a comment, so the entire comment is the marker.
            segments.push(code);
            segment_start = line[offset..].find("*/").map_or(line.len(), |length| offset + length + "*/".len());
        } else {
            segments.push(segment);
            segment_start = ellipsis_end;
        }
    }

    segments.push(&line[segment_start..]);
    segments
}
