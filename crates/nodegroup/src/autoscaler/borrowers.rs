//! To which borrowers a group offers machines, and how much of their answers counts. No I/O and no clock.
//!
//! Everything that bounds a borrower is worked out here from the owner's own objects.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kubeocean_api::{
    CapacityOffer,
    offer::{OfferSpec, PodShape},
};
use kubeocean_leasing::{
    Lender, Resources,
    decision::{Borrower, Node},
    selector::Selector,
    share::{Neighbours, Share},
    state::LendingState,
};

use super::node::NextNode;
use crate::{condition::short_list, worker::usage::Mount};

/// Demand that claims to last longer is void, so that a borrower that has gone cannot hold machines.
const LONGEST_DEMAND: SignedDuration = SignedDuration::from_mins(10);

/// A borrower whose waiting pods count for a group.
pub struct Offer {
    pub binding: String,
    pub namespace: String,
    pub lease: Option<Resources>,
    pub spec: OfferSpec,
}

/// Also returns the text of `status.autoscaling.borrowers`.
pub fn offers(
    node: &NextNode,
    join_timeout: SignedDuration,
    (lender, mounts): (&Lender, &[Arc<Mount>]),
    now: Timestamp,
) -> (Vec<Offer>, String) {
    let allocatable = node.room.clone().unwrap_or_default();
    let (mut offers, mut remarks) = (Vec::new(), Vec::new());
    for (binding, namespace) in mounts.iter().filter_map(|mount| Some((mount.binding.as_ref()?, &mount.namespace))) {
        // The binding's own selector is applied by its syncer, which then reports no demand.
        let borrower = Borrower { node_selector: &Ok(Selector::default()), is_unbinding: false, has_anchor: true };
        let unnamed = Node { name: "", labels: &node.labels, allocatable: &allocatable, is_cordoned: false };
        let decision = lender.evaluate(binding, borrower, Some(unnamed), Default::default(), now);
        // Anyone can name a ConfigMap like an anchor.
        if decision.policy.and_then(|policy| policy.mount_namespace()) != Some(namespace) {
            continue;
        }
        let closes_soon = decision.changes_at.filter(|closes| closes.duration_since(now) <= join_timeout);
        remarks.push(match (decision.why_closed(), closes_soon) {
            (Some(why), _) => format!("{binding}: no offer, since {why}"),
            (None, Some(closes)) => {
                format!("{binding}: no offer, since lending ends at {closes:.0}, within joinTimeout")
            }
            (None, None) => format!("{binding}: its waiting pods count"),
        });
        let share = Share::of(&decision, lender, &Neighbours::default());
        if let Some(share) = share.filter(|_| decision.state == LendingState::Open && closes_soon.is_none()) {
            let (lease, mut spec) = (node.room.is_some().then_some(share.lease), OfferSpec::default());
            (spec.labels, spec.taints) = (node.labels.clone(), node.taints.clone());
            spec.lease = lease.as_ref().map(Resources::to_text);
            offers.push(Offer { binding: binding.clone(), namespace: namespace.clone(), lease, spec });
        }
    }
    remarks.sort();
    let none = || "no policy lends the group's nodes to a cluster that is bound".to_owned();
    (offers, if remarks.is_empty() { none() } else { short_list(&remarks) })
}

/// The shapes in a borrower's answer, unless it has expired.
pub fn answer(offer: &CapacityOffer, now: Timestamp) -> &[PodShape] {
    let holds = |expires: Timestamp| now < expires && expires.duration_since(now) <= LONGEST_DEMAND;
    let status = offer.status.as_ref().filter(|status| status.expires.as_ref().is_some_and(|time| holds(time.0)));
    status.map_or(&[], |status| &status.shapes)
}
