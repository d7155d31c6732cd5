//! The wall clock of the servers, which a test can replace with one that follows tokio's paused time.

use std::cell::Cell;

use jiff::Timestamp;
use tokio::time::Instant;

thread_local! {
    /// One moment on both clocks. It is per thread because a server, like a tokio test, runs on one thread.
    static TEST_ORIGIN: Cell<Option<(Timestamp, Instant)>> = const { Cell::new(None) };
}

pub fn now() -> Timestamp {
    match TEST_ORIGIN.get() {
        Some((time, instant)) => time.saturating_add(instant.elapsed()).unwrap_or(time),
        None => Timestamp::now(),
    }
}

/// Makes [`now`] return `time` on this thread, and advance with tokio's clock from there.
pub fn set_for_test(time: Timestamp) {
    TEST_ORIGIN.set(Some((time, Instant::now())));
}
