//! Parses the value of one setting, from a TOML file or from an environment variable.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use toml::Value;

use super::LimitKey;
use super::error::ValueError;
use crate::project::{expand_home, resolve_path};

/// Converts `value` to the text that an environment variable would hold, so that one parser handles both.
fn normalize_value(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase())
}

pub fn parse_bool(value: &Value) -> Result<bool, ValueError> {
    match normalize_value(value).as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err(ValueError::UnexpectedValue { value: value.clone(), expected: "true or false" }),
    }
}

/// `expected` lists the valid values for the error message.
pub fn parse_enum<T: DeserializeOwned>(value: &Value, expected: &'static str) -> Result<T, ValueError> {
    Value::String(normalize_value(value))
        .try_into()
        .map_err(|_| ValueError::UnexpectedValue { value: value.clone(), expected })
}

/// `example` is a valid list for the error message.
pub fn parse_string_list(value: Value, example: &'static str) -> Result<Vec<String>, ValueError> {
    value.try_into().map_err(|_| ValueError::NotList { example })
}

pub fn parse_positive_integer(value: &Value) -> Result<u64, ValueError> {
    match normalize_value(value).parse() {
        Ok(number @ 1..=LimitKey::MAX_VALUE) => Ok(number),
        _ => Err(ValueError::OutOfRange { value: value.clone(), max_value: LimitKey::MAX_VALUE }),
    }
}

/// Parses a list of absolute paths, expanding `~` and resolving symbolic links.
pub fn parse_directory_list(value: Value) -> Result<Vec<PathBuf>, ValueError> {
    let paths = parse_string_list(value, "[\"~/notes\"]")?;
    paths.iter().map(|path| resolve_directory(path)).collect()
}

fn resolve_directory(path: &str) -> Result<PathBuf, ValueError> {
    let expanded = expand_home(path);
    if expanded.is_absolute()
        && let Some(resolved) = resolve_path(&expanded)
    {
        return Ok(resolved);
    }
    Err(ValueError::NotAbsolutePath { path: path.to_owned() })
}
