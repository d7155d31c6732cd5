//! Bounds on what callers can make the proxier hold. `docs/proxier.md` states them.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

/// The request line and headers together. An exec's whole command is in the request line.
pub const HEAD_BYTES: usize = 128 * 1024;
pub const HANDSHAKE: Duration = Duration::from_secs(10);
/// For sending a request's head, and so also for a connection that idles between requests.
pub const HEAD_TIME: Duration = Duration::from_secs(30);
/// Connections that are not yet streams. Beyond them, new ones wait to be accepted.
pub const CONNECTIONS: usize = 4096;
/// One answer of a kubelet.
pub const SCRAPE_BYTES: usize = 64 * 1024 * 1024;
pub const SCRAPE_TIME: Duration = Duration::from_secs(8);

/// Counts the open streams.
pub struct Streams {
    open: Arc<watch::Sender<u32>>,
    pub most: u32,
}

/// Held for as long as one stream is open.
pub struct Slot(Arc<watch::Sender<u32>>);

impl Streams {
    pub fn new(most: u32) -> Self {
        Self { open: Arc::new(watch::Sender::new(0)), most }
    }

    pub fn open(&self) -> Option<Slot> {
        let has_room = *self.open.borrow() < self.most;
        has_room.then(|| {
            count(&self.open, 1);
            Slot(self.open.clone())
        })
    }

    pub async fn until_idle(&self) {
        // The sender lives in `self`, so this cannot fail.
        let _ = self.open.subscribe().wait_for(|open| *open == 0).await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        count(&self.0, -1);
    }
}

fn count(open: &watch::Sender<u32>, change: i32) {
    static OPEN: kubeocean_runtime::metrics::Gauge = kubeocean_runtime::metrics::Gauge::new(
        "kubeocean_proxier_open_streams",
        "Logs, exec, attach and port-forward streams.",
        &[],
    );
    open.send_modify(|open| *open = open.saturating_add_signed(change));
    OPEN.set(&[], *open.borrow() as usize);
}
