//! Decides the writes that make a NetworkPolicy's translation match it.

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kubeocean_translate::{
    anchor::Anchor,
    json,
    network::{
        NetworkTerms,
        policy::{NetworkPolicy, Surroundings},
    },
};
use serde_json::{Value, json};

use crate::model::{
    network_policies::{Outcome, PolicyState, Translation},
    services::Stored,
};

/// Each write makes the network plugin of every worker node work, so changes of peers are gathered for this long.
pub const PACE: SignedDuration = SignedDuration::from_secs(1);
const AFTER_REFUSAL: SignedDuration = SignedDuration::from_secs(30);

pub enum PolicySnapshot {
    /// Nothing can be written, or it is not known whether a pod needs the policy.
    Blocked,
    /// The owner no longer allows translations, so those that exist cannot be removed.
    NotAllowed,
    /// The policy is gone since the last pass, which is at this time.
    JustGone(Timestamp),
    /// The policy is gone, or selects no leased pod.
    Unneeded(Vec<Arc<Stored<Translation>>>),
    /// The policy was translated as it is now, and is not looked at again before this time.
    Resting(Timestamp),
    Needed {
        policy: Arc<NetworkPolicy>,
        peer_namespaces: BTreeSet<String>,
        /// Absent until those namespaces have been listed.
        around: Option<Surroundings>,
        present: Vec<Arc<Stored<Translation>>>,
        terms: Arc<NetworkTerms>,
        anchor: Arc<Anchor>,
    },
}

pub enum PolicyWrite {
    Create(Value),
    Patch(Arc<Stored<Translation>>, Value),
    Delete(Arc<Stored<Translation>>),
}

pub enum PolicyPlan {
    Wait(Option<Timestamp>),
    Remove(Vec<PolicyWrite>),
    /// The policy has just gone. Its rules stay a moment, while the pods lose the labels that close them.
    Linger(Timestamp),
    /// The changes are absent until the namespaces have been listed.
    Translate {
        policy: Arc<NetworkPolicy>,
        peer_namespaces: BTreeSet<String>,
        changes: Option<PolicyChanges>,
    },
}

pub struct PolicyChanges {
    pub writes: Vec<PolicyWrite>,
    /// Why there can be no translation. The writes then remove the last one, which may allow too much.
    pub refusal: Option<String>,
    pub denied_peer: Option<String>,
}

/// Until when a policy that was last written or refused at `last` rests.
pub fn rest(policy: &NetworkPolicy, state: &PolicyState, last: Timestamp) -> Option<Timestamp> {
    match state.outcome {
        _ if *state.policy != *policy => None,
        Outcome::Written => Some(last + PACE),
        Outcome::Refused(_) => Some(last + AFTER_REFUSAL),
        Outcome::Failing(_) => None,
    }
}

pub fn plan_policy(snapshot: &PolicySnapshot) -> PolicyPlan {
    match snapshot {
        PolicySnapshot::Blocked => PolicyPlan::Wait(None),
        PolicySnapshot::Resting(until) => PolicyPlan::Wait(Some(*until)),
        PolicySnapshot::JustGone(now) => PolicyPlan::Linger(*now + PACE),
        PolicySnapshot::NotAllowed => PolicyPlan::Remove(Vec::new()),
        PolicySnapshot::Unneeded(present) => PolicyPlan::Remove(writes(Vec::new(), present)),
        PolicySnapshot::Needed { policy, peer_namespaces, around, present, terms, anchor } => {
            let changes = around.as_ref().map(|around| {
                let wanted = policy.translate(around, terms, anchor);
                PolicyChanges {
                    refusal: wanted.as_ref().err().map(ToString::to_string),
                    writes: writes(wanted.unwrap_or_default(), present),
                    denied_peer: policy.denied_peer(around, terms).map(|range| range.to_string()),
                }
            });
            PolicyPlan::Translate { policy: policy.clone(), peer_namespaces: peer_namespaces.clone(), changes }
        }
    }
}

/// Creates come first and deletes last, so that a peer that moves between two parts is always in one.
fn writes(wanted: Vec<Value>, present: &[Arc<Stored<Translation>>]) -> Vec<PolicyWrite> {
    let (mut creates, mut patches, mut unwanted) = (Vec::new(), Vec::new(), present.to_vec());
    for manifest in wanted {
        let name = json::text(&manifest["metadata"]["name"]).to_owned();
        match unwanted.iter().position(|stored| stored.name == name).map(|index| unwanted.swap_remove(index)) {
            None => creates.push(PolicyWrite::Create(manifest)),
            Some(stored) if stored.content.fingerprint == Translation::fingerprint_of(&manifest) => {}
            Some(stored) => {
                // A merge patch keeps what it does not name.
                let spec = &manifest["spec"];
                let pods = json!({ "matchLabels": null, "matchExpressions": spec["podSelector"]["matchExpressions"] });
                let spec = json!({
                    "podSelector": pods, "policyTypes": spec["policyTypes"], "ingress": spec["ingress"], "egress": spec["egress"],
                });
                patches.push(PolicyWrite::Patch(stored, json!({ "spec": spec })));
            }
        }
    }
    let deletes = unwanted.into_iter().filter(|stored| stored.held_by.is_none()).map(PolicyWrite::Delete);
    creates.into_iter().chain(patches).chain(deletes).collect()
}
