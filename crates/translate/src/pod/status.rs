//! A virtual pod's status: the kubelet's part of it comes from the physical pod, and the rest stays.

use jiff::Timestamp;
use kubeocean_api::keys::{annotation, pod_condition::PHYSICAL_POD_CREATED};
use serde_json::{Value, json};

use super::{PhysicalPod, VirtualPod, is_finished, tokens, views::has_started};
use crate::json;

/// Fields that are fixed at creation, that others in the computing cluster own, or that need more than a copy.
const NOT_COPIED: [&str; 7] = [
    "conditions",
    "extendedResourceClaimStatus",
    "nominatedNodeName",
    "nodeAllocatableResourceClaimStatuses",
    "observedGeneration",
    "qosClass",
    "resourceClaimStatuses",
];
const KUBELETS_CONDITIONS: [&str; 7] = [
    "PodReadyToStartContainers",
    "Initialized",
    "Ready",
    "ContainersReady",
    "AllContainersRestarting",
    RESIZE_PENDING,
    "PodResizeInProgress",
];
const CONTAINER_STATUSES: [&str; 3] = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
pub(super) const DISRUPTION: &str = "DisruptionTarget";
/// The reason of the condition `DisruptionTarget` when the owner takes the capacity back.
pub const RECLAIMED: &str = "LeaseReclaimed";
pub const RESIZE_PENDING: &str = "PodResizePending";
/// The reason of a stand-in: a DaemonSet's pod that is reported Ready although nothing runs for it.
pub const NOT_RUN: &str = "NotRunOnVnode";

/// The next status of a virtual pod, under construction.
#[derive(Clone, Debug)]
pub struct Status<'a> {
    pod: &'a VirtualPod,
    physical: Option<&'a PhysicalPod>,
    next: Value,
    notice: Option<Timestamp>,
    now: Timestamp,
}

impl<'a> Status<'a> {
    pub fn of(pod: &'a VirtualPod, now: Timestamp) -> Self {
        Self { pod, physical: None, next: pod.status.clone(), notice: pod.notice(), now }
    }

    /// Takes over what the worker's kubelet reports. `is_current` says that the physical pod has every change.
    pub fn following(mut self, physical: &'a PhysicalPod, is_current: bool) -> Self {
        self.physical = Some(physical);
        let is_copied = |field: &str| !NOT_COPIED.contains(&field);
        let kept = json::fields(&self.pod.status).into_iter().filter(|(field, _)| !is_copied(field));
        self.next =
            kept.chain(json::fields(&physical.status).into_iter().filter(|(field, _)| is_copied(field))).collect();

        let observed = physical.status["observedGeneration"].as_i64();
        if is_current && observed.is_some() && observed == physical.generation {
            json::set(&mut self.next, "observedGeneration", self.pod.generation);
        }
        self.follow_containers(physical);
        self.follow_conditions(physical);
        self
    }

    fn follow_containers(&mut self, physical: &PhysicalPod) {
        for list in CONTAINER_STATUSES {
            // The worker's webhooks may have added containers.
            let is_ours = |status: &&Value| self.pod.has_container(json::text(&status["name"]));
            json::set(
                &mut self.next,
                list,
                json::items(&physical.status[list]).filter(is_ours).cloned().collect::<Value>(),
            );
            for status in json::items_mut(&mut self.next, list) {
                rename_in(status.pointer_mut("/state/waiting/message"), self.pod, physical);
            }
        }
        rename_in(self.next.get_mut("message"), self.pod, physical);
    }

    fn follow_conditions(&mut self, physical: &PhysicalPod) {
        let is_kubelets = |condition: &Value| KUBELETS_CONDITIONS.iter().any(|type_| condition["type"] == *type_);
        let reported = &physical.status["conditions"];
        let is_withdrawn =
            |own: &Value| is_kubelets(own) && json::find(reported, "type", json::text(&own["type"])).is_null();
        let kept = json::items(&self.pod.status["conditions"]).filter(|own| !is_withdrawn(own));
        json::set(&mut self.next, "conditions", kept.cloned().collect::<Value>());
        for condition in json::items(reported) {
            if is_kubelets(condition) || condition["type"] == DISRUPTION && condition["status"] == "True" {
                let mut condition = condition.clone();
                json::set(&mut condition, "observedGeneration", self.next["observedGeneration"].clone());
                rename_in(condition.get_mut("message"), self.pod, physical);
                if let Some(message) = with_own_containers(json::text(&condition["message"]), self.pod) {
                    json::set(&mut condition, "message", message);
                }
                self.put(condition);
            }
        }

        if json::find(reported, "type", "Ready")["status"] != "True" {
            return;
        }
        let gates = json::items(&self.pod.spec["readinessGates"]).map(|gate| json::text(&gate["conditionType"]));
        let closed: Vec<_> = gates.filter(|gate| self.condition(gate)["status"] != "True").collect();
        if !closed.is_empty() {
            self.set(
                "Ready",
                "False",
                "ReadinessGatesNotReady",
                &format!("readiness gates are not True: {}", closed.join(", ")),
            );
        } else if physical.deletion_grace.is_some() && self.pod.deletion_grace.is_none() {
            // Services drop a terminating pod, but can't see that this one is.
            self.set("Ready", "False", "PhysicalPodTerminating", "The worker is stopping this pod");
        }
    }

