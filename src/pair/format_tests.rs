//! Checks that the pair sessions stored by release 0.2.0 still load.

use super::stored_session::SessionRecord;
use crate::base::format_fixtures::assert_records_round_trip;

#[test]
fn sessions_round_trip() {
    assert_records_round_trip::<SessionRecord>("sessions/*/session.json");
}
