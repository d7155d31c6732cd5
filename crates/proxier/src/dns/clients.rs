//! Who may ask: the binding's leased pods, known by their addresses.

use std::{net::IpAddr, sync::Arc, time::Duration};

use futures::join;
use ipnet::IpNet;
use kubeocean_translate::{network::service::Knowers, pod::PodId};
use tokio::{sync::Notify, time::timeout};

use crate::worker::{PodIndex, PodMapping, PodSource, WorkerCaches};

/// A kubelet reports a pod's address about this long after it has started the containers.
const REPORT_WAIT: Duration = Duration::from_secs(1);

pub struct Clients {
    worker: Arc<WorkerCaches>,
    further: Vec<IpNet>,
    pod_changed: Arc<Notify>,
}

/// Who may have sent a query. One address can stand for several pods.
pub struct Asker {
    /// Present if it can be only this pod.
    pub pod: Option<PodId>,
    pub pods: Knowers,
}

impl Clients {
    pub fn new(worker: Arc<WorkerCaches>, further: Vec<IpNet>) -> Self {
        let pod_changed = Arc::new(Notify::new());
        let notifier = pod_changed.clone();
        worker.pods.subscribe(move |_, _| notifier.notify_waiters());
        Self { worker, further, pod_changed }
    }

    pub async fn synced(&self) {
        join!(self.worker.pods.synced(), self.worker.nodes.synced());
    }

    pub fn has_any(&self) -> bool {
        self.worker.pods.count() > 0
    }

    /// False for an address that may yet turn out to be a leased pod's, and `None` for one that cannot.
    pub fn is_known(&self, source: IpAddr) -> Option<bool> {
        let pods = &self.worker.pods;
        if pods.any(&PodIndex::Address(source), |_| true) || self.further.iter().any(|range| range.contains(&source)) {
            return Some(true);
        }
        (!self.worker.is_synced() || pods.any(&PodIndex::Starting, |_| true)).then_some(false)
    }

    /// Waits for a starting pod's address to be reported, if that could settle it.
    pub async fn identify(&self, source: IpAddr) -> Option<Asker> {
        let wait = async {
            loop {
                let changed = self.pod_changed.notified();
                match Asker::among(&self.candidates(source)) {
                    None if self.is_known(source) == Some(false) => changed.await,
                    asker => return asker,
                }
            }
        };
        // No report comes while a hook runs or an image is pulled, and a hook may be waiting for this answer.
        let starting = || Asker::among(&self.worker.pods.find(&PodIndex::Starting)).filter(|_| is_private(source));
        timeout(REPORT_WAIT, wait).await.unwrap_or_else(|_| starting())
    }

    fn candidates(&self, source: IpAddr) -> Vec<Arc<PodMapping>> {
        let pods = &self.worker.pods;
        // A starting pod may also have been given the address of one that has just ended.
        let may_have_it = |pod: &Arc<PodMapping>| {
            let PodSource::StartingOn(node) = &pod.source else { return false };
            self.worker.nodes.get(node).is_some_and(|node| {
                node.pod_ranges.iter().any(|range| range.contains(&source))
                    || node.kubelet.is_some_and(|own| own.ip() == source)
            })
        };
        let mut found = pods.find(&PodIndex::Address(source));
        found.extend(pods.find(&PodIndex::Starting).into_iter().filter(may_have_it));
        if found.is_empty() && self.further.iter().any(|range| range.contains(&source)) { pods.all() } else { found }
    }
}

impl Asker {
    fn among(pods: &[Arc<PodMapping>]) -> Option<Self> {
        let created = pods.iter().map(|pod| pod.created).max()?;
        let namespaces = pods.iter().map(|pod| pod.of.namespace.clone()).collect();
        Some(Self {
            pod: if let [only] = pods { Some(only.of.clone()) } else { None },
            pods: Knowers { namespaces, created },
        })
    }
}

/// Whether it is in one of the ranges that pod networks are usually taken from, which include 100.64.0.0/10.
fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_private() || matches!(address.octets(), [100, 64..128, ..]),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}
