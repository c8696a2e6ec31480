//! The resume options and conversations that release 0.2.0 stored.

use super::IsolationMode;
use super::resume::ResumeOptions;
use crate::agents::provider::conversation::ConversationRecord;
use crate::base::format_fixtures::{assert_records_round_trip, assert_serde_names};

#[test]
fn resume_options_round_trip() {
    assert_records_round_trip::<ResumeOptions>("conversations/*.terms");
}

#[test]
fn isolation_names_are_unchanged() {
    assert_serde_names::<IsolationMode>(&["none", "worktree"]);
}

#[test]
fn conversations_round_trip() {
    assert_records_round_trip::<ConversationRecord>("conversations/*.json");
}
