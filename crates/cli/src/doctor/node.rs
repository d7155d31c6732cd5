//! Why a worker node is not lent.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kubeocean_api::{ResourceLeasingPolicy, binding::syncer_condition::CACHES_SYNCED};
use kubeocean_leasing::{
    Lender, LendingDecision,
    decision::{Borrower, Exclusion},
    pause::Pause,
    policy::{Policy, Ranking},
    selector::Selector,
    state::{LendingState, Withdrawal},
};
use kubeocean_runtime::Binding;
use kubeocean_translate::{anchor::Anchor, node::WorkerNode};

use super::{Finding, Level};
use crate::{cluster::Cluster, conditions, vnode::VnodeState};

/// What the worker says about one of its nodes.
pub struct NodeSnapshot {
    node: WorkerNode,
    policies: Vec<Policy>,
    pauses: Vec<Pause>,
    anchor: Option<Anchor>,
}

impl NodeSnapshot {
    /// `None` if the worker has no such node.
    pub async fn read(worker: &Cluster, binding: &Binding, name: &str) -> anyhow::Result<Option<Self>> {
        // The worker credential may list nodes, but not get one.
        let mut nodes = worker.list::<Node>("", "").await?.into_iter();
        let node = nodes.find(|node| node.metadata.name.as_deref() == Some(name));
        let Some(node) = node.and_then(|node| WorkerNode::read(node.metadata, &node.data)) else { return Ok(None) };
        let policies = worker.list::<ResourceLeasingPolicy>("", "").await?;
        let policies = policies.iter().map(|policy| Policy::from_whole_object(&policy.metadata, &policy.data));
        let anchor = worker.anchor(binding.0.spec.mount_namespace()).await?;
        Ok(Some(Self { node, policies: policies.collect(), pauses: crate::worker::pauses(worker).await?, anchor }))
    }

    pub fn explain(&self, binding: &Binding, vnode: Option<&Node>, now: Timestamp) -> Finding {
        let node_selector = Selector::read(binding.0.spec.node_selector.as_ref());
        let has_anchor = self.anchor.as_ref().is_some_and(|anchor| anchor.serves(binding.uid()));
        let borrower = Borrower { node_selector: &node_selector, is_unbinding: binding.is_deleting(), has_anchor };
        let lender = Lender::new(&self.policies, &self.pauses);
        let ranking = lender.ranking(binding.name());
        let decision =
            lender.evaluate(binding.name(), borrower, Some(self.node.for_leasing()), Default::default(), now);

        let not_lent = |why: &str| (Level::Error, format!("it is not lent: {why}"));
        let Some(policy) = decision.policy else { return not_lent(&self.why_withdrawn(&decision, &ranking, binding)) };
        let schedule = match (&policy.terms, &node_selector) {
            (Err(invalid), _) => return not_lent(&format!("the policy {} has an error: {invalid}", policy.name)),
            (_, Err(invalid)) => return not_lent(&format!("the binding has an error: {invalid}")),
            (Ok(terms), Ok(_)) => terms.schedule.paused(decision.paused_until),
        };
        match decision.why_closed() {
            Some(why) if decision.state == LendingState::Open => not_lent(why),
            Some(why) => {
                let next = schedule.next_transition(now).map(|next| format!(", whose next edge is at {next}"));
                (Level::Warning, format!("{why}, by the policy {}{}", policy.name, next.unwrap_or_default()))
            }
            None => match self.fault(binding, vnode) {
                Some(fault) => not_lent(&fault),
                None => (Level::Ok, format!("it is lent by the policy {}", policy.name)),
            },
        }
    }

    fn why_withdrawn(&self, decision: &LendingDecision, ranking: &Ranking, binding: &Binding) -> String {
        let is_stopped = matches!(decision.state, LendingState::Withdrawn { why: Withdrawal::Stopped, .. });
        match decision.exclusion {
            Some(Exclusion::VirtualNode) => "it is itself a virtual node",
            Some(Exclusion::BindingSelector) => "its labels do not match the binding's spec.nodeSelector",
            Some(Exclusion::NoPolicy) => return self.why_no_policy(ranking, binding),
            _ if is_stopped && self.anchor.is_some() => "the worker's anchor does not record this binding",
            _ if is_stopped => {
                "the owner has deleted the anchor, which stops lending until the worker chart is upgraded"
            }
            _ => decision.why_closed().unwrap_or_default(),
        }
        .to_owned()
    }

    fn why_no_policy(&self, ranking: &Ranking, binding: &Binding) -> String {
        let selecting = ranking.iter().find(|policy| policy.selects(&self.node.name, &self.node.labels));
        if let (Some(winner), Some(loser)) = (ranking.sole_winner(), selecting) {
            return format!("the policy {} selects it, but the older {} wins and does not", loser.name, winner.name);
        }
        if ranking.iter().next().is_some() {
            return "no policy's spec.nodeSelector matches its labels".to_owned();
        }
        match self.policies.iter().find(|policy| policy.binding() == binding.name()) {
            Some(deleting) => format!("the policy {} is being deleted", deleting.name),
            None => format!("no policy in the worker has `cluster: {}`, the binding's name", binding.name()),
        }
    }