    /// Leaves out the worker's addresses, which on a network that is not flat may be someone else's here.
    pub fn without_addresses(mut self) -> Self {
        ["hostIP", "hostIPs", "podIP", "podIPs"].iter().for_each(|field| _ = json::take(&mut self.next, field));
        self
    }

    /// Says why a pod that has not started is waiting.
    pub fn waiting(mut self, message: &str) -> Self {
        json::set(&mut self.next, "message", message);
        self
    }

    /// Reports a pod that never runs as Ready, so that its DaemonSet's rollout goes on. Without an IP it gets no traffic.
    pub fn standing_in(mut self, message: &str) -> Self {
        for (field, value) in [("phase", "Running"), ("reason", NOT_RUN), ("message", message)] {
            json::set(&mut self.next, field, value);
        }
        if self.condition("Ready")["status"] != "True" {
            self.set("Ready", "True", NOT_RUN, "");
        }
        // The scheduler may report its own failure after the syncer has bound the pod.
        if self.condition("PodScheduled")["status"] == "False" {
            self.set("PodScheduled", "True", NOT_RUN, "");
        }
        self
    }

    /// Makes a stand-in an ordinary pod that has yet to start.
    pub fn pending_again(mut self) -> Self {
        json::set(&mut self.next, "phase", "Pending");
        ["reason", "message"].iter().for_each(|field| _ = json::take(&mut self.next, field));
        self.set("Ready", "False", "ContainersNotReady", "");
        self
    }

    /// Records that a physical pod may exist from now on, or takes that back. The mark goes once the pod has started.
    pub fn with_create_mark(mut self, is_marked: bool) -> Self {
        if is_marked {
            self.set(PHYSICAL_POD_CREATED, "True", "RunsAtMostOnce", "");
        } else if let Some(conditions) = self.next.get_mut("conditions").and_then(Value::as_array_mut) {
            conditions.retain(|condition| condition["type"] != PHYSICAL_POD_CREATED);
        }
        self
    }

    /// Gives notice of a reclaim, or withdraws it.
    pub fn with_notice(self, notice: Option<Timestamp>) -> Self {
        Self { notice, ..self }
    }

    /// `reason` is `Deferred` or `Infeasible`, as a kubelet's.
    pub fn resize_pending(mut self, reason: &str, message: &str) -> Self {
        self.set(RESIZE_PENDING, "True", reason, message);
        self
    }

    /// Marks the ending as not the pod's own fault. An earlier cause stays.
    pub fn disrupted(mut self, reason: &str, message: &str) -> Self {
        if self.condition(DISRUPTION)["status"] != "True" {
            self.set(DISRUPTION, "True", reason, message);
        }
        self
    }

    /// Ends a pod for which no kubelet will report an ending.
    pub fn failed(mut self, reason: &str, message: &str) -> Self {
        if is_finished(&self.next) {
            return self;
        }
        for (field, value) in [("phase", "Failed"), ("reason", reason), ("message", message)] {
            json::set(&mut self.next, field, value);
        }
        for list in CONTAINER_STATUSES {
            for status in json::items_mut(&mut self.next, list).filter(|status| status["state"]["terminated"].is_null())
            {
                let mut ending =
                    json!({ "exitCode": 137, "reason": "ContainerStatusUnknown", "finishedAt": json::time(self.now) });
                json::set(&mut ending, "startedAt", status["state"]["running"]["startedAt"].clone());
                json::set(status, "state", json!({ "terminated": ending }));
                ["ready", "started"].iter().for_each(|field| json::set(status, field, false));
            }
        }
        for type_ in ["Ready", "ContainersReady"] {
            self.set(type_, "False", "PodFailed", "");
        }
        self
    }

