//! Errors, storage and text utilities for every other module. This module imports none of them.

pub mod agent_error;
pub mod blocking;
pub mod failure;
#[cfg(test)]
pub mod format_fixtures;
pub mod json;
pub mod log;
pub mod message;
pub mod not_found;
pub mod redaction;
pub mod state;
pub mod text;
pub mod timestamp;
pub mod user_file;
pub mod version;
