//! Timeouts that exclude the time for which this process is suspended, as it is with its host after Ctrl-Z.

use std::time::Duration;

use tokio::time::{Instant, sleep};

const TICK_INTERVAL: Duration = Duration::from_millis(500);
/// A timer that fires at least this late indicates that the process was suspended.
const SUSPENSION_THRESHOLD: Duration = Duration::from_millis(250);
/// Time to read the input that arrived during a suspension that ended just before the deadline.
const POST_DEADLINE_GRACE_PERIOD: Duration = Duration::from_millis(20);

/// Resolves at `deadline`, postponed by the time for which this process was suspended.
pub async fn sleep_until_deadline(deadline: Instant) {
    let mut remaining = deadline.saturating_duration_since(Instant::now());
    while !remaining.is_zero() {
        let tick_duration = remaining.min(TICK_INTERVAL);
        let tick_started_at = Instant::now();
        sleep(tick_duration).await;

        let elapsed = tick_started_at.elapsed();
        if elapsed < tick_duration + SUSPENSION_THRESHOLD {
            remaining = remaining.saturating_sub(elapsed);
        }
    }

    sleep(POST_DEADLINE_GRACE_PERIOD).await;
}

/// Returns `None` if `future` does not complete within `timeout`, as measured by [`sleep_until_deadline`].
pub async fn run_with_timeout<T>(timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        output = future => Some(output),
        () = sleep_until_deadline(Instant::now() + timeout) => None,
    }
}
