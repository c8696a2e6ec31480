//! The event logs and usage records that release 0.2.0 stored.

use std::path::Path;

use serde_json::json;

use super::{event_log, usage};
use crate::base::format_fixtures::{assert_lines_round_trip, assert_round_trip, assert_serde_names};

#[test]
fn event_logs_round_trip() {
    assert_lines_round_trip::<event_log::EventLogEntry>("jobs/*/events.jsonl");
}

#[test]
fn usage_records_round_trip() {
    assert_lines_round_trip::<usage::UsageRecord>("usage/*.jsonl");
}

#[test]
fn event_names_are_unchanged() {
    assert_serde_names::<event_log::CurrentOperation>(&[
        "starting",
        "waiting_for_session",
        "checking_model",
        "saving_checkpoint",
        "thinking",
        "writing",
        "reading",
        "searching",
        "fetching",
        "running",
        "editing",
        "using",
        "reading_changes",
        "waiting_for_checks",
        "checking",
        "restoring",
        "applying",
        "counting",
        "done",
        "failed",
    ]);
    assert_serde_names::<event_log::CommandOutcome>(&["ok", "failed", "timed_out", "ended", "unfinished"]);

    assert_round_trip::<event_log::JobEvent>(&json!({"event": "full"}), Path::new("events.jsonl"));
}
