//! The exit codes of the commands. `docs/command-line.md` documents them.

use crate::base::failure::FailureKind;
use crate::report::ReportStatus;

pub const SUCCESS: u8 = 0;
pub const FAILURE: u8 = 1;
/// Invalid arguments or settings.
pub const USAGE_ERROR: u8 = 2;
pub const PARTIAL: u8 = 3;
/// A review's verdict is `fail`.
pub const REVIEW_FAILED: u8 = 4;
/// 128 + SIGINT, as in a shell.
pub const CANCELLED: u8 = 130;

/// Returns the exit code of a report. `body_exit_code` overrides `status`, unless the job was cancelled.
pub fn select_exit_code(status: ReportStatus, failure_kind: Option<FailureKind>, body_exit_code: Option<u8>) -> u8 {
    if failure_kind == Some(FailureKind::Cancelled) {
        return CANCELLED;
    }
    if let Some(exit_code) = body_exit_code {
        return exit_code;
    }

    match status {
        ReportStatus::Success | ReportStatus::Running => SUCCESS,
        ReportStatus::Partial => PARTIAL,
        ReportStatus::Failed if failure_kind.is_some_and(is_usage_error) => USAGE_ERROR,
        ReportStatus::Failed => FAILURE,
    }
}

fn is_usage_error(kind: FailureKind) -> bool {
    matches!(
        kind,
        FailureKind::InvalidArgument | FailureKind::ConfigInvalid | FailureKind::UnknownAgent | FailureKind::UnknownJob
    )
}
