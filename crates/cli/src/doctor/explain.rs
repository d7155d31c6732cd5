//! Why a pod waits, and why a node is not lent.

use jiff::Timestamp;
use kubeocean_api::keys::taint;
use kubeocean_leasing::{
    policy::{Policy, Ranking, is_virtual_node},
    selector::Selector,
    state::{ClosedSince, LendingState},
};
use kubeocean_runtime::{Binding, Object};
use kubeocean_translate::{json, node::WorkerNode};
use serde_json::{Value, json};

use super::{Finding, Level};
use crate::{cluster::condition, status::state_of};

pub fn pod(pod: &Value, vnodes: &[Value]) -> Finding {
    let (status, Some(node)) = (&pod["status"], pod["spec"]["nodeName"].as_str()) else {
        return (Level::Error, unscheduled(pod, vnodes));
    };
    let Some(vnode) = vnodes.iter().find(|vnode| vnode["metadata"]["name"] == node) else {
        return (Level::Ok, format!("it is on {node}, which is no vnode"));
    };
    let containers =
        ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| json::items(&status[list]));
    let mut waits = containers.map(|container| &container["state"]["waiting"]);
    let disruption = condition(pod, "DisruptionTarget")["message"].as_str();
    let cause =
        disruption.or(status["message"].as_str()).or_else(|| waits.find_map(|waiting| waiting["message"].as_str()));
    match (json::text(&status["phase"]), cause) {
        ("Succeeded", _) => (Level::Ok, format!("it succeeded on {node}")),
        ("Failed", cause) => {
            (Level::Error, format!("it failed on {node}: {}", cause.unwrap_or("a container ended with an error")))
        }
        _ if state_of(vnode) == "NotReady" => {
            (Level::Error, format!("{node} is not Ready: run `kubeocean doctor node/{node}`"))
        }
        (_, Some(cause)) => (Level::Error, format!("on {node}: {cause}")),
        ("Running", None) => (Level::Ok, format!("it runs on {node}")),
        (_, None) => {
            (Level::Warning, format!("it is starting on {node}. `kubectl describe pod` shows the worker's Events"))
        }
    }
}

fn unscheduled(pod: &Value, vnodes: &[Value]) -> String {
    let tolerates = |toleration: &Value| {
        let has_effect = ["", "NoSchedule"].contains(&json::text(&toleration["effect"]));
        has_effect && ["", taint::VNODE].contains(&json::text(&toleration["key"]))
    };
    let open: Vec<_> = vnodes.iter().filter(|vnode| state_of(vnode) == "Open").collect();
    let is_tainted = |vnode: &&Value| !json::find(&vnode["spec"]["taints"], "key", taint::VNODE).is_null();
    let hint = if vnodes.is_empty() {
        "No node is lent. ".to_owned()
    } else if open.is_empty() {
        "No vnode is open: `kubeocean status` shows when one will be. ".to_owned()
    } else if open.iter().all(is_tainted) && !json::items(&pod["spec"]["tolerations"]).any(tolerates) {
        format!("To use a vnode it needs the toleration {{key: {}, operator: Exists}}. ", taint::VNODE)
    } else {
        String::new()
    };
    format!(
        "it has no node. {hint}The scheduler says: {}",
        condition(pod, "PodScheduled")["message"].as_str().unwrap_or("nothing yet")
    )
}

