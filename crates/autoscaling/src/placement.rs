//! Whether a node's labels and taints let a pod on it, as the scheduler sees it.

use k8s_openapi::api::core::v1::{Taint, Toleration};
use kubeocean_leasing::{Resources, selector::Selector};
use kubeocean_translate::{Labels, json};
use serde::Deserialize;
use serde_json::Value;

/// A node that does not exist yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeShape {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// What it has for the pods in question, if that is known.
    pub room: Option<Resources>,
}

/// A pod's `nodeSelector`, required node affinity and tolerations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    node_selector: Labels,
    affinity: Selector,
    tolerations: Vec<Toleration>,
}

impl Placement {
    /// An API server has validated the spec. What still cannot be read restricts nothing.
    pub fn read(spec: &Value) -> Self {
        let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        Self {
            node_selector: Labels::deserialize(&spec["nodeSelector"]).unwrap_or_default(),
            affinity: Selector::read(Deserialize::deserialize(required).ok().as_ref()).unwrap_or_default(),
            tolerations: json::items(&spec["tolerations"]).filter_map(|it| Toleration::deserialize(it).ok()).collect(),
        }
    }

    pub fn admits(&self, node: &NodeShape) -> bool {
        self.selects("", &node.labels) && self.tolerates(&node.taints)
    }

    pub fn selects(&self, node: &str, labels: &Labels) -> bool {
        self.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.affinity.matches(node, labels)
    }

    pub fn tolerates<'a>(&self, taints: impl IntoIterator<Item = &'a Taint>) -> bool {
        let covers = |toleration: &Toleration, taint: &Taint| {
            let is = |field: &Option<String>, wanted: &str| field.as_deref().unwrap_or_default() == wanted;
            (is(&toleration.effect, "") || is(&toleration.effect, &taint.effect))
                && (is(&toleration.key, "") || is(&toleration.key, &taint.key))
                && (is(&toleration.operator, "Exists")
                    || is(&toleration.value, taint.value.as_deref().unwrap_or_default()))
        };
        let mut repelling = taints.into_iter().filter(|taint| taint.effect != "PreferNoSchedule");
        repelling.all(|taint| self.tolerations.iter().any(|toleration| covers(toleration, taint)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_must_select_the_labels_and_tolerate_the_hard_taints() {
        let taints = json!([
            { "key": "night", "value": "yes", "effect": "NoSchedule" },
            { "key": "soft", "effect": "PreferNoSchedule" },
        ]);
        let labels = [("zone".to_owned(), "a".to_owned())].into();
        let node = NodeShape { labels, taints: serde_json::from_value(taints).unwrap(), room: None };
        let tolerant = |mut spec: Value| {
            spec["tolerations"] = json!([{ "operator": "Exists" }]);
            spec
        };
        let requiring = |term: Value| {
            let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term] } });
            tolerant(json!({ "affinity": { "nodeAffinity": required } }))
        };
        let among = |key, value| json!([{ "key": key, "operator": "In", "values": [value] }]);
        for (spec, expected) in [
            (json!({}), false),
            (json!({ "tolerations": [{ "key": "night", "value": "yes" }] }), true),
            (json!({ "tolerations": [{ "key": "night", "value": "no" }] }), false),
            (json!({ "tolerations": [{ "key": "night", "operator": "Exists", "effect": "NoExecute" }] }), false),
            (tolerant(json!({ "nodeSelector": { "zone": "a" } })), true),
            (tolerant(json!({ "nodeSelector": { "zone": "b" } })), false),
            (requiring(json!({ "matchExpressions": among("zone", "a") })), true),
            (requiring(json!({ "matchExpressions": among("zone", "b") })), false),
            (requiring(json!({ "matchFields": among("metadata.name", "old") })), false),
        ] {
            assert_eq!(Placement::read(&spec).admits(&node), expected, "{spec}");
        }
    }
}
