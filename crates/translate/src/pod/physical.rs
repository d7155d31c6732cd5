//! The physical pod of a virtual pod.

use jiff::Timestamp;
use kubeocean_api::keys::annotation;
use serde_json::{Value, json};

use super::{
    CONTAINER_LISTS, Refusal, VirtualPod, bounds, downward, hostname,
    isolated::{self, IsolatedRoutes},
    metadata::{self, OwnersPrefixes},
    network::{self, Routes},
    references, tokens,
    update::Record,
};
use crate::{
    Labels,
    anchor::Anchor,
    json,
    network::{NetworkTerms, service_variables},
};

/// Fields that refer to the computing cluster, that its admission filled in, or that the syncer serves itself.
const DROPPED_FIELDS: [&str; 17] = [
    "affinity",
    "evictionResponders",
    "nodeName",
    "nodeSelector",
    "overhead",
    "preemptionPolicy",
    "priority",
    "readinessGates",
    "schedulerName",
    "schedulingGates",
    "schedulingGroup",
    "serviceAccount",
    "serviceAccountName",
    "setHostnameAsFQDN",
    "subdomain",
    "topologySpreadConstraints",
    "workloadRef",
];

/// Where and how a physical pod runs.
#[derive(Clone, Copy, Debug)]
pub struct Placement<'a> {
    pub node: &'a str,
    pub priority_class: &'a str,
    pub direct: bool,
    pub max_grace: i64,
    pub now: Timestamp,
    /// When the worker's kubelet must end the pod, even if the syncer is gone.
    pub ends_at: Option<Timestamp>,
}

/// A virtual pod translated for the worker, without the parts that depend on when it starts.
#[derive(Clone, Debug)]
pub struct Translated {
    pub(super) name: String,
    pub(super) labels: Labels,
    pub(super) annotations: Labels,
    /// The keys of the virtual pod that no worker gets.
    pub(super) held_back: Vec<String>,
    pub(super) spec: Value,
    pub(super) is_limited: bool,
}

impl Translated {
    pub fn new(
        pod: &VirtualPod,
        node: &str,
        allows_storage: bool,
        routes: &Routes,
        cluster_domain: &str,
    ) -> Result<Self, Refusal> {
        Self::build(pod, node, allows_storage, cluster_domain, |spec| {
            network::redirect(pod, spec, routes, cluster_domain)
        })
    }

    /// The same, for a binding without a flat network.
    pub fn isolated(
        pod: &VirtualPod,
        node: &str,
        allows_storage: bool,
        routes: &IsolatedRoutes,
        cluster_domain: &str,
    ) -> Result<Self, Refusal> {
        Self::build(pod, node, allows_storage, cluster_domain, |spec| {
            isolated::redirect(pod, spec, routes, cluster_domain)
        })
    }

    fn build(
        pod: &VirtualPod,
        node: &str,
        allows_storage: bool,
        cluster_domain: &str,
        redirect_network: impl FnOnce(&mut Value),
    ) -> Result<Self, Refusal> {
        let naming = hostname::choose(pod, cluster_domain);
        let mut spec = pod.spec.clone();
        references::rename(&pod.id, &mut spec, allows_storage)?;
        // Tokens are redirected after the renaming, or their Secrets would be renamed too.
        tokens::redirect(pod, &mut spec);
        redirect_network(&mut spec);
        let mut annotations = metadata::annotations(pod, node);
        annotations.extend(downward::redirect(pod, &mut spec));

        DROPPED_FIELDS.iter().for_each(|field| _ = json::take(&mut spec, field));
        json::set(&mut spec, "hostname", naming.hostname?);
        json::set(&mut spec, "automountServiceAccountToken", false);
        let (labels, held_back) =
            (metadata::labels(pod), metadata::held_back(pod).into_iter().map(str::to_owned).collect());
        let mut translated = Self { name: naming.pod_name, labels, annotations, held_back, spec, is_limited: false };
        let record_bytes = Record::max_bytes(&translated);
        metadata::fit(&mut translated.annotations, record_bytes)?;
        Ok(translated)
    }

    /// Leaves out the labels and annotations that the owner has listed. The downward API still shows them.
    pub fn without(mut self, listed: &OwnersPrefixes) -> Self {
        [&mut self.labels, &mut self.annotations].into_iter().for_each(|map| map.retain(|key, _| !listed.covers(key)));
        self.held_back.retain(|key| !listed.covers(key));
        self
    }

    /// Adds the labels by which mirrored Services and translated NetworkPolicies select the pod.
    pub fn selectable(mut self, pod: &VirtualPod, terms: &NetworkTerms, isolation: Labels) -> Self {
        for (key, value) in &pod.labels {
            self.labels.insert(metadata::selectable_key(key, &terms.held_back), value.clone());
        }
        self.labels.extend(isolation);
        self
    }

    /// Gives each container the variables of its namespace's Services. Its own sources come later, and so win.
    pub fn with_service_variables(mut self, pod: &VirtualPod) -> Self {
        let name = service_variables::config_map_name(&pod.id.namespace);
        for list in CONTAINER_LISTS {
            for container in json::items_mut(&mut self.spec, list) {
                let ours = json!({ "configMapRef": { "name": name, "optional": true } });
                let sources: Value = [ours].into_iter().chain(json::items(&container["envFrom"]).cloned()).collect();
                json::set(container, "envFrom", sources);
            }
        }
        self
    }

    /// Sets the pod's limits to its requests, if the policy enforces limits.
    pub fn limited(mut self, enforces_limits: bool) -> Result<Self, Refusal> {
        if enforces_limits {
            bounds::limit_to_requests(&mut self.spec)?;
            self.is_limited = true;
        }
        Ok(self)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The pod to create.
    pub fn manifest(&self, anchor: &Anchor, placement: Placement) -> Value {
        let mut spec = self.spec.clone();
        // The API server accepts ephemeral containers only on an existing pod.
        json::take(&mut spec, "ephemeralContainers");
        json::set(&mut spec, "priorityClassName", placement.priority_class);
        if placement.direct {
            json::set(&mut spec, "nodeName", placement.node);
        } else {
            let pin =
                json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [placement.node] }] });
            let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [pin] } });
            json::set(&mut spec, "affinity", json!({ "nodeAffinity": required }));
        }
        bounds::cap_grace(&mut spec, placement.max_grace);
        json::set(&mut spec, "activeDeadlineSeconds", bounds::deadline(&self.spec, placement.now, placement.ends_at));

        // `json!` would clone the metadata and the spec.
        Value::from_iter([("metadata", self.metadata(anchor)), ("spec", spec)])
    }

    fn metadata(&self, anchor: &Anchor) -> Value {
        let mut annotations = self.annotations.clone();
        annotations.insert(annotation::MANAGED_KEYS.to_owned(), json!(Record::of(self)).to_string());
        anchor.dependent(&self.name, self.labels.clone(), annotations)
    }
}

/// The patch after which a physical pod that the Go kubeocean made counts as ours, and as up to date.
pub fn adoption(pod: &VirtualPod, node: &str, anchor: &Anchor, cluster_domain: &str) -> Option<Value> {
    // The routes affect no field that can change in a running pod, so any will do.
    let translated = Translated::new(pod, node, true, &Routes::default(), cluster_domain).ok()?;
    Some(json!({ "metadata": translated.metadata(anchor) }))
}

#[cfg(test)]
mod tests;
