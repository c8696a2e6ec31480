//! The binary record formats. Fields are positional, so moving or adding one makes every stored record unreadable.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::changes::baseline::StageBaseline;
use crate::changes::change::ChangeSet;
use crate::changes::{format_v1, store};

fn build_scanned_file_json(file_type: Value) -> Value {
    json!({"name": b"a", "stat": {"form": file_type, "len": 1, "changed": 2, "inode": 3}, "ignored": true})
}

fn build_entry_json() -> Value {
    let hash = 4u128.to_le_bytes();
    json!({"found": build_scanned_file_json(json!({"File": {"mode": 0o644}})), "bytes": {"Kept": {"hash": hash, "at": 5, "len": 6}}})
}

fn build_baseline_json() -> Value {
    let snapshot = json!({"began": 7, "head": {"commit": "h", "branch": "b"}, "files": [build_entry_json()], "folders": [[b"f", null]],
        "skipped": [b"s"], "protected": []});
    json!({"stage": "Worker", "shared_pack": "c", "private": {"top": "/t", "root": "/r"}, "snapshot": snapshot,
        "surroundings": {"files": [build_scanned_file_json(json!("Link"))], "skipped": [b"t"]}})
}

fn build_outcome_json() -> Value {
    let change = json!({"name": b"a", "before": {"entry": build_entry_json(), "folders": 1}, "after": {"entry": null, "folders": 2}});
    let outside_project =
        ["Violation", "Ambiguous", "Neighbours", "Litter"].map(|attribution| json!(["b", attribution]));
    json!({"stage": "Worker", "shared_pack": "c", "files": [[change, "Own"]], "folders": [], "hard_links": [],
        "moved_in": [], "surroundings": outside_project, "rejected": ["r"], "warnings": ["w"]})
}

#[test]
fn a_format_1_baseline_decodes_completely() {
    let bytes = b"acp-bridge checkpoint 1\n\
        \x01c\x01\x02/t\x02/r\x0e\x01\x01h\x01\x01b\x01\x01a\x00\xa4\x03\x01\x04\x03\x01\x01\x04\x00\x00\x00\
        \x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x05\x06\x01\x01f\x01\x01s\x01\x01\x01a\x01\x01\x04\
        \x03\x01\x01\x01t";
    assert_eq!(json!(format_v1::decode_baseline(bytes)), build_baseline_json());
}

#[test]
fn a_format_1_outcome_decodes_completely() {
    let bytes = b"acp-bridge checkpoint 1\n\
        \x01c\x01\x01a\x01\x01a\x00\xa4\x03\x01\x04\x03\x01\x01\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\
        \x00\x00\x00\x00\x00\x05\x06\x01\x00\x02\x00\x04\x01b\x01\x01b\x02\x01b\x03\x01b\x04\x01\x01r\x01\
        \x01w";
    assert_eq!(json!(format_v1::decode_outcome(bytes)), build_outcome_json());
}

#[test]
fn format_2_is_stable_and_detects_corruption() {
    fn compute_record_digest<T: Serialize + DeserializeOwned>(record: Value) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut bytes = store::encode_record(&serde_json::from_value::<T>(record).unwrap()).unwrap();
        for is_intact in [true, false] {
            std::fs::write(&file, &bytes).unwrap();
            assert_eq!(store::load_record::<T>(file.path()).is_ok(), is_intact);
            bytes[26] ^= 1;
        }
        blake3::hash(&bytes).to_hex()[..12].into()
    }
    let mut outcome = build_outcome_json();
    outcome["folders"] = json!([{"name": b"f", "before": 1, "after": 2, "is_own": true}]);

    assert_eq!(
        [compute_record_digest::<ChangeSet>(outcome), compute_record_digest::<StageBaseline>(build_baseline_json())],
        ["95f95d8a33f4", "f387f04132ec"]
    );
}
