//! What `/healthz` asks: whether any step of a queue or a watch has stopped making progress.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// Every call has a deadline of about a minute at most, so a step that takes this long is stuck, not slow.
pub const STALL_LIMIT: Duration = Duration::from_secs(600);

static STEPS: Mutex<BTreeMap<u64, (&'static str, Instant)>> = Mutex::new(BTreeMap::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("no progress for over {} s in: {}", STALL_LIMIT.as_secs(), .0.join(", "))]
pub struct Stall(pub Vec<&'static str>);

/// Watches one step, such as a reconcile, until it is dropped.
pub struct Watchdog(u64);

impl Watchdog {
    pub fn start(name: &'static str) -> Self {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        STEPS.lock().insert(id, (name, Instant::now()));
        Self(id)
    }

    /// Says that the step has made progress.
    pub fn feed(&mut self) {
        STEPS.lock().entry(self.0).and_modify(|(_, since)| *since = Instant::now());
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        STEPS.lock().remove(&self.0);
    }
}

pub fn check() -> Result<(), Stall> {
    let steps = STEPS.lock();
    let mut stalled: Vec<_> =
        steps.values().filter(|(_, since)| since.elapsed() > STALL_LIMIT).map(|(name, _)| *name).collect();
    stalled.sort_unstable();
    stalled.dedup();
    if stalled.is_empty() { Ok(()) } else { Err(Stall(stalled)) }
}
