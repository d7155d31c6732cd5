//! A kind that an older worker chart does not let the syncer read.

use std::{sync::Arc, time::Duration};

use kubeocean_runtime::{Cache, Freshness, Signal};
use tokio::sync::watch;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(2);
const AFTER_REFUSAL: Duration = Duration::from_secs(60);

/// A cache that stays empty for as long as its objects cannot be listed.
pub struct Optional<T> {
    pub cache: Cache<T>,
    /// Whether it has been filled, or the worker has refused that.
    pub is_settled: Arc<Signal<bool>>,
}

impl<T: PartialEq> Optional<T> {
    pub fn new(cache: Cache<T>) -> Self {
        let is_settled = Arc::new(Signal::default());
        let signal = is_settled.clone();
        cache.health().subscribe(move |freshness| {
            if freshness != Freshness::Listing {
                signal.set(true);
            }
        });
        Self { cache, is_settled }
    }

    pub async fn settled(&self) {
        let (sender, mut is_settled) = watch::channel(self.is_settled.get());
        self.is_settled.subscribe(move |_, new| _ = sender.send_replace(*new));
        _ = is_settled.wait_for(|is_settled| *is_settled).await;
    }

    /// The watch starts only once a list works, since it would report each of its retries.
    pub async fn watch(&self) {
        let mut delay = FIRST_RETRY;
        while let Err(error) = self.cache.objects().check_listable().await {
            if error.is_refusal() && !self.is_settled.get() {
                tracing::warn!(%error, "going on without these; a newer kubeocean-worker chart lets the syncer read them");
                self.is_settled.set(true);
            } else if delay == FIRST_RETRY {
                tracing::warn!(%error, "no pod starts until the worker answers this");
            }
            tokio::time::sleep(delay).await;
            delay = (delay * 2).min(if self.is_settled.get() { AFTER_REFUSAL } else { AFTER_FAILURE });
        }
        self.cache.watch().await;
    }
}
