//! The facts about a node group on which its size is decided.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kubeocean_leasing::Resources;

use crate::Party;

/// How long the scheduler gets to fill a node, and a borrower to report that it has.
const FILLING: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub name: String,
    /// The size that was last chosen.
    pub size: usize,
    /// With the schedules that hold now.
    pub min: usize,
    pub max: usize,
    /// How many of `size` were added for borrowers, and how many may be.
    pub borrowed: usize,
    pub borrowed_max: usize,
    pub scale_down_after: SignedDuration,
    pub is_paused: bool,
    /// Whether several machines in a row have failed to join.
    pub is_failing: bool,
    /// What a new node has for each party whose pods count, or `None` while that is unknown.
    pub rooms: BTreeMap<Party, Option<Resources>>,
    /// Without those that are being removed, which `leaving` counts.
    pub machines: Vec<Machine>,
    pub leaving: usize,
    /// The demands that the scheduler would not put on an empty node of the group.
    pub refused: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub name: String,
    pub created: Timestamp,
    pub state: MachineState,
    pub is_held: bool,
    /// Whether a rollout is to replace it.
    pub is_outdated: bool,
    pub cordon: Cordon,
    pub workloads: Workloads,
    /// When the scheduler placed the oldest of them.
    pub busy_since: Option<Timestamp>,
    /// When it last came into service or lost a workload, and the same for the owner's workloads alone.
    pub idle_since: Timestamp,
    pub owner_idle_since: Timestamp,
    /// When it last became Ready or was uncordoned.
    pub available_since: Timestamp,
}

/// In the order in which waiting pods are given to machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MachineState {
    Ready,
    #[default]
    Joining,
    /// Its provider has no host for it.
    WithoutHost,
    /// It has been Ready, and is not now.
    Unhealthy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cordon {
    #[default]
    None,
    /// Autoscaling cordoned it at this time.
    Ours(Timestamp),
    Theirs,
}

/// What runs on a node, ordered by how much it costs to remove the node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Workloads {
    #[default]
    None,
    OnlyLeased,
    /// At least one pod belongs to the cluster's owner.
    Owned,
}

impl Group {
    /// How many machines `size` asks for that have not been made yet.
    pub(crate) fn unmade(&self) -> usize {
        self.size.saturating_sub(self.machines.len())
    }

    pub(crate) fn lacks_hosts(&self) -> bool {
        self.machines.iter().any(|machine| machine.state == MachineState::WithoutHost)
    }
}

impl Machine {
    /// Whether a party's waiting pods can count on it. A node that the scheduler has had time to fill has no room for them.
    pub(crate) fn awaits(&self, party: &Party, now: Timestamp) -> bool {
        let is_recent = |time: Timestamp| now.duration_since(time) < FILLING;
        let is_open_to_party = match (self.cordon, self.workloads) {
            (Cordon::Theirs, _) => false,
            (_, Workloads::None) => true,
            // Once it is uncordoned, the owner's pods preempt the leased ones.
            (Cordon::Ours(_), _) => *party == Party::Owner,
            (Cordon::None, _) => self.busy_since.is_some_and(is_recent) || is_recent(self.available_since),
        };
        !self.is_outdated && self.state != MachineState::Unhealthy && is_open_to_party
    }

    /// Whether it has been Ready, schedulable and empty for at least this long.
    pub(crate) fn has_been_unused(&self, period: SignedDuration, now: Timestamp) -> bool {
        (self.state, self.cordon, self.workloads) == (MachineState::Ready, Cordon::None, Workloads::None)
            && !self.is_outdated
            && now.duration_since(self.idle_since) >= period
    }
}
