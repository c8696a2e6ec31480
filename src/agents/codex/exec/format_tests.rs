//! The Codex probe caches that release 0.2.0 stored.

use super::catalogue::CodexModelList;
use crate::base::format_fixtures::assert_records_round_trip;

#[test]
fn model_catalog_round_trips() {
    assert_records_round_trip::<Option<CodexModelList>>("probes/*/debug_models");
}