pub fn node(binding: &Binding, node: &Object, policies: &[Value], has_anchor: bool, now: Timestamp) -> Option<Finding> {
    let node = WorkerNode::read(node.metadata.clone(), &node.data)?;
    let naming_us = policies.iter().filter(|policy| json::text(&policy["spec"]["cluster"]).trim() == binding.name());
    let read = |policy: &Value| {
        let metadata = &policy["metadata"];
        Policy::read(
            json::text(&metadata["name"]),
            json::read_time(&metadata["creationTimestamp"]).unwrap_or(now),
            &policy["spec"],
        )
    };
    let ours: Vec<_> = naming_us.map(read).collect();
    let (ranking, object) = (Ranking::new(&ours), json!(binding.0));
    let is_accepted = Selector::read(binding.0.spec.node_selector.as_ref())
        .is_ok_and(|selector| selector.matches(&node.name, &node.labels));
    let ready = condition(&object, "Ready");

    let obstacle = match ranking.governing(&node.name, &node.labels) {
        _ if !has_anchor => {
            "the owner has deleted the anchor, which stops lending until the worker chart is upgraded".to_owned()
        }
        _ if is_virtual_node(&node.labels) => "it is itself a virtual node".to_owned(),
        _ if !is_accepted => "its labels do not match the binding's spec.nodeSelector".to_owned(),
        None if ours.is_empty() => {
            format!("no policy in the worker has `cluster: {}`, the binding's name", binding.name())
        }
        None => match ranking.sole_winner().zip(ours.iter().find(|policy| policy.selects(&node.name, &node.labels))) {
            Some((winner, loser)) => {
                format!("the policy {} selects it, but the older {} wins and does not", loser.name, winner.name)
            }
            None => "no policy's spec.nodeSelector matches its labels".to_owned(),
        },
        Some(Policy { name, terms: Err(invalid), .. }) => format!("the policy {name} has an error: {invalid}"),
        Some(policy) => match LendingState::decide(Ok(policy), ClosedSince::default(), now).0.closure() {
            Some(why) => {
                let next = policy.terms.as_ref().ok().and_then(|terms| terms.schedule.next_transition(now));
                let next = next.map(|next| format!(", whose next edge is at {next}")).unwrap_or_default();
                return Some((Level::Warning, format!("{why}, by the policy {}{next}", policy.name)));
            }
            None if node.cordoned => "the owner has cordoned it".to_owned(),
            None if !node.is_ready() => "it is not Ready".to_owned(),
            None if ready["status"] != "True" => format!("the binding is not Ready: {}", json::text(&ready["message"])),
            None => return Some((Level::Ok, format!("it is lent by the policy {}", policy.name))),
        },
    };
    Some((Level::Error, format!("it is not lent: {obstacle}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn yaml<T: serde::de::DeserializeOwned>(text: &str) -> T {
        serde_saphyr::from_str(text).unwrap()
    }

    #[test]
    fn names_what_keeps_a_node_from_being_lent() {
        let selecting = |key: &str| {
            format!("nodeSelector: {{nodeSelectorTerms: [{{matchExpressions: [{{key: {key}, operator: Exists}}]}}]}}")
        };
        let binding = format!(
            "{{metadata: {{name: b}}, spec: {{clusterID: c, secretRef: {{name: s, namespace: s}}, {}}},
               status: {{conditions: [{{type: Ready, status: 'True', reason: r, message: m, lastTransitionTime: '2027-01-01T00:00:00Z'}}]}}}}",
            selecting("role")
        );
        let (binding, elsewhere) =
            (Binding::read(yaml(&binding)).unwrap(), format!("cluster: b, {}", selecting("other")));
        for (label, spec, policies, expected) in [
            ("role", "", vec!["cluster: b"], "it is lent by the policy p0"),
            ("none", "", vec!["cluster: b"], "the binding's spec.nodeSelector"),
            ("role", "", vec!["cluster: c"], "no policy in the worker has `cluster: b`"),
            ("role", "", vec![&elsewhere], "no policy's spec.nodeSelector"),
            ("role", "", vec![&elsewhere, "cluster: b"], "p1 selects it, but the older p0 wins"),
            ("role", "", vec!["cluster: b, timeZone: Mars"], "has an error: spec.timeZone"),
            ("role", "", vec!["cluster: b, timeWindows: [{start: '18:00'}]"], "next edge is at 2027-01-01T18:00:00Z"),
            ("role", "unschedulable: true", vec!["cluster: b"], "cordoned"),
        ] {
            let status = "{conditions: [{type: Ready, status: 'True'}]}";
            let object = yaml(&format!(
                "{{metadata: {{name: a, uid: u, labels: {{{label}: x}}}}, spec: {{{spec}}}, status: {status}}}"
            ));
            let policy = |(index, spec)| yaml(&format!("{{metadata: {{name: p{index}}}, spec: {{{spec}}}}}"));
            let policies: Vec<Value> = policies.iter().enumerate().map(policy).collect();
            let (_, message) =
                node(&binding, &object, &policies, true, "2027-01-01T12:00:00Z".parse().unwrap()).unwrap();
            assert!(message.contains(expected), "{message}");
        }
    }
}
