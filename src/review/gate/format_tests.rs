//! Checks that the gate records stored by release 0.2.0 still load.

use super::GateActivation;
use super::dismissals::DismissalRecord;
use super::turn::HostTurn;
use crate::base::format_fixtures::assert_records_round_trip;

#[test]
fn activation_round_trips() {
    assert_records_round_trip::<GateActivation>("gate/switch.json");
}

#[test]
fn turns_round_trip() {
    assert_records_round_trip::<HostTurn>("gate/turns/*/turn.json");
}

#[test]
fn dismissals_round_trip() {
    assert_records_round_trip::<Vec<DismissalRecord>>("gate/dismissed-*.json");
}
