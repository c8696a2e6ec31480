//! The errors of loading and using settings.

use std::io;

use crate::base::failure::{Failure, FailureKind};
use crate::base::user_file::TomlError;
use crate::project::secrets::SecretOverrideError;

/// Why a call cannot use the loaded settings.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// `messages` are the entries of `Settings::problems` that affect the call.
    #[error("{}", messages.join(" "))]
    Invalid { messages: Vec<String> },
    #[error("There is no agent {agent_id:?}. Run `acp-bridge doctor` to list the installed agents.")]
    UnknownAgent { agent_id: String },
}

impl From<SettingsError> for Failure {
    fn from(error: SettingsError) -> Self {
        let kind = match error {
            SettingsError::Invalid { .. } => FailureKind::ConfigInvalid,
            SettingsError::UnknownAgent { .. } => FailureKind::UnknownAgent,
        };
        Self::new(kind, error.to_string())
    }
}

/// Why a settings file cannot be loaded.
#[derive(Debug, thiserror::Error)]
pub enum SettingsFileError {
    #[error("it is not a regular file")]
    NotRegularFile,
    #[error("its size is {size_bytes} bytes, and the limit is {limit_bytes}")]
    TooLarge { size_bytes: u64, limit_bytes: u64 },
    #[error("it must be UTF-8 text")]
    NotUtf8,
    #[error(transparent)]
    Io(io::Error),
    #[error(transparent)]
    Syntax(#[from] TomlError),
}

impl From<io::Error> for SettingsFileError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::InvalidData { Self::NotUtf8 } else { Self::Io(error) }
    }
}

/// Why the value of one setting is rejected. Each message continues a sentence whose subject is the setting.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error(
        "is not allowed here, because a cloned repository is not trusted. Move it to your own acp-bridge/config.toml"
    )]
    UntrustedSource,
    #[error("is {value}, but must be {expected}")]
    UnexpectedValue { value: toml::Value, expected: &'static str },
    #[error("is {value}, but must be a positive integer of at most {max_value}")]
    OutOfRange { value: toml::Value, max_value: u64 },
    #[error("must be a table, [{key}]")]
    NotTable { key: String },
    #[error("must be a list, such as {example}")]
    NotList { example: &'static str },
    #[error("must be a string in quotes")]
    NotString,
    #[error("must be a JSON array of strings, such as [\"--acp\"]")]
    NotJsonArray,
    #[error("has an item that {0}")]
    InvalidItem(Box<Self>),
    #[error("has {path:?}, which must be an absolute path")]
    NotAbsolutePath { path: String },
    #[error("names an agent that is not defined. Define it in your own config.toml")]
    UndefinedAgent,
    #[error("must be one of: {}", built_in_ids.join(", "))]
    UnknownBaseAgent { built_in_ids: Vec<String> },
    #[error("cannot be set, because the `agent` layer is reported only for programs that have been tested")]
    ReservedKey,
    #[error("is not valid: {}", .0.message())]
    InvalidAgentField(#[from] toml::de::Error),
    #[error(transparent)]
    InvalidSecretPattern(#[from] SecretOverrideError),
}
