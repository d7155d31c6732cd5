//! What a group's next node will be like. No I/O and no clock.

use k8s_openapi::api::core::v1;
use kubeocean_api::nodegroup::{
    GROUP_LABEL, NodeGroup,
    autoscaling::MeasuredNode,
    group::{Taint, Template},
};
use kubeocean_autoscaling::NodeShape;
use kubeocean_leasing::{
    Quantity, Resources,
    resources::{CPU, MEMORY},
};
use kubeocean_translate::Labels;
use serde_json::json;

use crate::{
    object::{ObjectExt, template_hash},
    scaling::Scaling,
    worker::nodes::NodeDetails,
};

const HOST_NAME: &str = "kubernetes.io/hostname";

/// A Ready node of the present template.
pub struct Sample<'a> {
    pub node: &'a NodeDetails,
    /// What its DaemonSets' pods and static pods request.
    pub overhead: Resources,
}

/// Returns the next `status.autoscaling.node`. `samples` are in the order of their age, oldest first.
pub fn measure(template: &Template, samples: &[Sample], previous: Option<&MeasuredNode>) -> Option<MeasuredNode> {
    let template_hash = template_hash(template);
    let rooms = samples.iter().map(|Sample { node, overhead }| {
        let mut room = node.allocatable.clone();
        room.subtract(overhead);
        room
    });
    // A pool's hosts may differ, and any of them can be next.
    let Some(smallest) = rooms.min_by_key(|room| (room.get(CPU), room.get(MEMORY))) else {
        return previous.filter(|previous| previous.template_hash == template_hash).cloned();
    };
    let mut labels = samples.first()?.node.labels.clone();
    labels.retain(|key, value| key != HOST_NAME && samples.iter().all(|it| it.node.labels.get(key) == Some(value)));
    // Only the template's taints are remembered. One that somebody added for a while would keep the group at zero for good.
    let stays = |taint: &&Taint| samples.iter().all(|it| it.node.taint_keys.contains(&taint.key));
    let taints = template.taints.iter().filter(stays).cloned().collect();
    Some(MeasuredNode { template_hash, labels, taints, capacity: smallest.to_text() })
}

/// A node that the group has yet to make.
pub struct NextNode {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub room: Option<Resources>,
}

impl NextNode {
    pub fn of(group: &NodeGroup, scaling: &Scaling, measured: Option<&MeasuredNode>) -> Self {
        let template = &group.spec.template;
        let unseen = || Labels::from([("kubernetes.io/os".to_owned(), "linux".to_owned())]);
        let mut labels = measured.map_or_else(unseen, |node| node.labels.clone());
        labels.extend(template.labels.clone());
        labels.insert(GROUP_LABEL.to_owned(), group.name().to_owned());
        let taints = measured.map_or(&template.taints, |node| &node.taints);
        Self {
            labels,
            taints: taints.iter().filter(|taint| !is_for_start_up(&taint.key)).cloned().collect(),
            room: scaling.room(measured.map(|node| Resources::from_json(&json!(node.capacity), Quantity::ZERO))),
        }
    }

    pub fn shape(&self) -> NodeShape {
        let taint = |taint: &Taint| v1::Taint {
            key: taint.key.clone(),
            value: Some(taint.value.clone()),
            effect: format!("{:?}", taint.effect),
            time_added: None,
        };
        NodeShape {
            labels: self.labels.clone(),
            taints: self.taints.iter().map(taint).collect(),
            room: self.room.clone(),
        }
    }
}

/// Whether a taint is of a kind that an agent or a cloud controller removes once the node is set up.
fn is_for_start_up(key: &str) -> bool {
    key.ends_with("/agent-not-ready")
        || key.starts_with("startup-taint.cluster-autoscaler.kubernetes.io/")
        || key == "node.cloudprovider.kubernetes.io/uninitialized"
}

#[cfg(test)]
mod tests {
    use kubeocean_api::nodegroup::group::GroupSpec;
    use serde_json::Value;

    use super::*;

    fn resources(list: Value) -> Resources {
        Resources::from_json(&list, Quantity::ZERO)
    }

    fn node(name: &str, cpu: u8, taints: &[&str]) -> NodeDetails {
        NodeDetails {
            labels: serde_json::from_value(json!({ HOST_NAME: "same", "rack": name, "arch": "arm" })).unwrap(),
            taint_keys: taints.iter().map(|key| (*key).to_owned()).collect(),
            allocatable: resources(json!({ "cpu": cpu })),
        }
    }

    fn template(taints: &[&str]) -> Template {
        let taints: Vec<_> = taints.iter().map(|key| json!({ "key": key, "effect": "NoSchedule" })).collect();
        serde_json::from_value(json!({ "taints": taints })).unwrap()
    }

    #[test]
    fn the_next_node_has_what_all_nodes_share_and_the_least_room() {
        let (big, small) = (node("a", 8, &["night", "broken"]), node("b", 4, &["night", "starting", "broken"]));
        let samples = [&big, &small].map(|node| Sample { node, overhead: resources(json!({ "cpu": "500m" })) });
        let template = template(&["night", "starting"]);
        let measured = measure(&template, &samples, None).unwrap();
        assert_eq!(
            json!([measured.labels, measured.taints, measured.capacity]),
            json!([{ "arch": "arm" }, [{ "key": "night", "effect": "NoSchedule" }], { "cpu": "3500m" }])
        );
        assert_eq!(measure(&template, &[], Some(&measured)).as_ref(), Some(&measured));
        assert_eq!(measure(&Template::default(), &[], Some(&measured)), None);
    }

    #[test]
    fn known_start_up_taints_keep_no_group_at_zero() {
        let template = template(&["night", "node.cilium.io/agent-not-ready"]);
        let group = NodeGroup::new("pool", GroupSpec { template, ..GroupSpec::default() });
        let shape = NextNode::of(&group, &Scaling::parse(&Default::default()).unwrap(), None).shape();
        assert_eq!(json!(shape.taints), json!([{ "key": "night", "value": "", "effect": "NoSchedule" }]));
        assert_eq!(json!(shape.labels), json!({ "kubernetes.io/os": "linux", GROUP_LABEL: "pool" }));
    }
}
