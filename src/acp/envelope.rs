//! Recovers the top-level members of a JSON-RPC message that `serde_json` cannot parse, so that it can be answered.

use serde_json::{Map, Value};

/// Returns an object with the top-level keys of `json`, which starts with `{`. Each has its value if that is a valid
/// scalar, and otherwise `true`. The scan is iterative and validates nothing, so it handles any nesting depth, invalid
/// values such as `NaN`, and truncation.
pub fn recover_envelope(json: &str) -> Value {
    let mut members = Map::new();
    let mut member_start = 1;
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut is_escaped = false;

    for (index, byte) in json.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' if is_in_string => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b'{' | b'[' => depth += 1,
            b',' | b'}' if depth == 1 => {
                members.extend(parse_member(&json[member_start..index]));
                member_start = index + 1;
                if byte == b'}' {
                    return members.into();
                }
            }
            b'}' | b']' if depth > 1 => depth -= 1,
            _ => {}
        }
    }

    members.extend(json.get(member_start..).and_then(parse_member));
    members.into()
}

/// Parses `"key": value`. Returns `None` for a key that JSON-RPC does not define.
fn parse_member(member: &str) -> Option<(String, Value)> {
    let (key, value) = member.split_once(':')?;
    let key = key.trim().trim_matches('"');
    if !matches!(key, "jsonrpc" | "id" | "method" | "params" | "result" | "error") {
        return None;
    }

    let is_container = value.trim_start().starts_with(['{', '[']);
    let scalar = if is_container { None } else { serde_json::from_str(value).ok() };
    Some((key.to_owned(), scalar.unwrap_or(Value::Bool(true))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn top_level_members_are_recovered_from_invalid_json() {
        let deep_params = format!(r#"{{"params":{}{},"id":7}}"#, "[".repeat(100_000), "]".repeat(100_000));
        for (json, expected) in [
            (deep_params.as_str(), json!({"params": true, "id": 7})),
            (r#"{"params":{"id":1,"a":NaN}, "id" : "a,\"}"} x"#, json!({"params": true, "id": "a,\"}"})),
            (r#"{"id":3,"method":"m","params":{"text":"é"#, json!({"id": 3, "method": "m", "params": true})),
            (r#"{"result":1e999,"other":1,"id":3"#, json!({"result": true, "id": 3})),
            ("{", json!({})),
            ("", json!({})),
        ] {
            assert_eq!(recover_envelope(json), expected);
        }
    }
}
