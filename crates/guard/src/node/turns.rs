//! Bounds the deletes in flight. Each has a connection of its own, with 50 KiB of buffers.

use tokio::sync::{Semaphore, SemaphorePermit};

/// A full node's pods, by the kubelet's default.
const AT_ONCE: u32 = 110;
/// With a backlog the API server sets the pace, and more calls would only crowd out the owner's.
const IN_A_BACKLOG: u32 = 22;

pub struct Turns(Semaphore);

impl Default for Turns {
    fn default() -> Self {
        Self(Semaphore::new(AT_ONCE as usize))
    }
}

impl Turns {
    /// The turn lasts until the result is dropped.
    pub async fn take(&self) -> Option<SemaphorePermit<'_>> {
        match self.0.try_acquire() {
            Ok(turn) => Some(turn),
            Err(_) => self.0.acquire_many(AT_ONCE / IN_A_BACKLOG).await.ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_full_nodes_pods_go_at_once_and_a_backlog_goes_in_smaller_rounds() {
        let turns = Turns::default();
        for (calls, rounds) in [(110, vec![110]), (160, vec![110, 22, 22, 6]), (110, vec![110])] {
            let began = Instant::now();
            let call = async |_| {
                let (_turn, sent) = (turns.take().await, began.elapsed());
                sleep(Duration::from_secs(1)).await;
                sent
            };
            let sent = join_all((0..calls).map(call)).await;
            assert_eq!(Vec::from_iter(sent.chunk_by(PartialEq::eq).map(<[_]>::len)), rounds);
        }
    }
}
