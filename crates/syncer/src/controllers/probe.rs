//! Probes the worker and sets [`WorkerHealth`]. This is the syncer's only poll.

use std::time::Duration;

use kubeocean_api::names::ANCHOR;
use kubeocean_runtime::Signal;
use tokio::time::{Instant, sleep_until};

use crate::{
    model::health::{FailedProbes, WorkerHealth},
    state::{Stores, worker::LendingCaches},
};

const DEADLINE: Duration = Duration::from_secs(5);

pub struct Probe<'a> {
    health: &'a Signal<WorkerHealth>,
    caches: &'a LendingCaches,
}

impl<'a> Probe<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        Self { health: &stores.health.worker, caches: &stores.worker.lending }
    }

    /// Never returns.
    pub async fn run(self) {
        let (started, mut failed) = (Instant::now(), FailedProbes::default());
        loop {
            let (sent, earlier) = (Instant::now(), failed.count);
            match self.find_problem().await {
                Some(problem) => {
                    failed = failed.after_failure(sent - started);
                    if failed.count != earlier {
                        tracing::warn!(problem, failures = failed.count, "the worker failed a probe");
                    }
                }
                None if earlier > 0 => {
                    failed = FailedProbes::default();
                    tracing::info!("the worker answers again");
                }
                None => {}
            }
            self.health.set(failed.health());
            sleep_until(sent + failed.health().until_next_probe()).await;
        }
    }

    async fn find_problem(&self) -> Option<String> {
        if let Err(error) = self.caches.anchor.objects().clone().with_deadline(DEADLINE).get(ANCHOR).await {
            return Some(error.to_string());
        }
        if self.health.get() == WorkerHealth::Unreachable {
            // The owner may have changed the policy during the outage. This waits for as long as the lists fail.
            self.caches.refresh().await;
            return None;
        }
        self.caches.watches().find_map(|watch| watch.failure()).map(|(_, why)| why)
    }
}
