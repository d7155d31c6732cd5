//! What the controllers publish about each node's capacity.

use jiff::Timestamp;
use kubeocean_leasing::{Resources, share::Countdown, state::LendingState};
use kubeocean_translate::pod::{PodId, references::Reference};

use super::{
    additions::Shape,
    keys::{NamespaceName, NodeName, PodKey},
    lending::Departure,
};

/// The node controller's last decision about a node that has or needs a vnode.
///
/// It wakes the other controllers, and they decide afresh. Only its countdowns and notices are read back: the vnode
/// records the countdowns too, but a reclaim must come even while the computing cluster refuses that record.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeState {
    pub lending: LendingState,
    pub notice: Option<Timestamp>,
    pub hard_deadline: Option<Timestamp>,
    pub reclaim: Option<Timestamp>,
    pub countdown: Countdown,
    /// The time of which the pods that no longer fit have notice, and those pods.
    pub excess_notice: Option<(Timestamp, Vec<PodKey>)>,
    pub departures: Vec<Departure>,
    /// The lease, while the vnode is open.
    pub lent: Option<Resources>,
    /// The pods that have yet to follow the lending state, the notice or the deadline.
    pub outdated: Vec<PodKey>,
    pub evict: Vec<PodKey>,
}

impl NodeState {
    pub fn excess_notice_of(&self, pod: &PodKey) -> Option<Timestamp> {
        self.excess_notice.as_ref().filter(|(_, victims)| victims.contains(pod)).map(|(time, _)| *time)
    }
}

/// A part of a lease that a pod holds from its admission until its physical pod shows the same requests.
#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub pod: PodId,
    pub node: NodeName,
    pub requests: Resources,
}

/// An eviction that has begun and is not yet recorded in the virtual pod's status.
#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub pod_uid: String,
    pub why: &'static str,
    /// When the eviction was last found to be due.
    pub decided: Timestamp,
}

/// What a pod waits for. A change wakes only the pods that wait for it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WaitReason {
    /// The vnode is closed, or its lease has no room.
    Node(NodeName),
    /// The copy of this object is not ready.
    Copy(Reference),
    /// Not all Services of this namespace are mirrored. That is what makes the syncer mirror them.
    Services(NamespaceName),
    /// A NetworkPolicy of this namespace is not translated.
    NetworkPolicies(NamespaceName),
    /// The worker has yet to say what it adds to pods of this shape.
    Forecast(Shape),
    /// The worker has yet to answer this process's first create.
    FirstCreate,
    /// A cache is not current, or the worker does not answer.
    Caches,
}
