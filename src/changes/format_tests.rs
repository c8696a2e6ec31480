//! Compatibility with the checkpoints (format 2) that release 0.2.0 stored.

use std::fs;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{baseline, change, checkpoint, claim, history, outside_project, pack, snapshot, store, worker_activity};
use crate::base::format_fixtures::{assert_records_round_trip, assert_serde_names, find_fixtures};
use crate::job::timeline;
use crate::project::file_stat;

/// Asserts that decoding each postcard file that matches `pattern` as `T` and encoding it again gives the same bytes.
#[track_caller]
fn assert_bytes_round_trip<T: Serialize + DeserializeOwned>(pattern: &str) {
    for path in find_fixtures(pattern) {
        let record: T = store::load_record(&path).unwrap();
        assert_eq!(
            store::encode_record(&record).unwrap(),
            fs::read(&path).unwrap(),
            "the round trip changed {}",
            path.display()
        );
    }
}

#[test]
fn claims_round_trip() {
    assert_records_round_trip::<claim::PathClaim>("workspace/checkpoints/*/claim.json");
}

#[test]
fn overlap_records_round_trip() {
    assert_records_round_trip::<checkpoint::OverlapRecord>("workspace/checkpoints/*/met/*.json");
}

#[test]
fn baselines_round_trip() {
    assert_bytes_round_trip::<baseline::StageBaseline>("workspace/checkpoints/*/start");
}

#[test]
fn outcomes_and_journals_round_trip() {
    assert_bytes_round_trip::<change::ChangeSet>("workspace/checkpoints/*/outcome");
    assert_bytes_round_trip::<change::ChangeSet>("workspace/checkpoints/*/journal");
}

#[test]
fn change_histories_round_trip() {
    assert_bytes_round_trip::<history::ChangeHistory>("workspace/checkpoints/*/trail");
}

#[test]
fn cached_snapshots_round_trip() {
    assert_bytes_round_trip::<snapshot::ProjectSnapshot>("workspace/caches/*/latest");
}

#[test]
fn claim_names_are_unchanged() {
    assert_serde_names::<claim::WriteSet>(&["scope", "files", "checks", "held"]);
}

#[test]
fn postcard_variant_order_is_unchanged() {
    assert_serde_names::<change::Attribution>(&[
        "Own",
        "Violation",
        "Ambiguous",
        "Neighbours",
        "Litter",
        "Others",
        "CheckOutput",
    ]);
    assert_serde_names::<change::JobStage>(&["Worker", "Checks"]);
    assert_serde_names::<pack::StoredContent>(&["TooLarge", "Kept", "Unreadable", "Damaged", "OutOfReach"]);
    assert_serde_names::<file_stat::FileType>(&["File", "Link"]);
    assert_serde_names::<timeline::FileEffect>(&["None", "Edit", "Command", "Background"]);
    assert_serde_names::<timeline::ToolCallState>(&["Running", "Done", "Failed"]);
}

#[test]
fn postcard_field_order_is_unchanged() {
    assert_serde_names::<change::SnapshotEntry>(&["found", "bytes"]);
    assert_serde_names::<change::FileVersion>(&["entry", "folders"]);
    assert_serde_names::<change::PathChange>(&["name", "before", "after"]);
    assert_serde_names::<change::DirectoryChange>(&["name", "before", "after", "is_own"]);
    assert_serde_names::<change::ChangeSet>(&[
        "stage",
        "shared_pack",
        "files",
        "folders",
        "hard_links",
        "moved_in",
        "surroundings",
        "rejected",
        "warnings",
    ]);
    assert_serde_names::<pack::ContentRef>(&["hash", "at", "len"]);
    assert_serde_names::<snapshot::ProjectSnapshot>(&["began", "head", "files", "folders", "skipped", "protected"]);
    assert_serde_names::<snapshot::HeadState>(&["commit", "branch"]);
    assert_serde_names::<baseline::StageBaseline>(&["stage", "shared_pack", "private", "snapshot", "surroundings"]);
    assert_serde_names::<baseline::PrivateCopyPaths>(&["top", "root"]);
    assert_serde_names::<file_stat::FileStat>(&["form", "len", "changed", "inode"]);
    assert_serde_names::<file_stat::ScannedFile>(&["name", "stat", "ignored"]);
    assert_serde_names::<outside_project::OutsideProjectListing>(&["files", "skipped"]);
    assert_serde_names::<worker_activity::ChangeInterval>(&["since", "from", "to"]);
    assert_serde_names::<history::ObservedChange>(&["change", "when", "moved_in"]);
    assert_serde_names::<history::ChangeHistory>(&["steps", "looked", "timeline", "unguarded"]);
    assert_serde_names::<timeline::ToolCallSpan>(&["effect", "state", "from", "to"]);
    assert_serde_names::<timeline::ToolCallTimeline>(&["spans", "latest"]);
}
