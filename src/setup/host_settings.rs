//! Reads a host's JSON or TOML settings file, and edits the bridge's server entry while preserving the other text.

use std::path::{Path, PathBuf};
use std::{fs, io};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;
use toml_edit::{DocumentMut, Item, TableLike};

use super::error::{Result, SetupError};
use crate::base::not_found::ignore_not_found;
use crate::base::state::write_atomically;
use crate::base::user_file;
use crate::project::resolve_path;

/// The name of the bridge's entry in a host's list of MCP servers.
pub const SERVER_NAME: &str = "acp-bridge";
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Why a host's settings file cannot be read or edited.
#[derive(Debug, thiserror::Error)]
pub enum HostSettingsError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] jsonc_parser::errors::ParseError),
    #[error(transparent)]
    Toml(#[from] user_file::TomlError),
    /// Displays only the message, because the source's `Display` quotes the line, which may contain a credential.
    #[error("{}", .0.message())]
    TomlEdit(Box<toml_edit::TomlError>),
    #[error("`{key}` must be {expected_type}")]
    WrongType { key: String, expected_type: &'static str },
    #[error("the edit {0:?} applies only to Codex's TOML settings")]
    UnsupportedEdit(ServerEntryEdit),
}

impl HostSettingsError {
    pub fn from_wrong_type(key: impl Into<String>, expected_type: &'static str) -> Self {
        Self::WrongType { key: key.into(), expected_type }
    }
}

/// A change to one key of the bridge's server entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerEntryEdit {
    /// The program to start.
    Command(String),
    /// Names to append to Codex's `env_vars`.
    PassVariables(Vec<String>),
    /// Codex's `tool_timeout_sec`.
    ToolTimeout(u32),
}

pub struct HostSettings {
    path: PathBuf,
    /// Empty if the file does not exist.
    pub text: String,
    pub values: Value,
}

impl HostSettings {
    pub fn read(path: &Path) -> Result<Self> {
        let text = ignore_not_found(user_file::read_without_bom(path))
            .map_err(|error| SetupError::from_settings_error(path, error))?
            .unwrap_or_default();

        let values = if is_toml(path) {
            user_file::deserialize_toml(&text).map_err(HostSettingsError::Toml)
        } else {
            parse_json(&text).map(|root| root.to_serde_value().unwrap_or_default())
        };
        let values = values.map_err(|error| SetupError::from_settings_error(path, error))?;
        Ok(Self { path: path.to_owned(), text, values })
    }

    /// Applies `edits` to the bridge's entry under `servers_key`, and saves the file.
    pub fn save_with_edits(&self, servers_key: &str, edits: &[ServerEntryEdit]) -> Result<()> {
        let apply_edits = if is_toml(&self.path) { edit_toml } else { edit_json };
        let edited_text = apply_edits(&self.text, servers_key, edits)
            .map_err(|error| SetupError::from_settings_error(&self.path, error))?;
        self.save(&edited_text)
    }

    pub fn save(&self, text: &str) -> Result<()> {
        replace_settings_file(&self.path, text).map_err(|error| SetupError::from_write_error(&self.path, error))
    }
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "toml")
}

/// Replaces the file atomically, preserving its permissions and byte order mark. If `path` is a symlink, such as into a
/// dotfiles repository, its target is replaced.
fn replace_settings_file(path: &Path, text: &str) -> io::Result<()> {
    let target = resolve_path(path).ok_or(io::ErrorKind::NotFound)?;
    let Some(metadata) = ignore_not_found(fs::metadata(&target))? else {
        fs::create_dir_all(target.parent().unwrap_or(&target))?;
        return write_atomically(&target, text.as_bytes());
    };

    let prefix = if fs::read_to_string(&target)?.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
    write_atomically(&target, format!("{prefix}{text}").as_bytes())?;
    fs::set_permissions(target, metadata.permissions())
}

/// Parses JSON with comments and trailing commas into a syntax tree that preserves them.
pub fn parse_json(text: &str) -> Result<CstRootNode, HostSettingsError> {
    Ok(CstRootNode::parse(text, &ParseOptions::default())?)
}

fn edit_json(text: &str, servers_key: &str, edits: &[ServerEntryEdit]) -> Result<String, HostSettingsError> {
    let root = parse_json(text)?;
    let entry = root
        .object_value_or_create()
        .and_then(|settings| settings.object_value_or_create(servers_key)?.object_value_or_create(SERVER_NAME))
        .ok_or_else(|| HostSettingsError::from_wrong_type(format!("{servers_key}.{SERVER_NAME}"), "an object"))?;

    for edit in edits {
        let ServerEntryEdit::Command(program) = edit else {
            return Err(HostSettingsError::UnsupportedEdit(edit.clone()));
        };
        set_json_command(&entry, program);
    }
    Ok(root.to_string())
}

