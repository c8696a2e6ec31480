//! Tests of quote matching.

use proptest::prelude::*;
use proptest::sample::Index;

use super::fragments::is_omission_marker;
use super::*;

const SAMPLE_CODE: &str = "\
function load(id, ...rest) {
  // Look in the cache first.
  const hit = cache.get(id); // may be stale
  if (hit) {
    return hit.value;
  }
  const limit = 10;
  return fetch(url(id), { limit });
}
";

/// Rust code with repeated lines, comments and non-ASCII characters, for the property test.
const SAMPLE_SOURCE: &str = include_str!("sample_source.txt");
const MAX_INNER_LINES: usize = 20;

#[test]
fn quote_is_found_with_each_style_of_omission() {
    for (quote, expected_lines) in [
        ("if (hit) {\nconst limit = 10;", 4..=7),
        ("function load(id, ...rest) {\n  ...\n  const limit = 10;\n}", 1..=9),
        ("const hit = cache.get(id);\n// return early on a hit\nconst limit = 10;", 3..=7),
        ("if (hit) { ... }\nconst limit = 10;", 4..=7),
        ("if (hit) { /* … */ }", 4..=6),
        ("// ...\nreturn fetch(...);\n// rest of the file", 8..=8),
        ("4 +  if (hit) {\n[3 lines omitted]\n8:+  return fetch(url(id), { limit });", 4..=8),
        ("```js\n+4: if (hit) {\n+5:   return hit.value;\n```", 4..=5),
    ] {
        let quote_match = SearchableText::new(SAMPLE_CODE).find_quote(quote, None);
        assert_eq!(quote_match.map(|quote_match| quote_match.lines), Some(expected_lines), "{quote}");
    }
}

#[test]
fn quote_with_a_fabricated_line_is_not_found() {
    for quote in [
        "const limit = 1",
        "if (hit) {\n  // never stale\n  return hit.value;",
        "const limit = 10;\n// TODO: unsafe",
        "if (hit) {\nreturn hit\n...\nconst limit = 10;",
        "const limit = 10;\n...\nif (hit) {",
        "if (hit) {\n...\nlimit = 10;",
        "fetch(...id)",
        "// ...",
    ] {
        assert_eq!(SearchableText::new(SAMPLE_CODE).find_quote(quote, None), None, "{quote}");
    }
}

proptest! {
    #![proptest_config(crate::base::text::build_seeded_proptest_config(300))]

    #[test]
    fn quote_is_found_with_any_lines_skipped_but_not_with_a_fabricated_line(
        start_index in any::<Index>(),
        inner_line_mask in prop::collection::vec(any::<bool>(), 1..MAX_INNER_LINES),
        marker in prop::sample::select(&["", "...", "// ...", "# …", "/* the checks */"][..]),
        prefix in prop::sample::select(&["", "+", "7: ", "7 +", "7\t+ ", "+7 | "][..]),
        insertion_index in any::<Index>(),
    ) {
        let mut numbered_lines: Vec<_> = SAMPLE_SOURCE.lines().zip(1..).collect();
        numbered_lines.retain(|(line, _)| !line.is_empty() && !is_omission_marker(line, true));
        let numbered_lines = &numbered_lines[start_index.index(numbered_lines.len() - MAX_INNER_LINES - 1)..];
        let (_, first_line_number) = numbered_lines[0];

        // The first and last lines are always quoted.
        let line_mask = [&[true], &inner_line_mask[..], &[true]].concat();
        let mut quote_lines = Vec::new();
        for ((line, _), is_quoted) in numbered_lines.iter().zip(line_mask) {
            quote_lines.push(if is_quoted { format!("{prefix}{line}") } else { marker.into() });
        }

        let text = SearchableText::new(SAMPLE_SOURCE);
        let quote = quote_lines.join("\n");
        prop_assert!(text.find_quote(&quote, Some(first_line_number)).is_some(), "{quote}");

        let fabricated_line = format!("{prefix}let age = fabricated(key);");
        quote_lines.insert(insertion_index.index(quote_lines.len() + 1), fabricated_line);
        prop_assert_eq!(text.find_quote(&quote_lines.join("\n"), Some(first_line_number)), None);
    }
}
