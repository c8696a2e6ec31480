//! Truncates a JSON result to a host's size limit. It depends on the shape of each value, and on no field name.
//!
//! Size is measured in UTF-8 bytes. Hosts' real limits are in tokens, which correlate far better with bytes than with
//! characters in a script such as Korean.

use std::io;
use std::path::Path;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::base::text;

/// An array keeps one entry for every this many characters that a string keeps.
const CHARS_PER_LIST_ENTRY: usize = 20;
/// The maximum length of an identifier: a verdict, an id or a path, which is useless if truncated.
const MAX_IDENTIFIER_BYTES: usize = 256;
/// An array of at most this many identifiers, such as the protection layers or the agents that agree, is kept intact.
const MAX_IDENTIFIER_LIST_ENTRIES: usize = 5;
/// The objects in a top-level array, such as a panel's members or a job's checks, carry the result's verdicts.
const MIN_TOP_LEVEL_RECORDS: usize = 20;

/// Discards its input, and fails once the limit is exceeded, so that serializing a large value stops early.
struct ByteLimitWriter {
    remaining_bytes: usize,
}

impl io::Write for ByteLimitWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.remaining_bytes = self.remaining_bytes.checked_sub(bytes.len()).ok_or(io::ErrorKind::StorageFull)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    /// The result itself, or an array that is one of its fields.
    TopLevel,
    Nested,
}

struct TruncatedValue {
    value: Value,
    /// Whether content was removed that has no `_truncated` flag inside `value`.
    is_truncated: bool,
}

pub fn fits_within(result: &impl Serialize, max_bytes: usize) -> bool {
    serde_json::to_writer(ByteLimitWriter { remaining_bytes: max_bytes }, result).is_ok()
}

/// Finds, by binary search, the greatest string length at which `result` fits in `max_bytes`. Short strings therefore
/// stay intact, and long ones get equal shares.
pub fn truncate_to_fit(result: &Value, max_bytes: usize) -> Value {
    if fits_within(result, max_bytes) {
        return result.clone();
    }

    let mut lower_bound = 0;
    let mut upper_bound = max_bytes + 1;
    while upper_bound - lower_bound > 1 {
        let max_chars = lower_bound.midpoint(upper_bound);
        if fits_within(&truncate_value(result, max_chars, Depth::TopLevel).value, max_bytes) {
            lower_bound = max_chars;
        } else {
            upper_bound = max_chars;
        }
    }

    truncate_value(result, lower_bound, Depth::TopLevel).value
}

fn is_identifier(value: &Value) -> bool {
    let Some(string) = value.as_str() else { return false };

    string.len() <= MAX_IDENTIFIER_BYTES
        && (Path::new(string).is_absolute() || string.bytes().all(|byte| byte.is_ascii_graphic()))
}

fn count_entries_to_keep(items: &[Value], max_chars: usize, depth: Depth) -> usize {
    let min_entries = if depth == Depth::TopLevel && items.first().is_some_and(Value::is_object) {
        MIN_TOP_LEVEL_RECORDS
    } else if items.len() <= MAX_IDENTIFIER_LIST_ENTRIES && items.iter().all(is_identifier) {
        MAX_IDENTIFIER_LIST_ENTRIES
    } else {
        0
    };

    items.len().min(min_entries.max(max_chars / CHARS_PER_LIST_ENTRY))
}

fn truncate_value(value: &Value, max_chars: usize, depth: Depth) -> TruncatedValue {
    match value {
        Value::String(string) if !is_identifier(value) => {
            let truncated_string = text::truncate_middle(string, max_chars);
            TruncatedValue { is_truncated: truncated_string != *string, value: truncated_string.into() }
        }
        Value::Array(items) => truncate_array(items, max_chars, depth),
        Value::Object(fields) => {
            TruncatedValue { value: truncate_object(fields, max_chars, depth).into(), is_truncated: false }
        }
        _ => TruncatedValue { value: value.clone(), is_truncated: false },
    }
}

fn truncate_array(items: &[Value], max_chars: usize, depth: Depth) -> TruncatedValue {
    let entry_count = count_entries_to_keep(items, max_chars, depth);
    let mut is_truncated = entry_count < items.len();

    let mut kept_items = Vec::with_capacity(entry_count);
    for item in &items[..entry_count] {
        let truncated_item = truncate_value(item, max_chars, Depth::Nested);
        is_truncated |= truncated_item.is_truncated;
        kept_items.push(truncated_item.value);
    }

    TruncatedValue { value: kept_items.into(), is_truncated }
}

/// Adds `{key}_truncated` after each truncated field, and `{key}_count` before each array that lost entries.
fn truncate_object(fields: &Map<String, Value>, max_chars: usize, depth: Depth) -> Map<String, Value> {
    let mut kept_fields = Map::new();
    for (key, field) in fields {
        let field_depth = if field.is_array() { depth } else { Depth::Nested };
        let TruncatedValue { value, is_truncated } = truncate_value(field, max_chars, field_depth);

        if let (Value::Array(items), Value::Array(kept_items)) = (field, &value)
            && kept_items.len() < items.len()
        {
            // An existing count is from an earlier truncation, and has the original length.
            let count_key = format!("{key}_count");
            let item_count = fields.get(&count_key).cloned().unwrap_or(items.len().into());
            kept_fields.insert(count_key, item_count);
        }

        kept_fields.insert(key.clone(), value);
        if is_truncated {
            kept_fields.insert(format!("{key}_truncated"), true.into());
        }
    }
    kept_fields
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn build_member_result(character: &str, answer_chars: usize, concern_count: usize) -> Value {
        json!({
            "answer": character.repeat(answer_chars),
            "stance": "insufficient_info",
            "concerns": vec![character.repeat(50); concern_count],
        })
    }

    proptest! {
        #![proptest_config(crate::base::text::build_seeded_proptest_config(40))]

        #[test]
        fn truncated_result_fits_and_keeps_every_verdict_and_count(
            members in prop::collection::vec(("[a한\"\n]", 0usize..9_000, 0usize..400), 1..6),
            max_bytes in 2_500usize..12_000,
        ) {
            let mut member_results = Vec::new();
            for (character, answer_chars, concern_count) in &members {
                member_results.push(build_member_result(character, *answer_chars, *concern_count));
            }
            let original = json!({"status": "success", "results": member_results});

            let truncated = truncate_to_fit(&original, max_bytes);

            prop_assert!(truncated.to_string().len() <= max_bytes);
            for (index, (_, _, concern_count)) in members.iter().enumerate() {
                let member = &truncated["results"][index];
                prop_assert_eq!(&member["stance"], "insufficient_info");

                let is_answer_changed = member["answer"] != original["results"][index]["answer"];
                prop_assert_eq!(is_answer_changed, member["answer_truncated"] == true);

                let kept_count = member["concerns"].as_array().unwrap().len() as u64;
                prop_assert_eq!(member["concerns_count"].as_u64().unwrap_or(kept_count), *concern_count as u64);
            }
        }
    }
}
