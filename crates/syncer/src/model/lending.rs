//! Everything that decides what one worker node lends.
//!
//! Vnodes, pods and evictions all decide from this. So a pod is admitted by what the worker's caches say, never by what
//! its vnode shows.

use std::sync::Arc;

use jiff::Timestamp;
use kubeocean_leasing::{
    Lender, LendingDecision, Resources,
    decision::Borrower,
    pause::Pause,
    reclaim,
    share::{Countdown, Excess, Neighbours, Share},
    state::{ClosedSince, PlannedReclaim},
};
use kubeocean_translate::{
    anchor::{Anchor, Release},
    node::WorkerNode,
    pod::{PackedPhysical, PackedVirtual, PhysicalPod, lifecycle, metadata::OwnersPrefixes},
};

use super::{
    health::WorkerHealth,
    keys::PodKey,
    objects::{StoredPolicy, WorkerPod, neighbours},
    settings::Settings,
};

#[derive(Clone, Debug)]
pub struct LendingInputs {
    pub settings: Arc<Settings>,
    /// The anchor, while it records this binding. Without it nothing is created in the worker.
    pub anchor: Option<Arc<Anchor>>,
    pub held_back: Arc<OwnersPrefixes>,
    pub release: Arc<Release>,
    /// Those of all borrowers.
    pub policies: Vec<Arc<StoredPolicy>>,
    pub pauses: Vec<Arc<Pause>>,
    pub node: Option<Arc<WorkerNode>>,
    /// The foreign pods and the physical pods on the node.
    pub pods: Vec<Arc<WorkerPod>>,
    /// These three are the records of the last decision.
    pub closed_since: ClosedSince,
    pub planned: PlannedReclaim,
    pub countdown: Countdown,
    pub worker: WorkerHealth,
    /// Whether the worker answers and the caches behind these fields are current. If not, nothing starts or grows, and
    /// no pod is turned away or evicted for lack of room.
    pub is_current: bool,
}

/// A physical pod, with its virtual pod if that is cached.
#[derive(Clone, Debug)]
pub struct LeasedPod {
    pub physical: Arc<PackedPhysical>,
    pub pod: Option<Arc<PackedVirtual>>,
}

impl LeasedPod {
    /// Whether neither pod has finished or is being deleted.
    pub fn is_staying(&self) -> bool {
        let is_wanted = self.pod.as_ref().is_some_and(|pod| pod.is_wanted());
        is_wanted && !self.physical.is_finished() && self.physical.deletion_grace.is_none()
    }
}

pub fn borrower(settings: &Settings, has_anchor: bool) -> Borrower<'_> {
    Borrower { node_selector: &settings.node_selector, is_unbinding: settings.is_unbinding, has_anchor }
}

pub fn lender<'a>(policies: &'a [Arc<StoredPolicy>], pauses: &'a [Arc<Pause>]) -> Lender<'a> {
    Lender::new(policies.iter().map(|stored| &stored.policy), pauses.iter().map(|pause| &**pause))
}

/// Pods that know that they must go.
#[derive(Clone, Debug, PartialEq)]
pub struct Departure {
    pub pods: Vec<PodKey>,
    pub known_since: Timestamp,
    pub due: Timestamp,
}

impl LendingInputs {
    pub fn decide(&self, now: Timestamp) -> LendingDecision<'_> {
        let (node, name) = (self.node.as_deref().map(WorkerNode::for_leasing), &self.settings.identity.binding_name);
        let borrower = borrower(&self.settings, self.anchor.is_some());
        lender(&self.policies, &self.pauses).evaluate(name, borrower, node, (self.closed_since, self.planned), now)
    }

    pub fn share(&self, decision: &LendingDecision) -> Option<Share> {
        let lender = lender(&self.policies, &self.pauses);
        let neighbours = Neighbours::sort(&lender, &self.settings.identity.binding_name, neighbours(&self.pods));
        Share::of(decision, &lender, &neighbours)
    }

    pub fn lease(&self, decision: &LendingDecision) -> Option<Resources> {
        Some(self.share(decision)?.lease)
    }

    /// The caller checks that the inputs are current.
    pub fn excess(&self, share: &Share, pods: &[LeasedPod], now: Timestamp) -> Option<Excess> {
        let staying = pods.iter().filter(|leased| leased.is_staying()).filter_map(|LeasedPod { physical, pod }| {
            let (key, priority) = (physical.of.key(), pod.as_ref()?.priority);
            Some(reclaim::LeasedPod { key, priority, created: physical.created, requests: &physical.requests })
        });
        share.can_evict(self.countdown).then(|| share.excess(&Vec::from_iter(staying), self.countdown, now))?
    }

    pub fn priority_class(&self) -> &str {
        self.release.priority_class(&self.settings.spec)
    }

    /// The delete that stops a physical pod on this node within the grace that is `asked` and that the owner allows.
    ///
    /// There is none while the worker is unreachable, or while a deletion at least as quick is under way.
    pub fn deletion(&self, physical: &PhysicalPod, asked: Option<i64>, now: Timestamp) -> Option<Deletion> {
        if self.worker == WorkerHealth::Unreachable {
            return None;
        }
        let grace = lifecycle::stop_grace(physical, asked, self.decide(now).max_grace_seconds())?;
        Some(Deletion { name: physical.name.clone(), uid: physical.uid.clone(), grace })
    }
}

/// The node's excess, and all its pods once they are under notice or in their reclaim period.
pub fn departures(
    decision: &LendingDecision,
    excess: Option<&Excess>,
    pods: &[LeasedPod],
    now: Timestamp,
) -> Vec<Departure> {
    let everyone = decision.departure().filter(|(known_since, _)| *known_since <= now).map(|(known_since, due)| {
        let staying = pods.iter().filter(|leased| leased.is_staying());
        Departure { pods: staying.map(|leased| PodKey::of(&leased.physical.of)).collect(), known_since, due }
    });
    let some = excess.zip(decision.policy).map(|(excess, policy)| Departure {
        pods: excess.victims.iter().map(PodKey::new).collect(),
        known_since: excess.due.checked_sub(policy.pause_delay()).unwrap_or(now),
        due: excess.due,
    });
    everyone.into_iter().chain(some).filter(|departure| !departure.pods.is_empty()).collect()
}

/// A delete of a physical pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Deletion {
    pub name: String,
    pub uid: String,
    pub grace: i64,
}
