//! The Antigravity probe caches that release 0.2.0 stored.

use super::models::AgyModel;
use crate::base::format_fixtures::assert_records_round_trip;

#[test]
fn model_list_round_trips() {
    assert_records_round_trip::<Vec<AgyModel>>("probes/*/models");
}
