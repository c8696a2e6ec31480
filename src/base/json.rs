//! Repairs JSON that JavaScript programs write and `serde_json` rejects.

use std::borrow::Cow;
use std::ops::RangeInclusive;

const ESCAPE_BYTES: usize = r"\u0000".len();
const HIGH_SURROGATES: RangeInclusive<u16> = 0xD800..=0xDBFF;
const LOW_SURROGATES: RangeInclusive<u16> = 0xDC00..=0xDFFF;

/// Replaces each escape of an unpaired UTF-16 surrogate in `json` with that of U+FFFD, which has the same length.
/// `JSON.stringify` writes such an escape for a string that was truncated inside a surrogate pair.
pub fn replace_unpaired_surrogates(json: &str) -> Cow<'_, str> {
    let mut repaired = Cow::Borrowed(json);
    let mut next_index = 0;

    for (index, _) in json.match_indices('\\') {
        if index < next_index {
            continue;
        }
        // Skipping the escaped character keeps the second backslash of `\\` from starting an escape.
        next_index = index + 2;
        let Some(code_unit) = parse_unicode_escape(json, index) else { continue };

        let end = index + ESCAPE_BYTES;
        let is_high = HIGH_SURROGATES.contains(&code_unit);
        if is_high && parse_unicode_escape(json, end).is_some_and(|next| LOW_SURROGATES.contains(&next)) {
            next_index = end + ESCAPE_BYTES;
        } else if is_high || LOW_SURROGATES.contains(&code_unit) {
            repaired.to_mut().replace_range(index..end, r"\ufffd");
        }
    }
    repaired
}

/// Returns the code unit of the `\uXXXX` escape at byte `index`, if there is one.
fn parse_unicode_escape(json: &str, index: usize) -> Option<u16> {
    let digits = json.get(index..index + ESCAPE_BYTES)?.strip_prefix(r"\u")?;
    u16::from_str_radix(digits, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unpaired_surrogates_are_replaced() {
        for (json, expected) in [
            (r#""a\ud83d b""#, "a\u{fffd} b"),
            (r#""\uDE00\ud83d""#, "\u{fffd}\u{fffd}"),
            (r#""\ud83d\ud83d\ude00""#, "\u{fffd}😀"),
            (r#""\ud83d\u0041\n""#, "\u{fffd}A\n"),
            (r#""\\ud83d é\\\ud83d""#, "\\ud83d é\\\u{fffd}"),
        ] {
            assert_eq!(serde_json::from_str::<String>(&replace_unpaired_surrogates(json)).unwrap(), expected);
        }
    }
}
