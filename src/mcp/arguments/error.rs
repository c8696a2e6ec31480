//! The errors of a call's arguments.

use super::coerce::MAX_TEXT_BYTES;
use crate::base::failure::{Failure, FailureKind};
use crate::mcp::json_limits::MAX_JSON_VALUES;

/// Except for `Deserialize`, each message continues a sentence that begins with `name`.
#[derive(Debug, thiserror::Error)]
pub enum ArgumentError {
    #[error("{source}")]
    InvalidValue { name: String, source: ValueError },
    #[error("is given twice, with different spellings and different values. Give it once.")]
    Duplicate { name: String },
    #[error("is missing or blank, and is required. {description}")]
    Missing { name: String, description: String },
    #[error(
        "is not an argument of this tool. It may be meant to limit what the call changes, so it cannot be ignored. \
         The arguments are: {known_names}."
    )]
    UnknownLimit { name: String, known_names: String },
    #[error("Invalid arguments: {0}.")]
    Deserialize(#[from] serde_json::Error),
}

impl From<ArgumentError> for Failure {
    fn from(error: ArgumentError) -> Self {
        let message = error.to_string();
        match error {
            ArgumentError::InvalidValue { name, .. }
            | ArgumentError::Duplicate { name }
            | ArgumentError::Missing { name, .. }
            | ArgumentError::UnknownLimit { name, .. } => Self::invalid_argument(&name, message.trim_end()),
            ArgumentError::Deserialize(_) => Self::new(FailureKind::InvalidArgument, message),
        }
    }
}

/// Each message continues a sentence that begins with the name of the argument.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("has {byte_count} bytes, which is over the limit of {} MB. Send less text, or name files.", MAX_TEXT_BYTES >> 20)]
    TooLong { byte_count: usize },
    #[error("has more than {MAX_JSON_VALUES} JSON values. Shorten the list.")]
    TooManyValues,
    #[error("is {value:?}. Use one of: {choices}.")]
    UnknownChoice { value: String, choices: String },
    #[error("is {number}, but must be an integer from {minimum} to {maximum}.")]
    OutOfRange { number: serde_json::Number, minimum: u64, maximum: u64 },
    #[error("is {value_json}, but must be {expected}.")]
    TypeMismatch { value_json: String, expected: &'static str },
    #[error("has an item that {0}")]
    InvalidItem(Box<ValueError>),
}
