//! The facts about one machine on which its group decides.

use jiff::Timestamp;
use kubeocean_autoscaling::Workloads;

use crate::condition::ConditionText;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MachineHealth {
    #[default]
    Joining,
    Failed,
    Ready,
    /// Holds the time at which a repair is due.
    Unhealthy(Timestamp),
    Deleting,
    Quarantined,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineSnapshot {
    pub name: String,
    pub created: Timestamp,
    pub health: MachineHealth,
    /// Why the machine is not Ready.
    pub not_ready: Option<ConditionText>,
    /// True once its Node has registered.
    pub has_joined: bool,
    /// True if a rollout should replace it.
    pub is_outdated: bool,
    /// The annotation `kubeocean.io/hold`.
    pub is_held: bool,
    /// The annotation `kubeocean.io/remove-first`.
    pub remove_first: bool,
    /// True if autoscaling has chosen it for removal.
    pub is_unneeded: bool,
    /// This is looked up only when the group scales down.
    pub workloads: Workloads,
}

impl MachineSnapshot {
    /// Returns true if the machine counts towards the group's size.
    pub fn is_active(&self) -> bool {
        !matches!(self.health, MachineHealth::Deleting | MachineHealth::Quarantined)
    }

    pub fn is_ready(&self) -> bool {
        self.health == MachineHealth::Ready
    }

    /// Returns true if the machine has ever been Ready, so that pods may depend on it.
    pub fn has_been_ready(&self) -> bool {
        matches!(self.health, MachineHealth::Ready | MachineHealth::Unhealthy(_))
    }
}