fn set_json_command(entry: &CstObject, program: &str) {
    let program = CstInputValue::String(program.to_owned());

    // OpenCode stores the program and its arguments in one array.
    let first_element = entry.array_value("command").and_then(|array| array.elements().first()?.as_string_lit());
    if let Some(first_element) = first_element {
        first_element.replace_with(program);
    } else if let Some(property) = entry.get("command") {
        property.set_value(program);
    } else {
        entry.append("command", program);
    }
}

fn edit_toml(text: &str, servers_key: &str, edits: &[ServerEntryEdit]) -> Result<String, HostSettingsError> {
    let mut document: DocumentMut = text.parse().map_err(|error| HostSettingsError::TomlEdit(Box::new(error)))?;
    let entry = document
        .get_mut(servers_key)
        .and_then(|servers| servers.as_table_like_mut()?.get_mut(SERVER_NAME)?.as_table_like_mut())
        .ok_or_else(|| HostSettingsError::from_wrong_type(format!("{servers_key}.{SERVER_NAME}"), "a table"))?;

    for edit in edits {
        match edit {
            ServerEntryEdit::Command(program) => set_keeping_comments(entry, "command", program.into()),
            ServerEntryEdit::ToolTimeout(seconds) => {
                set_keeping_comments(entry, "tool_timeout_sec", i64::from(*seconds).into())
            }
            ServerEntryEdit::PassVariables(names) => {
                let env_vars = entry.entry("env_vars").or_insert(toml_edit::value(toml_edit::Array::new()));
                env_vars
                    .as_array_mut()
                    .ok_or_else(|| HostSettingsError::from_wrong_type("env_vars", "a list"))?
                    .extend(names);
            }
        }
    }

    // toml_edit writes LF line endings, so CRLF is restored if the original used it.
    let edited_text = document.to_string();
    Ok(if text.contains("\r\n") { edited_text.replace("\r\n", "\n").replace('\n', "\r\n") } else { edited_text })
}

fn set_keeping_comments(table: &mut dyn TableLike, key: &str, mut value: toml_edit::Value) {
    let item = table.entry(key).or_insert(Item::None);
    if let Some(previous_value) = item.as_value() {
        *value.decor_mut() = previous_value.decor().clone();
    }
    *item = Item::Value(value);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_toml_edit_preserves_comments_other_keys_and_line_endings() {
        let original =
            "# header\n[mcp_servers.acp-bridge]\n# above\ncommand = 'old' # inline\nenv_vars = [\"A\"] # list\n\n[x]\n";
        let expected = "# header\n[mcp_servers.acp-bridge]\n# above\ncommand = \"/new\" # inline\n\
                        env_vars = [\"A\", \"B\"] # list\ntool_timeout_sec = 9\n\n[x]\n";
        let edits = [
            ServerEntryEdit::Command("/new".into()),
            ServerEntryEdit::PassVariables(vec!["B".into()]),
            ServerEntryEdit::ToolTimeout(9),
        ];

        for line_ending in ["\n", "\r\n"] {
            let edited = edit_toml(&original.replace('\n', line_ending), "mcp_servers", &edits);
            assert_eq!(edited.unwrap(), expected.replace('\n', line_ending));
        }
    }

    #[test]
    fn an_entry_in_an_inline_toml_table_is_edited() {
        let original = "[s]\nacp-bridge = { command = 'x' }\n";

        let edited = edit_toml(original, "s", &[ServerEntryEdit::ToolTimeout(9)]).unwrap();

        let values: Value = toml::from_str(&edited).unwrap();
        assert_eq!(values["s"][SERVER_NAME], serde_json::json!({"command": "x", "tool_timeout_sec": 9}));
    }

    #[test]
    fn a_json_edit_changes_only_the_program() {
        let original = r#"{ /* comment */ "mcp": {"acp-bridge": {"command": ["old", "serve"]}}, }"#;

        let edited = edit_json(original, "mcp", &[ServerEntryEdit::Command(r#"C:\a "b""#.into())]).unwrap();

        assert_eq!(edited, original.replace(r#""old""#, r#""C:\\a \"b\"""#));
    }
}
