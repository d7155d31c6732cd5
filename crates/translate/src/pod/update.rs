//! Carrying changes of a running virtual pod to its physical pod, as strategic merge patches.
//!
//! The physical pod records what was last sent, and only what has changed since is sent again. Comparing with its
//! spec instead would undo the worker's own webhooks, and restart a container whose image they had rewritten.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kubeocean_api::keys::annotation;
use kubeocean_leasing::{Resources, requests};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{PhysicalPod, VirtualPod, bounds, physical::Translated};
use crate::{Labels, json, names};

const RESIZABLE_LISTS: [&str; 2] = ["initContainers", "containers"];

/// What was last applied to a physical pod. It is stored in an annotation of that pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    labels: BTreeSet<String>,
    annotations: BTreeSet<String>,
    /// A digest of each part that can change.
    parts: BTreeMap<String, String>,
    /// Whether its limits follow its requests. That is fixed at its start, since a resize cannot change the QoS class.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) limited: bool,
}

impl Record {
    /// The most bytes that a pod's record takes as an annotation.
    pub(super) fn max_bytes(pod: &Translated) -> usize {
        let keys = pod.labels.keys().chain(pod.annotations.keys()).map(|key| key.len() + r#""","#.len());
        // A container's part has a name of up to 63 characters, and a digest.
        let containers = RESIZABLE_LISTS.iter().flat_map(|list| json::items(&pod.spec[list])).map(|_| 100);
        keys.chain(containers).sum::<usize>() + 256
    }

    pub(super) fn of(pod: &Translated) -> Self {
        let resources = resources(&pod.spec);
        let metadata = json!([pod.labels, pod.annotations]);
        let mut parts = vec![
            ("metadata".to_owned(), &metadata),
            ("resources".to_owned(), &resources),
            ("tolerations".to_owned(), &pod.spec["tolerations"]),
        ];
        let containers = RESIZABLE_LISTS.iter().flat_map(|list| json::items(&pod.spec[list]));
        parts.extend(containers.map(|container| (image_part(container), &container["image"])));
        Self {
            limited: pod.is_limited,
            labels: pod.labels.keys().cloned().collect(),
            annotations: pod.annotations.keys().cloned().collect(),
            parts: parts.into_iter().map(|(part, value)| (part, digest(value))).collect(),
        }
    }
}

/// The patch for the `resize` subresource, if the resources have changed.
pub fn resize(wanted: &Translated, physical: &PhysicalPod) -> Option<Value> {
    let resources = resources(&wanted.spec);
    let has_changed = physical.record.parts.get("resources") != Some(&digest(&resources));
    has_changed.then(|| json!({ "metadata": { "uid": physical.uid }, "spec": resources }))
}

/// What the physical pod takes once it has the virtual pod's requests, beside all that the worker added to it.
pub fn resized_requests(pod: &VirtualPod, physical: &PhysicalPod) -> Resources {
    let resize = |sent: &mut Value, wanted: &Value| {
        let amounts = [&*sent, wanted].into_iter().flat_map(|one| json::fields(&one["resources"]["requests"]));
        let resources = json!({ "requests": amounts.collect::<Value>() });
        json::set(sent, "resources", resources);
    };
    let mut spec = physical.sizes.clone();
    resize(&mut spec, &pod.spec);
    for list in RESIZABLE_LISTS {
        for container in json::items_mut(&mut spec, list) {
            let wanted = json::find(&pod.spec[list], "name", json::text(&container["name"]));
            resize(container, wanted);
        }
    }
    let mut resized = requests::of_pod(&spec, &physical.status);
    // After a resize that was infeasible, the status alone would count.
    resized.raise_to(&requests::of_pod(&spec, &Value::Null));
    resized
}

pub(super) fn sizes(spec: &Value) -> Value {
    let pick = |from: &Value, fields: &[&str]| {
        let mut picked = json!({ "resources": { "requests": from["resources"]["requests"] } });
        fields.iter().for_each(|field| json::set(&mut picked, field, from[field].clone()));
        picked
    };
    let mut sizes = pick(spec, &["overhead"]);
    for list in RESIZABLE_LISTS {
        let containers = json::items(&spec[list]).map(|container| pick(container, &["name", "restartPolicy"]));
        json::set(&mut sizes, list, containers.collect::<Value>());
    }
    sizes
}

/// The patch for the pod itself. It records the resources as sent only if they `were_resized`.
pub fn pod(wanted: &Translated, physical: &PhysicalPod, were_resized: bool) -> Option<Value> {
    let (sent, mut record) = (&physical.record, Record::of(wanted));
    if !were_resized {
        record.parts.remove("resources");
        record.parts.extend(sent.parts.get_key_value("resources").map(|(part, sent)| (part.clone(), sent.clone())));
    }
    if record == *sent {
        return None;
    }
    let has_changed = |part: &str| record.parts.get(part) != sent.parts.get(part);

    let mut patch = json!({ "metadata": { "uid": physical.uid }, "spec": {} });
    if has_changed("metadata") {
        patch["metadata"]["labels"] = replace_keys(&sent.labels, &wanted.labels, &wanted.held_back);
        patch["metadata"]["annotations"] = replace_keys(&sent.annotations, &wanted.annotations, &wanted.held_back);
    }
    patch["metadata"]["annotations"][annotation::MANAGED_KEYS] = json!(record).to_string().into();
    let spec = &mut patch["spec"];
    if has_changed("tolerations") {
        json::set(spec, "tolerations", tolerations(&physical.tolerations, &wanted.spec["tolerations"]));
    }
    for list in RESIZABLE_LISTS {
        let changed = json::items(&wanted.spec[list]).filter(|container| has_changed(&image_part(container)));
        json::set(spec, list, changed.map(|container| name_and_field(container, "image")).collect::<Value>());
    }
    Some(patch)
}

/// The patch that adds these labels and nothing else, if the pod lacks one of them.
pub fn missing_labels(labels: &Labels, physical: &PhysicalPod) -> Option<Value> {
    let mut record = physical.record.clone();
    record.labels.extend(labels.keys().cloned());
    let annotations = json!({ annotation::MANAGED_KEYS: json!(record).to_string() });
    (record != physical.record)
        .then(|| json!({ "metadata": { "uid": physical.uid, "labels": labels, "annotations": annotations } }))
}

/// The patch that brings the deadline forward, if the pod's own or the lease's is earlier. It can never move back.
pub fn deadline(pod: &VirtualPod, physical: &PhysicalPod, ends_at: Option<Timestamp>) -> Option<Value> {
    let seconds = bounds::deadline(&pod.spec, physical.start(), ends_at)?;
    let is_earlier = physical.deadline.is_none_or(|present| seconds < present);
    is_earlier.then(|| json!({ "metadata": { "uid": physical.uid }, "spec": { "activeDeadlineSeconds": seconds } }))
}

/// The patches for the `ephemeralcontainers` subresource. Send them last: new containers may need new annotations.
///
/// Each container gets its own patch: one that the worker refuses can never be removed, and would block all later ones.
pub fn ephemeral(wanted: &Translated, physical: &PhysicalPod) -> Vec<Value> {
    let is_new = |container: &&Value| !physical.ephemeral_containers.iter().any(|name| container["name"] == **name);
    let add =
        |container| json!({ "metadata": { "uid": physical.uid }, "spec": { "ephemeralContainers": [container] } });
    json::items(&wanted.spec["ephemeralContainers"]).filter(is_new).map(add).collect()
}

fn digest(part: &Value) -> String {
    names::hash(&part.to_string())[..16].to_owned()
}

fn image_part(container: &Value) -> String {
    format!("image/{}", json::text(&container["name"]))
}

fn name_and_field(container: &Value, field: &str) -> Value {
    let mut part = json!({ "name": container["name"] });
    json::set(&mut part, field, container[field].clone());
    part
}

fn resources(spec: &Value) -> Value {
    let mut resources = json!({});
    json::set(&mut resources, "resources", spec["resources"].clone());
    for list in RESIZABLE_LISTS {
        json::set(
            &mut resources,
            list,
            json::items(&spec[list]).map(|container| name_and_field(container, "resources")).collect::<Value>(),
        );
    }
    resources
}

/// A key that an older version sent and this one holds back stays as it is, since an injected sidecar may depend on it.
fn replace_keys(sent: &BTreeSet<String>, wanted: &Labels, held_back: &[String]) -> Value {
    let removals = sent.iter().filter(|key| !held_back.contains(key)).map(|key| (key.clone(), Value::Null));
    removals.chain(wanted.iter().map(|(key, value)| (key.clone(), value.as_str().into()))).collect()
}

/// A toleration can be added or have its seconds changed, but not be removed, and the worker may have added its own.
fn tolerations(present: &Value, wanted: &Value) -> Value {
    let is_same =
        |a: &Value, b: &Value| ["key", "operator", "value", "effect"].iter().all(|field| a[field] == b[field]);
    let workers = json::items(present).filter(|present| !json::items(wanted).any(|wanted| is_same(present, wanted)));
    json::items(wanted).chain(workers).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{physical_pod, translated, virtual_pod},
        pod::metadata::OwnersPrefixes,
    };

