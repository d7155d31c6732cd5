//! Whether the worker answers: the syncer's one poll.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use kubeocean_api::names::ANCHOR;
use tokio::time::{Instant, sleep_until};

use crate::{state::Syncer, triggers};

const INTERVAL: Duration = Duration::from_secs(10);
/// So that one lost probe holds up pod starts only briefly. Failures still count only once in each `INTERVAL`.
const SECOND_LOOK: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(5);
const FAILURES_UNTIL_DOWN: u32 = 3;

#[derive(Default)]
pub struct Link {
    failures: AtomicU32,
}

impl Link {
    /// The last probe was answered. Otherwise nothing starts, and the vnodes' Leases are not renewed.
    pub fn is_up(&self) -> bool {
        self.failures() == 0
    }

    /// Several in a row were not. The vnodes' Ready is Unknown.
    pub fn is_down(&self) -> bool {
        self.failures() >= FAILURES_UNTIL_DOWN
    }

    fn failures(&self) -> u32 {
        self.failures.load(Ordering::Relaxed)
    }
}

pub async fn probe(syncer: &Syncer) {
    let (link, worker) = (&syncer.link, &syncer.worker);
    let anchor = worker.anchor.objects().clone().with_deadline(DEADLINE);
    let mut next_count = Instant::now();
    loop {
        let sent = Instant::now();
        let problem = match anchor.get(ANCHOR).await {
            Err(error) => Some(error.to_string()),
            // The owner may have changed the policy meanwhile. This waits for as long as the lists fail.
            Ok(_) if link.is_down() => {
                worker.refresh().await;
                None
            }
            Ok(_) => worker.is_stale().then(|| "a watch of the worker is refused or keeps failing".to_owned()),
        };
        match problem {
            Some(problem) if link.is_up() || sent >= next_count => {
                next_count = sent + INTERVAL;
                link.failures.store(link.failures().saturating_add(1), Ordering::Relaxed);
                tracing::warn!(problem, failures = link.failures(), "the worker failed a probe");
                if link.failures() == FAILURES_UNTIL_DOWN {
                    triggers::all_nodes(syncer);
                }
            }
            None if !link.is_up() => {
                link.failures.store(0, Ordering::Relaxed);
                tracing::info!("the worker answers again");
                triggers::everything(syncer);
            }
            _ => {}
        }
        sleep_until(sent + if link.is_up() || link.is_down() { INTERVAL } else { SECOND_LOOK }).await;
    }
}
