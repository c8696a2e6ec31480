//! Renders each type of report as terminal text. The caller has already escaped the report's control characters.

pub mod export;
mod job;
pub mod log;
mod pair;
pub mod patch;
mod proof;
mod review;
mod work;

use console::{StyledObject, style};
use serde::de::DeserializeOwned;

pub use self::job::get_command_name;
use super::text_buffer::{TextBuffer, shorten_id, take_last_lines};
use crate::base::failure::{Failure, FailureKind};
use crate::base::message::Message;
use crate::report::{EmptyBody, Report, ReportStatus, SerializedReport, get_variant_name};

const MAX_STDERR_TAIL_LINES: usize = 5;

/// A report body that has a text form.
pub trait Render: DeserializeOwned {
    /// Writes the text for stdout. `self` is the body of `report`.
    fn render(&self, report: &Report<Self>, buffer: &mut TextBuffer);

    /// Returns the warnings and failures of the nested reports, such as those of a panel's members.
    fn list_member_diagnostics(&self) -> Vec<ReportDiagnostics<'_>> {
        Vec::new()
    }

    /// Returns the exit code, if it depends on the body instead of the report's status.
    fn get_exit_code(&self) -> Option<u8> {
        None
    }
}

impl Render for EmptyBody {
    fn render(&self, _: &Report<Self>, _: &mut TextBuffer) {}
}

pub struct RenderedOutput {
    pub stdout: String,
    pub stderr: String,
    /// The result of [`Render::get_exit_code`].
    pub exit_code: Option<u8>,
}

/// Renders `serialized` as a report whose body is a `T`.
pub fn render_report<T: Render>(serialized: &SerializedReport) -> RenderedOutput {
    let report = serialized.to_report::<T>();
    let mut stdout = TextBuffer::default();
    let mut stderr = TextBuffer::default();

    if let Some(subject) = &report.subject {
        stdout.write_line(format!("{} {subject}", style("Sent").bold()));
    }
    if let Some(body) = &report.body {
        body.render(&report, &mut stdout);
        for diagnostics in body.list_member_diagnostics() {
            diagnostics.render(&mut stderr);
        }
    }

    ReportDiagnostics::from_report("", &report).render(&mut stderr);
    if let Some(path) = &report.full_result_path {
        stderr.write_line(format!("The full result is in {}", path.display()));
    }

    let exit_code = report.body.and_then(|body| body.get_exit_code());
    RenderedOutput { stdout: stdout.into_string(), stderr: stderr.into_string(), exit_code }
}

/// The warnings and the failure of one report.
pub struct ReportDiagnostics<'a> {
    /// The agent that a nested report belongs to. Empty for the top-level report.
    agent_id: &'a str,
    warnings: &'a [Message],
    failure: Option<&'a Failure>,
}

impl<'a> ReportDiagnostics<'a> {
    fn from_report<T>(agent_id: &'a str, report: &'a Report<T>) -> Self {
        Self { agent_id, warnings: &report.warnings, failure: report.failure.as_ref() }
    }

    fn render(&self, stderr: &mut TextBuffer) {
        let agent_prefix = if self.agent_id.is_empty() { String::new() } else { format!("{}: ", self.agent_id) };
        for warning in self.warnings {
            let label = format!("{} ", style("warning:").yellow().for_stderr());
            stderr.write_hanging_indent(&label, &format!("{agent_prefix}{warning}"));
        }

        let Some(Failure { kind, message, stderr_tail, .. }) = self.failure else { return };
        let label = format!("{} ", style("error:").red().bold().for_stderr());
        stderr.write_hanging_indent(&label, &format!("{agent_prefix}{message} [{}]", get_variant_name(kind)));

        // For these kinds `message` is complete, and the adapter's log would only distract from the fix in it.
        if matches!(kind, FailureKind::AuthenticationRequired | FailureKind::QuotaExhausted | FailureKind::Cancelled) {
            return;
        }
        for line in take_last_lines(stderr_tail.as_deref().unwrap_or_default(), MAX_STDERR_TAIL_LINES) {
            stderr.write_line(style(format!("  | {line}")).dim().for_stderr());
        }
    }
}

/// Returns the coloured name of `status`, or `cancelled` for a job that failed because it was cancelled.
fn style_status(status: ReportStatus, failure_kind: Option<FailureKind>) -> StyledObject<String> {
    let status_name = style(get_variant_name(status));
    match status {
        ReportStatus::Failed if failure_kind == Some(FailureKind::Cancelled) => {
            style(get_variant_name(FailureKind::Cancelled)).yellow()
        }
        ReportStatus::Failed => status_name.red(),
        ReportStatus::Success => status_name.green(),
        ReportStatus::Partial | ReportStatus::Running => status_name.yellow(),
    }
}

fn style_report_status<T>(report: &Report<T>) -> StyledObject<String> {
    style_status(report.status, report.failure.as_ref().map(|failure| failure.kind))
}

/// Returns a metadata field such as `job 0a1b2c3d`, if `report` is the result of a job.
fn format_job_label<T>(report: &Report<T>) -> Option<String> {
    report.job_id.as_deref().map(|job_id| format!("job {}", shorten_id(job_id)))
}

fn get_short_job_id<T>(report: &Report<T>) -> &str {
    shorten_id(report.job_id.as_deref().unwrap_or_default())
}