    fn containers(image: &str, cpu: &str) -> Value {
        json!([{ "name": "main", "image": image, "resources": { "requests": { "cpu": cpu } } }, { "name": "helper", "image": "h" }])
    }

    fn running() -> PhysicalPod {
        let pod = virtual_pod(
            json!({ "metadata": { "labels": { "old": "x" } }, "spec": { "containers": containers("v1", "1") } }),
        );
        physical_pod(
            &pod,
            json!({ "spec": { "tolerations": [{ "key": "workers" }], "containers": containers("mirror/v1", "1") } }),
        )
    }

    #[test]
    fn what_the_worker_changed_is_left_alone() {
        let same = virtual_pod(
            json!({ "metadata": { "labels": { "old": "x" } }, "spec": { "containers": containers("v1", "1") } }),
        );
        let (wanted, physical) = (translated(&same), running());
        assert_eq!(
            [resize(&wanted, &physical), pod(&wanted, &physical, false), ephemeral(&wanted, &physical).pop()],
            [None, None, None]
        );
    }

    #[test]
    fn sends_only_what_changed() {
        let wanted = translated(&virtual_pod(json!({ "metadata": { "labels": { "new": "y" } }, "spec": {
            "containers": containers("v2", "1"), "tolerations": [{ "key": "added" }],
            "ephemeralContainers": [{ "name": "debug", "envFrom": [{ "secretRef": { "name": "kubeocean-syncer" } }] }],
        } })));
        let patch = pod(&wanted, &running(), false).unwrap();
        let expected = json!({
            "containers": [{ "name": "main", "image": "v2" }],
            "tolerations": [{ "key": "added" }, { "key": "workers" }],
        });
        assert_eq!(patch["spec"], expected);
        let labels = &patch["metadata"]["labels"];
        assert_eq!((labels.get("old"), labels.get("new")), (Some(&Value::Null), Some(&json!("y"))));
        let debug = &ephemeral(&wanted, &running())[0]["spec"]["ephemeralContainers"][0];
        assert_eq!(debug["envFrom"][0]["secretRef"]["name"], names::physical("team", "kubeocean-syncer"));
    }

