//! Waiting pods, counted by shape.

use std::collections::BTreeMap;

use kubeocean_api::offer::{MOST_SHAPES, PodShape};
use kubeocean_leasing::{
    Quantity, Resources,
    resources::{PODS, unit},
};
use kubeocean_translate::names;
use serde_json::json;

use crate::{NodeShape, WaitingPod};

/// The limits of a CapacityOffer's schema.
const MOST_RESOURCES: usize = 32;
const MOST_PODS: u32 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Party {
    #[default]
    Owner,
    /// Holds the name of its ClusterBinding.
    Borrower(String),
}

/// Waiting pods that are all alike.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    /// It stays the same for as long as they wait.
    pub id: String,
    pub party: Party,
    /// The name of one, if they are the owner's.
    pub example: String,
    pub count: usize,
    pub requests: Resources,
    /// Whether they have rules that only the scheduler can check.
    pub is_unsure: bool,
    pub is_one_per_node: bool,
    /// The positions of the groups whose labels and taints they accept, in order.
    pub groups: Vec<usize>,
}

impl Demand {
    /// `nodes` has the node of each group.
    pub fn of_owner<'a>(pods: impl IntoIterator<Item = &'a WaitingPod>, nodes: &[NodeShape]) -> Vec<Self> {
        let mut alike = BTreeMap::<_, (&WaitingPod, _)>::new();
        for pod in pods {
            let (first, count) = alike.entry(&pod.id).or_insert((pod, 0));
            *count += 1;
            // The example must not change with the order of the pods.
            if pod.name < first.name {
                *first = pod;
            }
        }
        let demand = |(pod, count): (&WaitingPod, usize)| Self {
            id: pod.id.clone(),
            party: Party::Owner,
            example: format!("{}/{}", pod.namespace, pod.name),
            count,
            requests: pod.requests.clone(),
            is_unsure: pod.unchecked.is_some(),
            is_one_per_node: pod.is_one_per_node,
            groups: (0..nodes.len()).filter(|group| pod.placement.admits(&nodes[*group])).collect(),
        };
        alike.into_values().map(demand).collect()
    }

    /// `answers` has the shapes that the borrower wrote in each group's offer, in the order of the groups.
    pub fn of_borrower<'a>(binding: &str, answers: impl IntoIterator<Item = (usize, &'a [PodShape])>) -> Vec<Self> {
        let mut alike = BTreeMap::new();
        for (group, shapes) in answers {
            for shape in shapes.iter().take(MOST_SHAPES).filter(|shape| shape.count > 0) {
                let demand = alike.entry(&shape.id).or_insert_with(|| Self::of_shape(binding, shape));
                if demand.groups.last() != Some(&group) {
                    demand.groups.push(group);
                }
            }
        }
        alike.into_values().collect()
    }

    fn of_shape(binding: &str, shape: &PodShape) -> Self {
        let mut requests = Resources::from_json(&json!(shape.requests), Quantity::MAX);
        requests.set(PODS, Quantity::ONE);
        Self {
            // With the binding's name in it, no borrower can pass for the owner or for another.
            id: names::hash(&json!([binding, shape.id]).to_string()),
            party: Party::Borrower(binding.to_owned()),
            example: String::new(),
            count: shape.count.min(MOST_PODS) as usize,
            requests: requests.iter().map(|(name, amount)| (name.to_owned(), amount.round_up(unit(name)))).collect(),
            is_unsure: shape.unsure,
            is_one_per_node: shape.one_per_node,
            groups: Vec::new(),
        }
    }

    /// What a borrower writes in each of its offers, whose vnodes are `vnodes`. No more pods count than `quota` has room for.
    pub fn answers<'a>(
        pods: impl IntoIterator<Item = &'a WaitingPod>,
        vnodes: &[NodeShape],
        mut quota: Resources,
    ) -> Vec<Vec<PodShape>> {
        let mut alike = BTreeMap::new();
        for pod in pods.into_iter().filter(|pod| pod.requests.iter().count() <= MOST_RESOURCES) {
            let fits = |vnode: &NodeShape| {
                pod.placement.admits(vnode) && vnode.room.as_ref().is_none_or(|room| pod.requests.is_within(room))
            };
            let offers: Vec<_> = vnodes.iter().map(fits).collect();
            if !offers.contains(&true) || quota.iter().any(|(name, left)| pod.requests.get(name) > left) {
                continue;
            }
            quota = quota.iter().map(|(name, left)| (name.to_owned(), left - pod.requests.get(name))).collect();
            let key = (pod.requests.to_text(), &pod.unchecked, pod.is_one_per_node, offers);
            *alike.entry(key).or_insert(0_u32) += 1;
        }
        let mut alike = Vec::from_iter(alike);
        alike.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let mut answers = vec![Vec::new(); vnodes.len()];
        for (key, count) in alike {
            let mut shape = PodShape::default();
            (shape.id, shape.count) = (names::hash(&json!(key).to_string()), count.min(MOST_PODS));
            let (requests, unchecked, is_one_per_node, offers) = key;
            (shape.requests, shape.unsure, shape.one_per_node) = (requests, unchecked.is_some(), is_one_per_node);
            let fitting = answers.iter_mut().zip(offers).filter(|(answer, fits)| *fits && answer.len() < MOST_SHAPES);
            fitting.for_each(|(answer, _)| answer.push(shape.clone()));
        }
        answers
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::Placement;

    fn resources(list: Value) -> Resources {
        Resources::from_json(&list, Quantity::ZERO)
    }

    fn pod(name: &str, cpu: u32, spec: Value) -> WaitingPod {
        WaitingPod {
            namespace: "secret-project".into(),
            name: name.into(),
            id: name.into(),
            requests: resources(json!({ "cpu": cpu, "pods": 1 })),
            placement: Placement::read(&spec),
            unchecked: None,
            is_one_per_node: false,
        }
    }

    fn vnode(zone: &str, cpu: u32) -> NodeShape {
        let room = Some(resources(json!({ "cpu": cpu, "pods": 10 })));
        NodeShape { labels: [("zone".into(), zone.into())].into(), taints: Vec::new(), room }
    }

    #[test]
    fn a_pod_that_fits_two_offers_counts_once_and_no_name_reaches_the_owner() {
        let in_b = json!({ "nodeSelector": { "zone": "b" } });
        let pods = [pod("x", 1, json!({})), pod("y", 1, json!({})), pod("z", 1, in_b), pod("huge", 9, json!({}))];
        let answers = Demand::answers(&pods, &[vnode("a", 2), vnode("b", 2)], Resources::default());
        assert!(!json!(answers).to_string().contains("secret") && !json!(answers).to_string().contains("zone"));
        let demands = Demand::of_borrower("batch", answers.iter().map(Vec::as_slice).enumerate());
        let mut seen: Vec<_> = demands.into_iter().map(|demand| (demand.count, demand.groups)).collect();
        seen.sort();
        assert_eq!(seen, [(1, vec![1]), (2, vec![0, 1])]);
    }

    #[test]
    fn no_more_pods_count_than_the_quota_has_room_for() {
        let pods: Vec<_> = (0..9).map(|name| pod(&name.to_string(), 2, json!({}))).collect();
        for (quota, expected) in [(json!({}), 9), (json!({ "cpu": 7 }), 3), (json!({ "cpu": 99, "pods": 0 }), 0)] {
            let answers = Demand::answers(&pods, &[vnode("a", 2)], resources(quota));
            assert_eq!(answers[0].iter().map(|shape| shape.count).sum::<u32>(), expected);
        }
    }

    #[test]
    fn of_too_many_shapes_the_commonest_are_sent() {
        let mut pods: Vec<_> = (1..=150).map(|cpu| pod("a", cpu, json!({}))).collect();
        pods.push(pod("b", 150, json!({})));
        let answers = Demand::answers(&pods, &[vnode("a", 200)], Resources::default());
        assert_eq!((answers[0].len(), answers[0][0].count), (MOST_SHAPES, 2));
    }

    #[test]
    fn a_borrowers_shape_always_takes_a_pod_slot_and_an_unreadable_one_fits_nothing() {
        let shape = json!([{ "id": "a", "count": 1, "requests": { "pods": "0", "cpu": "-1", "memory": "lots" } }]);
        let shapes: Vec<PodShape> = serde_json::from_value(shape).unwrap();
        let [demand] = Demand::of_borrower("batch", [(0, &shapes[..])]).try_into().unwrap();
        assert_eq!(
            ["pods", "cpu", "memory"].map(|name| demand.requests.get(name)),
            [Quantity::ONE, Quantity::MAX, Quantity::MAX]
        );
    }
}
