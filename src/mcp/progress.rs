//! Sends progress notifications to the host while a call waits for a job.

use std::time::Duration;

use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::service::RequestContext;
use rmcp::{Peer, RoleServer};
use tokio::time::{Instant, sleep};

use crate::job::event_log::JobProgress;

/// The minimum time between two notifications.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The time after which an unchanged message is sent again.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

/// Awaits `future`. If the request has a progress token, sends the results of `get_progress` in the meantime.
pub async fn wait_with_progress<T>(
    future: impl Future<Output = T>,
    get_progress: impl Fn() -> JobProgress,
    context: &RequestContext<RoleServer>,
) -> T {
    let Some(token) = context.meta.get_progress_token() else { return future.await };
    tokio::select! {
        output = future => output,
        never = send_notifications(get_progress, token, &context.peer) => never,
    }
}

async fn send_notifications(
    get_progress: impl Fn() -> JobProgress,
    token: ProgressToken,
    peer: &Peer<RoleServer>,
) -> ! {
    // The protocol requires the progress value to increase with each notification.
    let mut notification_count = 0.0;
    let mut last_message = String::new();
    let mut last_sent_at = Instant::now();

    loop {
        sleep(POLL_INTERVAL).await;
        let message = get_progress().to_string();
        if message == last_message && last_sent_at.elapsed() < HEARTBEAT_INTERVAL {
            continue;
        }

        notification_count += 1.0;
        last_message.clone_from(&message);
        last_sent_at = Instant::now();

        let notification = ProgressNotificationParam::new(token.clone(), notification_count).with_message(message);
        // This fails only if the host has disconnected or cancelled the call, and both end the wait.
        let _ = peer.notify_progress(notification).await;
    }
}
