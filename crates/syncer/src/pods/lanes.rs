//! Which pods go first. A pod that runs or ends must not wait behind thousands that are yet to start.

use kubeocean_runtime::Priority;

use crate::state::Syncer;

/// After a change that bears on the pod with this key.
pub fn wake(syncer: &Syncer, key: String) {
    // In the first lists every pod shows up, and few have changed.
    let is_news =
        syncer.computing.pods.is_synced() && syncer.worker.pods.is_synced() && syncer.worker.secrets.is_synced();
    enqueue(syncer, key, if is_news { Priority::Changed } else { Priority::Resync });
}

/// In case a change has gone unanswered.
pub fn check(syncer: &Syncer, key: String) {
    enqueue(syncer, key, Priority::Resync);
}

fn enqueue(syncer: &Syncer, key: String, usual: Priority) {
    let pod = syncer.computing.pods.get(&key);
    let is_new = pod.is_some_and(|pod| {
        !pod.has_started && pod.is_wanted() && !syncer.ledger.holds(&pod.id) && !syncer.worker.pods.any(&key, |_| true)
    });
    syncer.queues.pods.enqueue_with(key, kubeocean_runtime::Wakeup::own(if is_new { Priority::New } else { usual }));
}