    /// The guarded patch for `pods/status`. `None` when nothing differs, and for a finished pod, which stays as it is.
    pub fn patch(mut self) -> Option<Value> {
        if has_started(&self.next) {
            self = self.with_create_mark(false);
        }
        let has_new_notice = self.notice != self.pod.notice();
        let status = json::merge_patch(&self.pod.status, &self.next).or(has_new_notice.then(|| json!({})));
        let status = status.filter(|_| !self.pod.is_finished())?;
        let mut patch = json!({ "metadata": { "resourceVersion": self.pod.version }, "status": status });
        if let Some(physical) = self.physical {
            patch["metadata"]["annotations"] = json!({
                annotation::PHYSICAL_POD_NAMESPACE: physical.namespace,
                annotation::PHYSICAL_POD_NAME: physical.name,
                annotation::PHYSICAL_POD_UID: physical.uid,
            });
        }
        if has_new_notice {
            patch["metadata"]["annotations"][annotation::RECLAIM_AT] = self.notice.map(json::time).into();
        }
        Some(patch)
    }

    fn condition(&self, type_: &str) -> &Value {
        json::find(&self.next["conditions"], "type", type_)
    }

    fn set(&mut self, type_: &str, status: &str, reason: &str, message: &str) {
        let mut condition = json!({ "type": type_, "status": status, "reason": reason, "lastProbeTime": null });
        json::set(&mut condition, "message", Some(message).filter(|message| !message.is_empty()));
        self.put(condition);
    }

    /// Adds or replaces a condition. Its transition time moves only when its status does.
    fn put(&mut self, mut condition: Value) {
        let type_ = json::text(&condition["type"]).to_owned();
        let previous = json::find(&self.pod.status["conditions"], "type", &type_);
        if previous["status"] == condition["status"] {
            json::set(&mut condition, "lastTransitionTime", previous["lastTransitionTime"].clone());
        } else if json::read_time(&condition["lastTransitionTime"]) <= json::read_time(&previous["lastTransitionTime"])
        {
            json::set(&mut condition, "lastTransitionTime", json::time(self.now));
        }
        let mut conditions: Vec<_> = json::items(&self.next["conditions"]).cloned().collect();
        match conditions.iter_mut().find(|present| present["type"] == type_) {
            Some(present) => *present = condition,
            None => conditions.push(condition),
        }
        json::set(&mut self.next, "conditions", conditions);
    }
}

/// Takes the containers that the worker added out of a kubelet's "containers with unready status: [a b]".
fn with_own_containers(message: &str, pod: &VirtualPod) -> Option<String> {
    const ADDED: &str = "a container that the worker added is not ready";
    let rewrite = |list: &str| {
        let (start, names) = list.strip_suffix(']')?.split_once(" status: [")?;
        let (own, added): (Vec<_>, Vec<_>) = names.split(' ').partition(|name| pod.has_container(name));
        let own = (!own.is_empty()).then(|| format!("{start} status: [{}]", own.join(" ")));
        (!added.is_empty()).then(|| own.unwrap_or_else(|| ADDED.to_owned()))
    };
    let lists = message.starts_with("containers with ").then(|| message.split(", "))?;
    Some(lists.map(|list| rewrite(list).unwrap_or_else(|| list.to_owned())).collect::<Vec<_>>().join(", "))
}

fn rename_in(message: Option<&mut Value>, pod: &VirtualPod, physical: &PhysicalPod) {
    if let Some(Value::String(message)) = message {
        *message = in_virtual_names(message, pod, physical);
    }
}

/// Replaces the worker's names in a message with the ones that the pod's author knows.
pub fn in_virtual_names(message: &str, pod: &VirtualPod, physical: &PhysicalPod) -> String {
    let id = &pod.id;
    let copies = pod.references.iter().map(|reference| (reference.physical_name(), reference.name.clone()));
    let tokens = tokens::needed_by(pod).into_iter().map(|volume| (volume.secret, "service account token".to_owned()));
    let identity = [
        (physical.name.clone(), id.name.clone()),
        (physical.uid.clone(), id.uid.clone()),
        // The namespace only where it is written as one: its name may be any common word.
        (format!("_{}(", physical.namespace), format!("_{}(", id.namespace)),
        (format!(" {}/", physical.namespace), format!(" {}/", id.namespace)),
        (format!("\"{}\"", physical.namespace), format!("\"{}\"", id.namespace)),
    ];
    identity
        .into_iter()
        .chain(copies)
        .chain(tokens)
        .fold(message.to_owned(), |message, (from, to)| message.replace(&from, &to))
}

#[cfg(test)]
mod tests;
