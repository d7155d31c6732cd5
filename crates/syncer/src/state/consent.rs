//! What the owner allows. Some kinds may not even be listed without that, so their watches follow it.

use std::sync::Arc;

use kubeocean_runtime::{Cache, Signal};
use kubeocean_translate::network::NetworkTerms;
use tokio::sync::watch;

use crate::model::objects::StoredAnchor;

/// Without an anchor these stay as they were, so that what the syncer made can still be removed.
pub type TermsStore = Signal<Arc<NetworkTerms>>;

pub fn network_terms(anchors: &Cache<StoredAnchor>) -> Arc<TermsStore> {
    let terms = Arc::new(TermsStore::default());
    let store = terms.clone();
    anchors.subscribe(move |_, new| _ = new.map(|new| store.set(new.network.clone())));
    terms
}

/// One thing that the anchor or the binding allows or not. It too outlasts that object.
pub struct Consent(watch::Sender<bool>);

impl Consent {
    pub fn following<T: PartialEq + 'static>(source: &Cache<T>, is_given: fn(&T) -> bool) -> Self {
        let consent = watch::Sender::new(false);
        let sender = consent.clone();
        source.subscribe(move |_, new| _ = new.map(|new| sender.send_replace(is_given(new))));
        Self(consent)
    }

    /// The owner gives this one by keeping an object in a cache.
    pub fn while_any<T: PartialEq + Send + Sync + 'static>(cache: &Arc<Cache<T>>) -> Self {
        let consent = watch::Sender::new(false);
        let (sender, objects) = (consent.clone(), Arc::downgrade(cache));
        cache.subscribe(move |_, _| _ = sender.send_replace(objects.upgrade().is_some_and(|it| it.count() > 0)));
        Self(consent)
    }

    pub fn is_given(&self) -> bool {
        *self.0.borrow()
    }

    /// Runs `watches` whenever it is given, and for as long. Never returns.
    pub async fn while_given(&self, watches: impl AsyncFn()) {
        let mut consent = self.0.subscribe();
        while consent.wait_for(|is_given| *is_given).await.is_ok() {
            tokio::select! {
                biased;
                _ = consent.wait_for(|is_given| !is_given) => {}
                () = watches() => {}
            }
        }
    }
}
