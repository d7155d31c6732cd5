//! Which of a group's machines nobody needs, and the next step in giving each back.
//!
//! A node is first cordoned, and removed only if it is still empty a moment later. No pod is ever evicted.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

use crate::{
    Cordon, MachineState, Workloads,
    packing::{Packed, Slot},
};

/// Long enough for a pod that was being bound, or being started on the node's vnode, to show up.
const AFTER_CORDON: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default)]
pub struct Shrinking {
    pub cordon: Vec<String>,
    pub uncordon: Vec<String>,
    pub remove: Vec<String>,
    /// How many machines need not be made after all.
    pub cancelled: usize,
    /// How many stay for now, although nobody needs them.
    pub lingering: usize,
}

pub fn shrink(packed: &Packed, now: Timestamp) -> Shrinking {
    let group = packed.group;
    let workloads = |slot: &Slot| slot.machine.map_or(Workloads::None, |machine| machine.workloads);
    let mut slots: Vec<_> = packed.slots.iter().collect();
    // Those that are most worth keeping come first. The order must not depend on the cordons that follow from it.
    slots.sort_by_key(|slot| {
        let worth = (slot.is_owners(), slot.is_new, workloads(slot), slot.for_borrower, slot.machine.is_some());
        (Reverse(worth), slot.machine.map(|machine| (machine.state, machine.created, &machine.name)))
    });
    let for_owner = slots.iter().filter(|slot| slot.is_owners()).count().max(group.min);

    let mut steps = Shrinking::default();
    for (rank, slot) in slots.into_iter().enumerate() {
        let is_lent = slot.for_borrower || workloads(slot) == Workloads::OnlyLeased;
        let is_within_cap = rank < for_owner + group.borrowed_max;
        let is_needed = rank < for_owner || slot.is_new || is_lent && is_within_cap;
        let Some(machine) = slot.machine else {
            steps.cancelled += usize::from(!is_needed);
            continue;
        };
        let is_idle = |since: Timestamp| now.duration_since(since) >= group.scale_down_after;
        // A borrower's pods may finish on a machine beyond its cap, but do not keep it open.
        let is_due = is_idle(if is_within_cap { machine.idle_since } else { machine.owner_idle_since });
        let is_wanted = is_needed || packed.owner_is_short && machine.workloads != Workloads::None;
        let is_empty = machine.workloads == Workloads::None;
        let step = match (machine.state, machine.cordon) {
            (_, Cordon::Ours(_)) if is_wanted => &mut steps.uncordon,
            _ if is_wanted => continue,
            (MachineState::WithoutHost, _) => &mut steps.remove,
            (MachineState::Joining, _) if group.is_failing && is_empty => &mut steps.remove,
            (_, Cordon::Ours(since)) if is_empty && now.duration_since(since) >= AFTER_CORDON => &mut steps.remove,
            (_, Cordon::Theirs) if is_empty && is_due => &mut steps.remove,
            (MachineState::Ready | MachineState::Unhealthy, Cordon::None) if is_due => &mut steps.cordon,
            _ => {
                steps.lingering += 1;
                continue;
            }
        };
        step.push(machine.name.clone());
    }
    steps
}
