//! Validates a call's arguments against the tool's schema, and accepts the variations that models send.

mod coerce;
mod error;
mod names;

use itertools::Itertools;
use rmcp::model::JsonObject;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::coerce::{coerce_value, is_blank};
use self::error::ArgumentError;
use self::names::{list_argument_names, may_limit_scope, resolve_argument_name};
use crate::base::text;
use crate::bridge::ProjectContext;

/// Gemini adds this to its calls, whatever the schema.
const HOST_INJECTED_ARGUMENT: &str = "wait_for_previous";
const MAX_QUOTED_KEY_CHARS: usize = 80;

/// The arguments that list paths which are only read.
const READ_PATH_ARGUMENTS: [&str; 2] = ["files", "relevant_files"];
/// The arguments that list paths which limit a call's scope.
const SCOPE_PATH_ARGUMENTS: [&str; 3] = ["paths", "allowed_paths", "no_touch"];

pub struct ToolArguments {
    /// An object with the names and types of the schema.
    values: Value,
    /// One for each key that was ignored.
    pub warnings: Vec<String>,
}

impl ToolArguments {
    pub fn from_json(raw_arguments: JsonObject, schema: &JsonObject) -> Result<Self, ArgumentError> {
        let properties = &schema["properties"];
        let mut values = JsonObject::new();
        let mut unknown_arguments = Vec::new();

        for (key, value) in raw_arguments {
            match resolve_argument_name(&key, properties) {
                None => unknown_arguments.push((text::to_single_line(&key, MAX_QUOTED_KEY_CHARS), value)),
                Some(_) if is_blank(&value) => {}
                Some(name) => {
                    let value = coerce_value(value, &properties[name])
                        .map_err(|source| ArgumentError::InvalidValue { name: name.to_owned(), source })?;
                    merge_value(&mut values, name, value)?;
                }
            }
        }

        if can_change_files(&values, schema) {
            reject_unknown_limits(&unknown_arguments, properties)?;
        }
        ensure_required_arguments(&values, schema)?;

        let warnings = unknown_arguments.iter().map(|(key, _)| format_ignored_key_warning(key)).collect();
        Ok(Self { values: values.into(), warnings })
    }

    /// If the project is a repository inside the host's directory, makes the paths that are relative to that directory
    /// absolute.
    pub fn resolve_host_relative_paths(&mut self, project_context: &ProjectContext) {
        for name in READ_PATH_ARGUMENTS.into_iter().chain(SCOPE_PATH_ARGUMENTS) {
            let Some(Value::Array(items)) = self.values.get_mut(name) else { continue };
            let is_only_read = READ_PATH_ARGUMENTS.contains(&name);

            for item in items {
                if let Value::String(path) = item
                    && let Some(absolute_path) = project_context.resolve_host_relative_path(path, is_only_read)
                {
                    *path = absolute_path;
                }
            }
        }
    }

    /// Deserializes the arguments that `T` has fields for, and ignores the others.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ArgumentError> {
        Ok(T::deserialize(&self.values)?)
    }

    pub fn get_string(&self, name: &str) -> Option<&str> {
        self.values[name].as_str()
    }

    pub fn get_u64(&self, name: &str) -> Option<u64> {
        self.values[name].as_u64()
    }
}

/// Adds `value` to `values`. Two keys may refer to one argument if their values are lists or are equal.
fn merge_value(values: &mut JsonObject, name: &str, value: Value) -> Result<(), ArgumentError> {
    match (values.get_mut(name), value) {
        (None, value) => {
            values.insert(name.to_owned(), value);
        }
        (Some(Value::Array(items)), Value::Array(additional_items)) => items.extend(additional_items),
        (Some(existing_value), value) if *existing_value == value => {}
        _ => return Err(ArgumentError::Duplicate { name: name.to_owned() }),
    }
    Ok(())
}

fn list_required_names(schema: &JsonObject) -> impl Iterator<Item = &str> {
    schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

/// Whether the call starts a worker that may write, or acts on the files of a job.
fn can_change_files(values: &JsonObject, schema: &JsonObject) -> bool {
    values.get("mode").is_some_and(|mode| mode == "implement")
        || (list_required_names(schema).contains("job_id") && schema["properties"].get("paths").is_some())
}

/// Fails if one of `unknown_arguments` is set and may have been intended to limit what the call changes.
fn reject_unknown_limits(unknown_arguments: &[(String, Value)], properties: &Value) -> Result<(), ArgumentError> {
    for (key, value) in unknown_arguments {
        let is_set = !is_blank(value) && !value.as_array().is_some_and(Vec::is_empty);
        if is_set && may_limit_scope(key) {
            let known_names = list_argument_names(properties).join(", ");
            return Err(ArgumentError::UnknownLimit { name: key.clone(), known_names });
        }
    }
    Ok(())
}

fn ensure_required_arguments(values: &JsonObject, schema: &JsonObject) -> Result<(), ArgumentError> {
    let Some(name) = list_required_names(schema).find(|name| !values.contains_key(*name)) else { return Ok(()) };
    let description = schema["properties"][name]["description"].as_str().unwrap_or_default();
    Err(ArgumentError::Missing { name: name.to_owned(), description: description.to_owned() })
}

fn format_ignored_key_warning(key: &str) -> String {
    let reason = if key == HOST_INJECTED_ARGUMENT { "added by the host" } else { "not an argument of this tool" };
    format!("`{key}` is {reason} and was ignored.")
}
