//! How long one plan of the node groups' sizes takes. It needs no cluster.

use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use kubeocean_autoscaling::{Demand, Group, Memory, NodeShape, Party, WaitingPod, plan};
use kubeocean_leasing::{Quantity, Resources};
use serde_json::json;

use crate::report::Report;

const PODS: usize = 10_000;
const GROUPS: usize = 50;

/// No two pods are alike, which is the most work. One in five selects a zone.
fn pod(number: usize, least_millicores: usize) -> WaitingPod {
    let metadata = json!({ "namespace": "team", "name": format!("pod-{number}"), "uid": number.to_string() });
    let requests =
        json!({ "cpu": format!("{}m", least_millicores + number % 3900), "memory": format!("{}Mi", 128 + number) });
    let selector = number.is_multiple_of(5).then(|| json!({ "zone": (number % 3).to_string() }));
    let body = json!({
        "spec": {
            "containers": [{ "resources": { "requests": requests } }],
            "nodeSelector": selector, "tolerations": [{ "key": "batch", "operator": "Exists" }],
        },
        "status": { "phase": "Pending", "conditions": [{ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" }] },
    });
    WaitingPod::read(&serde_json::from_value(metadata).unwrap(), &body).unwrap()
}

fn node(number: usize) -> NodeShape {
    let room = json!({ "cpu": 8 + number % 2, "memory": "64Gi", "pods": 110, "ephemeral-storage": "500Gi" });
    NodeShape {
        labels: [("zone".to_owned(), (number % 3).to_string())].into(),
        taints: serde_json::from_value(json!([{ "key": "batch", "effect": "NoSchedule" }])).unwrap(),
        room: Some(Resources::from_json(&room, Quantity::ZERO)),
    }
}

pub fn measure(report: &mut Report) {
    let nodes: Vec<_> = (0..GROUPS).map(node).collect();
    for (case, least_millicores) in [("small pods", 100), ("a machine each", 4600)] {
        let pods: Vec<_> = (0..PODS).map(|number| pod(number, least_millicores)).collect();
        let group = |(number, node): (usize, &NodeShape)| {
            let rooms = [(Party::Owner, node.room.clone())].into();
            Group { name: number.to_string(), max: 250, rooms, ..Group::default() }
        };
        let mut groups: Vec<_> = nodes.iter().enumerate().map(group).collect();
        // The first plan sees the pods, the second adds machines, and the third packs the pods into those.
        let (mut memory, mut slowest) = (Memory::default(), 0.0_f64);
        for step in 0..3 {
            let (started, now) = (Instant::now(), Timestamp::UNIX_EPOCH + SignedDuration::from_secs(20 * step));
            let decisions;
            (decisions, memory) = plan(&groups, &Demand::of_owner(&pods, &nodes), &memory, now);
            slowest = slowest.max(started.elapsed().as_secs_f64());
            groups.iter_mut().zip(decisions).for_each(|(group, decision)| group.size = decision.size);
        }
        report.at_most(&format!("10,000 pods over 50 groups, {case}"), slowest, "s", 1.0);
        report.note("  machines added", groups.iter().map(|group| group.size).sum::<usize>() as f64, "");
    }
}
