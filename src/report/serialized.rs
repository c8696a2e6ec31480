//! Serializes every result: redacts credentials, stores an oversized result in a file, and truncates it to the limit.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{EmptyBody, Report, ReportBody, ReportStatus, size_limit};
use crate::base::failure::Failure;
use crate::base::message::{Hint, Message, MessagePart};
use crate::base::redaction::redact_credentials;
use crate::base::state::{self, StateDirectory};
use crate::base::text;

/// The state subdirectory for the full results of calls that are not jobs.
pub const RESULTS_DIRECTORY: &str = "results";
/// Claude Code truncates an error's text at about 11,000 characters, which would break the JSON.
const MAX_FAILURE_BYTES: usize = 10_000;

#[derive(Debug, thiserror::Error)]
enum ReportError {
    #[error("Failed to deserialize the stored result: {0}. Run the job again.")]
    Deserialize(#[source] serde_json::Error),
    #[error("This result is truncated, and the full result could not be stored: {0}.")]
    StoreFullResult(#[source] io::Error),
}

impl From<ReportError> for Failure {
    fn from(error: ReportError) -> Self {
        Self::internal(error.to_string())
    }
}

/// A result in the form that hosts receive and jobs store. It is untyped JSON, so that a result that another release
/// stored is returned with all its fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SerializedReport {
    #[serde(rename = "result")]
    json: Value,
    /// The parts of each error and warning in `json` that has a hint, for an interface with its own form of hints.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hinted_messages: Vec<Vec<MessagePart>>,
}

impl<T: ReportBody> Report<T> {
    /// Serializes the report in at most `max_bytes`. If that truncates it, the full result is stored, in
    /// `job_directory` if there is one. Blocks unless [`Report::fits_within`] is true.
    pub fn serialize_within(
        mut self,
        max_bytes: usize,
        job_directory: Option<&Path>,
        state_directory: &StateDirectory,
    ) -> SerializedReport {
        let byte_limit = get_byte_limit(self.status, max_bytes);
        let full_report = self.to_redacted_json();
        let needs_abridging = self.body.as_ref().is_some_and(T::needs_abridging);
        if !needs_abridging && size_limit::fits_within(&full_report.json, byte_limit) {
            return full_report;
        }

        match full_report.store_full_result(job_directory, state_directory) {
            Ok(path) => self.full_result_path = Some(path),
            Err(error) => self.warnings.push(ReportError::StoreFullResult(error).to_string().into()),
        }
        drop(full_report);

        if let Some(body) = &mut self.body {
            body.abridge();
        }
        self.to_redacted_json().truncate_to_fit(byte_limit)
    }

    pub fn fits_within(&self, max_bytes: usize) -> bool {
        size_limit::fits_within(self, get_byte_limit(self.status, max_bytes))
    }

    fn to_redacted_json(&self) -> SerializedReport {
        let mut hinted_messages = Vec::new();
        for message in self.collect_messages() {
            if message.has_hints() {
                hinted_messages.push(message.parts().iter().map(redact_part).collect());
            }
        }

        SerializedReport { json: json!(self), hinted_messages }.map_strings(&redact_credentials)
    }
}

impl SerializedReport {
    /// Adds the `warnings` of a later call that returns this result, and truncates it to that call's `max_bytes`.
    #[must_use]
    pub fn with_warnings_within(
        mut self,
        warnings: Vec<String>,
        max_bytes: usize,
        state_directory: &StateDirectory,
    ) -> Self {
        let mut common_fields = self.to_common_fields();
        if !warnings.is_empty() {
            common_fields = common_fields.with_warnings(warnings.iter().map(|warning| redact_credentials(warning)));
            self.json["warnings"] = json!(common_fields.warnings);
        }

        let byte_limit = get_byte_limit(common_fields.status, max_bytes);
        if size_limit::fits_within(&self.json, byte_limit) {
            return self;
        }

        // A result that is already truncated must keep the path of its original.
        if common_fields.full_result_path.is_none() {
            match self.store_full_result(None, state_directory) {
                Ok(path) => self.json["full_result_path"] = json!(path.to_string_lossy()),
                Err(error) => {
                    common_fields.warnings.push(ReportError::StoreFullResult(error).to_string().into());
                    self.json["warnings"] = json!(common_fields.warnings);
                }
            }
        }
        self.truncate_to_fit(byte_limit)
    }

    /// Deserializes the result. The body is `None` if it is not a `T`.
    pub fn to_report<T: DeserializeOwned>(&self) -> Report<T> {
        Report::deserialize(&self.json).unwrap_or_else(|error| {
            Report::new(ReportStatus::Failed, Some(ReportError::Deserialize(error).into()), None)
        })
    }

    /// Deserializes only the fields that every result has.
    pub fn to_common_fields(&self) -> Report<EmptyBody> {
        self.to_report()
    }

    /// Applies `transform` to every string of the result.
    #[must_use]
    pub fn map_strings(mut self, transform: &dyn Fn(&str) -> String) -> Self {
        text::map_json_strings(&mut self.json, transform);
        self
    }

    /// Replaces the MCP form of each hint in the errors and warnings with that of `format_hint`.
    #[must_use]
    pub fn format_hints(mut self, format_hint: impl Fn(&Hint) -> String) -> Self {
        let mut replacements = HashMap::new();
        for parts in std::mem::take(&mut self.hinted_messages) {
            let message = Message::from_iter(parts);
            replacements.insert(message.to_string(), message.format_with(&format_hint));
        }

        self.map_strings(&|text| replacements.get(text).cloned().unwrap_or_else(|| text.to_owned()))
    }

    /// Sets the `project` field, unless the result already has one.
    #[must_use]
    pub fn with_default_project(mut self, project: &Path) -> Self {
        if self.json.get("project").is_none() {
            self.json["project"] = redact_credentials(&project.to_string_lossy()).into();
        }
        self
    }

    pub fn into_json(self) -> Value {
        self.json
    }

    fn truncate_to_fit(self, max_bytes: usize) -> Self {
        Self { json: size_limit::truncate_to_fit(&self.json, max_bytes), ..self }
    }

    fn store_full_result(&self, job_directory: Option<&Path>, state_directory: &StateDirectory) -> io::Result<PathBuf> {
        let path = match job_directory {
            Some(job_directory) => job_directory.join("full-result.json"),
            None => {
                let results_directory = state_directory.create_state_subdirectory(RESULTS_DIRECTORY)?;
                results_directory.join(format!("{}.json", state::generate_id()))
            }
        };

        state::write_atomically(&path, &serde_json::to_vec_pretty(&self.json)?)?;
        Ok(path)
    }
}

fn redact_part(part: &MessagePart) -> MessagePart {
    match part {
        MessagePart::Text(text) => MessagePart::Text(redact_credentials(text)),
        MessagePart::Hint(_) => part.clone(),
    }
}

fn get_byte_limit(status: ReportStatus, max_bytes: usize) -> usize {
    if status == ReportStatus::Failed { max_bytes.min(MAX_FAILURE_BYTES) } else { max_bytes }
}