    /// What keeps pods off a node that its policy lends.
    fn fault(&self, binding: &Binding, vnode: Option<&Node>) -> Option<String> {
        if !self.node.is_ready() {
            return Some("it is not Ready".to_owned());
        }
        if let Some(cause) = conditions::failure(binding, CACHES_SYNCED) {
            return Some(format!("the syncer cannot watch the computing cluster: {cause}"));
        }
        if vnode.map(VnodeState::of) == Some(VnodeState::Degraded) {
            return Some("the syncer cannot watch the computing cluster: run `kubeocean doctor`".to_owned());
        }
        conditions::why_not_ready(binding).map(|why| format!("the binding is not Ready: {why}"))
    }
}

#[cfg(test)]
mod tests {
    use kubeocean_api::keys::taint;
    use kubeocean_runtime::Object;
    use kubeocean_translate::anchor::Claim;

    use super::*;
    use crate::fixtures::{NOW, binding, vnode, yaml};

    const READY: (&str, bool, &str) = ("Ready", true, "");

    fn selecting(key: &str) -> String {
        format!("{{nodeSelectorTerms: [{{matchExpressions: [{{key: {key}, operator: Exists}}]}}]}}")
    }

    /// The policies are named p0, p1 and so on, oldest first. A spec that starts with `-` is being deleted.
    fn snapshot(label: &str, node_spec: &str, specs: &[&str]) -> NodeSnapshot {
        let status = "{conditions: [{type: Ready, status: 'True'}]}";
        let node: Object = yaml(&format!(
            "{{metadata: {{name: a, uid: u, labels: {{{label}}}}}, spec: {{{node_spec}}}, status: {status}}}"
        ));
        let policy = |(index, spec): (usize, &&str)| {
            let deleted = if spec.starts_with('-') { NOW } else { "null" };
            let metadata = yaml(&format!("{{name: p{index}, deletionTimestamp: {deleted}}}"));
            Policy::from_object(&metadata, &yaml(&format!("{{{}}}", spec.trim_start_matches('-'))))
        };
        let claim = Some(Claim { binding_name: "b".into(), binding_uid: "binding-uid".into() });
        NodeSnapshot {
            pauses: Vec::new(),
            node: WorkerNode::read(node.metadata, &node.data).unwrap(),
            policies: specs.iter().enumerate().map(policy).collect(),
            anchor: Some(Anchor { uid: "u".into(), namespace: "n".into(), claim, allows_storage: false }),
        }
    }

    #[test]
    fn names_the_policy_or_label_that_keeps_a_node_from_being_lent() {
        let mut binding = binding(&[READY]);
        binding.0.spec.node_selector = yaml(&selecting("role"));
        let (role, elsewhere) = ("role: x", format!("cluster: b, nodeSelector: {}", selecting("other")));
        for (label, spec, policies, expected) in [
            (role, "", vec!["cluster: b"], "it is lent by the policy p0"),
            (role, "", vec!["-cluster: b", "cluster: b"], "it is lent by the policy p1"),
            (role, "", vec!["-cluster: b"], "the policy p0 is being deleted"),
            ("", "", vec!["cluster: b"], "the binding's spec.nodeSelector"),
            ("type: virtual-kubelet", "", vec!["cluster: b"], "itself a virtual node"),
            (role, "", vec!["cluster: c"], "no policy in the worker has `cluster: b`"),
            (role, "", vec![&elsewhere], "no policy's spec.nodeSelector"),
            (role, "", vec![&elsewhere, "cluster: b"], "p1 selects it, but the older p0 wins"),
            (role, "", vec!["cluster: b, timeZone: Mars"], "has an error: spec.timeZone"),
            (role, "", vec!["cluster: b, timeWindows: [{start: '18:00'}]"], "next edge is at 2027-01-01T18:00:00Z"),
            (role, "unschedulable: true", vec!["cluster: b"], "cordoned"),
        ] {
            let (_, message) = snapshot(label, spec, &policies).explain(&binding, None, NOW.parse().unwrap());
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn names_the_fault_of_the_binding_or_its_syncer() {
        let changed = |change: fn(&mut Binding)| {
            let mut changed = binding(&[READY]);
            change(&mut changed);
            changed
        };
        let unreadable = |binding: &mut Binding| {
            binding.0.spec.node_selector = yaml(&selecting("role").replace("Exists", "Near"));
        };
        for (binding, taint, expected) in [
            (binding(&[("Ready", false, "no image")]), taint::VNODE, "the binding is not Ready: no image"),
            (binding(&[READY, (CACHES_SYNCED, false, "cannot list pods")]), taint::VNODE, "cannot list pods"),
            (binding(&[READY]), taint::SYNCER_DEGRADED, "the syncer cannot watch"),
            (changed(|binding| binding.0.metadata.uid = None), taint::VNODE, "anchor does not record this binding"),
            (changed(|binding| binding.0.metadata.deletion_timestamp = yaml(NOW)), taint::VNODE, "is being deleted"),
            (changed(unreadable), taint::VNODE, "the binding has an error: spec.nodeSelector"),
        ] {
            let found =
                snapshot("", "", &["cluster: b"]).explain(&binding, Some(&vnode(&[taint])), NOW.parse().unwrap());
            assert!(found.0 == Level::Error && found.1.contains(expected), "{found:?}");
        }
    }
}
