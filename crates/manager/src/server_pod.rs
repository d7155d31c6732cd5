//! What the manager keeps of a syncer's or proxier's pod.

use k8s_openapi::api::core::v1::PodStatus;
use kube::ResourceExt;
use kubeocean_api::keys::label;
use kubeocean_runtime::Object;
use serde::Deserialize;

/// Reasons for a container to wait that are part of every start.
const ORDINARY_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Debug, Default, PartialEq)]
pub struct ServerPod {
    pub name: String,
    pub uid: String,
    pub binding_uid: String,
    pub component: String,
    /// The pod's own IP addresses. A pod in the host's network has none.
    pub addresses: Vec<String>,
    pub is_ready: bool,
    /// Why the pod cannot be scheduled or its container cannot start.
    pub failure: Option<String>,
}

impl ServerPod {
    /// `None` for a pod that is being deleted, which no longer counts as serving.
    pub fn read(pod: Object) -> Option<Self> {
        if pod.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let status = PodStatus::deserialize(&pod.data["status"]).unwrap_or_default();
        let mut addresses = Vec::new();
        if pod.data["spec"]["hostNetwork"] != true {
            addresses.extend(status.pod_ips.iter().flatten().map(|address| address.ip.clone()));
        }
        let mut conditions = status.conditions.iter().flatten();
        Some(Self {
            name: pod.name_any(),
            uid: pod.uid()?,
            binding_uid: pod.labels().get(label::BINDING_UID)?.clone(),
            component: pod.labels().get(label::COMPONENT)?.clone(),
            addresses,
            is_ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            failure: failure(&status).map(|failure| format!("the pod {} is {failure}", pod.name_any())),
        })
    }
}

fn failure(status: &PodStatus) -> Option<String> {
    let mut conditions = status.conditions.iter().flatten();
    let (reason, message) = match conditions.find(|found| found.type_ == "PodScheduled" && found.status == "False") {
        Some(unscheduled) => (&unscheduled.reason, &unscheduled.message),
        None => {
            let waiting = status.container_statuses.as_ref()?.first()?.state.as_ref()?.waiting.as_ref()?;
            (&waiting.reason, &waiting.message)
        }
    };
    let reason = reason.as_deref().filter(|reason| !ORDINARY_WAITS.contains(reason))?;
    Some(format!("{reason}: {}", message.as_deref().unwrap_or_default()))
}
