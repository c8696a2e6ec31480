//! Runs blocking work on the thread pool.

use tokio::task::JoinError;

/// Runs disk-bound or CPU-bound `work` on the thread pool, because all calls share the runtime's single thread. A panic
/// in `work` is propagated to the caller.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The task was cancelled: the runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
