//! Builds the TOML table of settings that Codex receives as `-c` arguments.

use std::path::Path;

use toml::{Table, Value};

/// Sets the value at the path `keys`, creating intermediate tables.
pub fn set_nested_value(table: &mut Table, keys: &[&str], value: impl Into<Value>) {
    match keys {
        [] => {}
        [key] => {
            table.insert((*key).into(), value.into());
        }
        [key, remaining_keys @ ..] => {
            if let Value::Table(child_table) = table.entry(*key).or_insert(Table::new().into()) {
                set_nested_value(child_table, remaining_keys, value);
            }
        }
    }
}

pub fn make_single_entry_table(key: &str, value: impl Into<Value>) -> Value {
    Value::Table(Table::from_iter([(key.to_owned(), value.into())]))
}

pub fn path_to_string(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Passes each top-level key with an inline table, because Codex splits a dotted key at every dot, even a quoted one.
pub fn to_config_args(overrides: &Table) -> Vec<String> {
    overrides.iter().flat_map(|(key, value)| ["-c".to_owned(), format!("{key}={value}")]).collect()
}
