//! The result types of all calls. Every result is converted to a [`SerializedReport`] before it is returned.

mod flatten;
#[cfg(test)]
mod format_tests;
pub mod job;
pub mod pair;
pub mod proof;
pub mod review;
mod serialized;
mod size_limit;
pub mod status;
pub mod subject;
pub mod work;

use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::serialized::{RESULTS_DIRECTORY, SerializedReport};
use crate::base::failure::Failure;
use crate::base::message::Message;
use crate::report::subject::DiffSubject;

/// A mechanism that restricts what an agent can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProtectionLayer {
    /// The agent's own options, which disable its writing tools, hooks and MCP servers.
    Agent,
    /// The bridge's handler of ACP permission requests.
    Gate,
    /// The operating system's sandbox.
    Os,
}

impl ProtectionLayer {
    /// Formats `layers` as in `agent+gate+os`.
    pub fn format_list(layers: &[Self]) -> String {
        layers.iter().map(get_variant_name).join("+")
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReportStatus {
    Success,
    Partial,
    Running,
    Failed,
}

/// The fields that are specific to one kind of result. Results are stored, so a new field needs a serde default.
pub trait ReportBody: Serialize + Send + 'static {
    /// Whether [`Report::warnings`] is serialized even when it is empty.
    const ALWAYS_SERIALIZES_WARNINGS: bool = false;

    /// Whether [`Self::abridge`] must be applied even if the result is within the size limit.
    fn needs_abridging(&self) -> bool {
        false
    }

    /// Removes the least important content. It is called after the full result has been stored.
    fn abridge(&mut self) {}

    /// The errors and warnings of the reports nested in this body, such as a panel's members.
    fn collect_messages(&self) -> Vec<&Message> {
        Vec::new()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound(serialize = "T: ReportBody"))]
pub struct Report<T> {
    pub status: ReportStatus,
    /// The cause of a `Failed` or `Partial` status.
    ///
    /// A body may have fields of the same names, such as a worker's `exit_code`. Both read the one value in the JSON.
    #[serde(flatten, deserialize_with = "flatten::deserialize_without_consuming")]
    pub failure: Option<Failure>,
    /// The diff that was sent to the agent, in a call with a `diff` argument.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<DiffSubject>,
    /// `None` if the call failed before it produced a body.
    #[serde(flatten)]
    pub body: Option<T>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_id: Option<String>,
    /// Not deserialized, since some bodies have a field of the same name.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(default, skip_serializing_if = "should_omit_warnings::<T>")]
    pub warnings: Vec<Message>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    /// The file that has the full result, if this one was truncated.
    pub full_result_path: Option<PathBuf>,
}

/// The body of a result that has only the fields of [`Report`].
#[derive(Debug, Serialize, Deserialize)]
pub struct EmptyBody {}

impl ReportBody for EmptyBody {}

fn should_omit_warnings<T: ReportBody>(warnings: &[Message]) -> bool {
    warnings.is_empty() && !T::ALWAYS_SERIALIZES_WARNINGS
}

impl<T> Report<T> {
    pub fn new(status: ReportStatus, failure: Option<Failure>, body: Option<T>) -> Self {
        Self {
            status,
            failure,
            subject: None,
            job_id: None,
            project: None,
            body,
            warnings: Vec::new(),
            full_result_path: None,
        }
    }

    pub fn success(body: T) -> Self {
        Self::from_outcome(None, body)
    }

    pub fn from_outcome(failure: Option<Failure>, body: T) -> Self {
        let status = if failure.is_some() { ReportStatus::Failed } else { ReportStatus::Success };
        Self::new(status, failure, Some(body))
    }

    #[must_use]
    pub fn with_warnings(mut self, warnings: impl IntoIterator<Item: Into<Message>>) -> Self {
        self.warnings.extend(warnings.into_iter().map(Into::into));
        self.warnings.dedup();
        self
    }

    #[must_use]
    pub fn with_job(self, job_id: &str, project: &Path) -> Self {
        Self { job_id: Some(job_id.to_owned()), project: Some(project.to_string_lossy().into_owned()), ..self }
    }

    #[must_use]
    pub fn with_subject(self, subject: Option<DiffSubject>) -> Self {
        Self { subject, ..self }
    }

    pub fn map_body<U>(self, convert: impl FnOnce(T) -> U) -> Report<U> {
        let Self { status, failure, subject, job_id, project, body, warnings, full_result_path } = self;
        Report { status, failure, subject, job_id, project, body: body.map(convert), warnings, full_result_path }
    }
}

impl<T: ReportBody> Report<T> {
    /// Every error and warning, including those of nested reports.
    pub fn collect_messages(&self) -> Vec<&Message> {
        let mut messages: Vec<_> = self.failure.iter().map(|failure| &failure.message).chain(&self.warnings).collect();
        messages.extend(self.body.iter().flat_map(T::collect_messages));
        messages
    }
}

impl From<Failure> for Report<EmptyBody> {
    fn from(failure: Failure) -> Self {
        Self::from_outcome(Some(failure), EmptyBody {})
    }
}

/// Returns the serialized name of a unit variant.
pub fn get_variant_name(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

pub fn to_milliseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