    #[test]
    fn a_key_that_a_running_pod_was_given_goes_only_when_the_owner_lists_it() {
        let annotations = json!({ "dapr.io/enabled": "true", "linkerd.io/inject": "disabled" });
        let virtual_pod = virtual_pod(json!({ "metadata": { "annotations": annotations } }));
        let mut as_sent_earlier = translated(&virtual_pod);
        as_sent_earlier.annotations.remove("linkerd.io/inject");
        as_sent_earlier.annotations.insert("dapr.io/enabled".to_owned(), "true".to_owned());
        let physical = PhysicalPod { record: Record::of(&as_sent_earlier), ..physical_pod(&virtual_pod, json!({})) };
        for (listed, expected) in [("", None), ("dapr.io/", Some(&Value::Null))] {
            let listed = OwnersPrefixes::read(&json!({ "data": { "heldBackPodKeys": listed } }));
            let patch = pod(&translated(&virtual_pod).without(&listed), &physical, false).unwrap();
            let sent = &patch["metadata"]["annotations"];
            assert_eq!((sent.get("dapr.io/enabled"), &sent["linkerd.io/inject"]), (expected, &json!("disabled")));
            assert_eq!(patch["spec"], json!({}));
        }
    }

    #[test]
    fn a_deadline_counts_from_the_start_and_only_shrinks() {
        let (pod, end) = (virtual_pod(json!({})), "2027-01-01T12:01:40Z".parse().ok());
        for (present, started, expected) in [
            (None, None, Some(100)),
            (Some(100), None, None),
            (Some(100), Some("2027-01-01T12:00:07Z"), Some(93)),
            (Some(50), Some("2027-01-01T12:00:07Z"), None),
        ] {
            let edit = json!({ "spec": { "activeDeadlineSeconds": present }, "status": { "startTime": started } });
            let patch = deadline(&pod, &physical_pod(&pod, edit), end).unwrap_or_default();
            assert_eq!(patch["spec"]["activeDeadlineSeconds"].as_i64(), expected, "{present:?} {started:?}");
        }
    }

    #[test]
    fn a_resize_stays_due_until_it_was_sent() {
        let grown =
            json!({ "metadata": { "labels": { "old": "x" } }, "spec": { "containers": containers("v1", "2") } });
        let wanted = translated(&virtual_pod(grown));
        assert_eq!(resize(&wanted, &running()).unwrap()["spec"]["containers"][0]["resources"]["requests"]["cpu"], "2");
        assert_eq!([false, true].map(|were_resized| pod(&wanted, &running(), were_resized).is_some()), [false, true]);
    }
}
