//! Wall-clock time in the resolution of file timestamps.

use std::time::{SystemTime, UNIX_EPOCH};

/// Nanoseconds since the Unix epoch.
pub type TimestampNanos = i64;

pub const NANOS_PER_MILLISECOND: TimestampNanos = 1_000_000;
pub const NANOS_PER_SECOND: TimestampNanos = 1_000 * NANOS_PER_MILLISECOND;

pub fn to_timestamp_nanos(time: SystemTime) -> TimestampNanos {
    time.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_nanos() as TimestampNanos)
}

pub fn get_current_timestamp() -> TimestampNanos {
    to_timestamp_nanos(SystemTime::now())
}
