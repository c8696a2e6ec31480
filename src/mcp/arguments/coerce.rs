//! Converts the value of an argument to the type that its schema declares.

use serde_json::{Number, Value};

use super::error::ValueError;
use crate::base::json::replace_unpaired_surrogates;
use crate::base::text::take_first_chars;
use crate::config::LimitKey;
use crate::mcp::json_limits::has_too_many_values;

/// Much more than the context of any model holds.
pub const MAX_TEXT_BYTES: usize = 4 * 1024 * 1024;
const MAX_QUOTED_CHARS: usize = 60;

/// Models send a blank value for an argument that they mean to omit.
pub fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
}

/// `property` is the argument's schema.
pub fn coerce_value(value: Value, property: &Value) -> Result<Value, ValueError> {
    let expected_type = property["type"].as_str().unwrap_or_default();
    match (expected_type, value) {
        (_, Value::String(text)) if text.len() > MAX_TEXT_BYTES => Err(ValueError::TooLong { byte_count: text.len() }),
        ("string", Value::String(text)) => coerce_string(text, property),
        ("string", scalar @ (Value::Number(_) | Value::Bool(_))) => coerce_string(scalar.to_string(), property),
        ("array", Value::Array(items)) => coerce_items(items, property),
        ("array", Value::String(text)) => coerce_items(parse_list(text)?, property),
        ("boolean", value @ Value::Bool(_)) => Ok(value),
        ("integer", Value::Number(number)) => coerce_integer(&number, property),
        ("boolean" | "integer", Value::String(text)) => match parse_scalar(&text) {
            Some(value) => coerce_value(value, property),
            None => Err(type_mismatch_error(&text.into(), expected_type)),
        },
        (_, value) => Err(type_mismatch_error(&value, expected_type)),
    }
}

/// If `property` is an enum, returns the choice that matches `text` case-insensitively.
fn coerce_string(text: String, property: &Value) -> Result<Value, ValueError> {
    let Some(choices) = property["enum"].as_array() else { return Ok(text.into()) };
    let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();

    match choices.iter().find(|choice| choice.eq_ignore_ascii_case(text.trim())) {
        Some(choice) => Ok((*choice).into()),
        None => Err(ValueError::UnknownChoice {
            value: take_first_chars(&text, MAX_QUOTED_CHARS).to_owned(),
            choices: choices.join(", "),
        }),
    }
}

fn coerce_items(items: Vec<Value>, property: &Value) -> Result<Value, ValueError> {
    items
        .into_iter()
        .filter(|item| !is_blank(item))
        .map(|item| coerce_value(item, &property["items"]).map_err(|error| ValueError::InvalidItem(error.into())))
        .collect()
}

fn coerce_integer(number: &Number, property: &Value) -> Result<Value, ValueError> {
    let minimum = property["minimum"].as_u64().unwrap_or(0);
    let maximum = property["maximum"].as_u64().unwrap_or(LimitKey::MAX_VALUE);

    match number.as_f64() {
        Some(float) if float.fract() == 0.0 && (minimum as f64..=maximum as f64).contains(&float) => {
            Ok((float as u64).into())
        }
        _ => Err(ValueError::OutOfRange { number: number.clone(), minimum, maximum }),
    }
}

/// Parses `text` as a JSON array. Any other text is a list of one item.
fn parse_list(text: String) -> Result<Vec<Value>, ValueError> {
    if !text.trim_start().starts_with('[') {
        return Ok(vec![text.into()]);
    }
    if has_too_many_values(&text) {
        return Err(ValueError::TooManyValues);
    }

    let parsed_items = serde_json::from_str(&replace_unpaired_surrogates(&text));
    Ok(parsed_items.unwrap_or_else(|_| vec![text.into()]))
}

/// Parses `text` case-insensitively as a JSON number, boolean or null.
fn parse_scalar(text: &str) -> Option<Value> {
    if text.trim_start().starts_with(['[', '{', '"']) {
        return None;
    }
    serde_json::from_str(&text.to_lowercase()).ok()
}

fn type_mismatch_error(value: &Value, expected_type: &str) -> ValueError {
    let expected = match expected_type {
        "array" => "a list of strings",
        "boolean" => "true or false",
        "integer" => "an integer",
        _ => "a string",
    };
    ValueError::TypeMismatch { value_json: take_first_chars(&value.to_string(), MAX_QUOTED_CHARS).to_owned(), expected }
}
