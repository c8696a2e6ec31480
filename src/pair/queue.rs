//! A FIFO queue in which a caller takes its position synchronously and waits for the front later.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::watch;

#[derive(Default)]
pub struct FifoQueue {
    /// The sequence numbers of the live [`QueuePosition`]s, oldest first.
    waiting: watch::Sender<VecDeque<u64>>,
    next_sequence_number: AtomicU64,
}

/// Leaves the queue on drop, whether or not it has reached the front.
pub struct QueuePosition {
    sequence_number: u64,
    waiting: watch::Sender<VecDeque<u64>>,
}

impl FifoQueue {
    pub fn enqueue(&self) -> QueuePosition {
        let sequence_number = self.next_sequence_number.fetch_add(1, Ordering::Relaxed);
        self.waiting.send_modify(|waiting| waiting.push_back(sequence_number));
        QueuePosition { sequence_number, waiting: self.waiting.clone() }
    }

    pub fn len(&self) -> usize {
        self.waiting.borrow().len()
    }

    /// Resolves when a position is added or dropped after this call, even if the future is first polled later.
    pub fn wait_for_change(&self) -> impl Future<Output = ()> + use<> {
        let mut receiver = self.waiting.subscribe();
        // An error means that the queue was dropped, which also ends the wait.
        async move { drop(receiver.changed().await) }
    }
}

impl QueuePosition {
    pub async fn wait_until_first(&self) {
        // The channel cannot close, because `self` holds a sender.
        let _ = self.waiting.subscribe().wait_for(|waiting| waiting.front() == Some(&self.sequence_number)).await;
    }
}

impl Drop for QueuePosition {
    fn drop(&mut self) {
        self.waiting.send_modify(|waiting| waiting.retain(|number| *number != self.sequence_number));
    }
}
