//! The life of one pod: start its containers, report their state, stop them and complete the deletion.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::select_all;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::warn;

use crate::cluster::{Cluster, has_code, now};
use crate::container::{Container, Stop};
use crate::sandbox::Sandbox;
use crate::status::{self, Placement};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// What a kubelet grants the containers of a pod that was deleted by force.
const SHORTEST_GRACE: Duration = Duration::from_secs(2);

pub struct PodWorker {
    cluster: Arc<Cluster>,
    api: Api<Pod>,
    host: Ipv4Addr,
    updates: watch::Receiver<Arc<Pod>>,
    /// The latest version seen, in the watch or in the answer to a write.
    pod: Arc<Pod>,
    /// The init containers, then the others.
    pub containers: Vec<Arc<Container>>,
}

impl PodWorker {
    pub fn new(cluster: Arc<Cluster>, host: Ipv4Addr, mut updates: watch::Receiver<Arc<Pod>>) -> Self {
        let pod = updates.borrow_and_update().clone();
        let api = Api::namespaced(cluster.client.clone(), &pod.namespace().unwrap_or_default());
        let containers = Container::all_of(&cluster, &pod).into_iter().map(Arc::new).collect();
        Self { cluster, api, host, updates, pod, containers }
    }

    pub async fn run(mut self) {
        if !self.pod.status.as_ref().is_some_and(status::is_finished) && !self.containers.is_empty() {
            let Some(address) = self.cluster.addresses.lock().await.take() else {
                warn!(pod = self.pod.name_any(), "no pod address is free");
                return self.complete_deletion().await;
            };
            self.run_containers(Placement { host: self.host, address, started: now() }).await;
            self.cluster.addresses.lock().await.release(address);
        }
        self.complete_deletion().await;
    }

    /// Returns once the pod is gone, or has been reported as finished.
    async fn run_containers(&mut self, placement: Placement) {
        let sandbox = Arc::new(Sandbox::new(self.cluster.clone(), self.pod.clone(), placement.clone()));
        let (stop, stop_receiver) = Stop::channel();
        let mut tasks = JoinSet::new();
        for container in &self.containers {
            tasks.spawn(container.clone().run(sandbox.clone(), stop_receiver.clone()));
        }
        let mut reports: Vec<_> = self.containers.iter().map(|container| container.reports()).collect();
        let mut status = PodStatus::default();
        loop {
            if let Some(seconds) = self.pod.metadata.deletion_grace_period_seconds {
                stop.within(Duration::from_secs(seconds.unsigned_abs()).max(SHORTEST_GRACE));
            }
            let current: Vec<_> = reports.iter_mut().map(|report| report.borrow_and_update().clone()).collect();
            status = status::pod_status(&self.pod, &placement, &current, &status, &now());
            let reported = self.report(&status).await;
            if reported && status::is_finished(&status) {
                break;
            }
            tokio::select! {
                exists = self.next_update() => if !exists { break },
                _ = select_all(reports.iter_mut().map(|report| Box::pin(report.changed()))) => {}
                () = sleep(RETRY_PAUSE), if !reported => {}
            }
        }
        stop.within(SHORTEST_GRACE);
        tasks.join_all().await;
        sandbox.remove_volumes().await;
    }

    /// Returns false once the pod is gone.
    async fn next_update(&mut self) -> bool {
        let exists = self.updates.changed().await.is_ok();
        self.pod = self.updates.borrow_and_update().clone();
        exists
    }

    /// Returns whether the API server now has this status.
    async fn report(&mut self, status: &PodStatus) -> bool {
        if self.pod.status.as_ref().is_some_and(|stored| status::is_stored(status, stored)) {
            return true;
        }
        // A strategic patch keeps others' conditions, and the UID keeps it off a new pod of the same name.
        let patch = Patch::Strategic(json!({"metadata": {"uid": self.pod.uid()}, "status": status::as_patch(status)}));
        let name = self.pod.name_any();
        match self.cluster.throttled(self.api.patch_status(&name, &PatchParams::default(), &patch)).await {
            Ok(pod) => self.pod = Arc::new(pod),
            Err(error) => {
                if !has_code(&error, &[404]) {
                    warn!(pod = name, %error, "cannot write the status");
                }
                return false;
            }
        }
        true
    }

    /// Waits for someone to delete the pod, and then confirms that nothing of it runs.
    async fn complete_deletion(mut self) {
        while self.pod.metadata.deletion_timestamp.is_none() {
            if !self.next_update().await {
                return;
            }
        }
        let name = self.pod.name_any();
        let same_pod = Preconditions { uid: self.pod.uid(), resource_version: None };
        let at_once = DeleteParams::default().grace_period(0).preconditions(same_pod);
        while let Err(error) = self.cluster.throttled(self.api.delete(&name, &at_once)).await
            && !has_code(&error, &[404, 409])
        {
            warn!(pod = name, %error, "cannot complete the deletion");
            sleep(RETRY_PAUSE).await;
        }
    }
}
