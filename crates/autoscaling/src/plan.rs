//! Decides the sizes of all groups of a cluster together, so that each pod counts for one group.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{
    Demand, Group, Memory, Reason,
    packing::{Packed, pack},
    reason::explain,
    shrink::{Shrinking, shrink},
};

/// One group's next step. The lists name machines.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    pub size: usize,
    pub borrowed: usize,
    /// Store these together with `size`, which no longer counts them.
    pub remove: Vec<String>,
    pub cordon: Vec<String>,
    pub uncordon: Vec<String>,
    pub refused: BTreeSet<String>,
    pub reason: Reason,
    pub message: String,
}

/// Returns a decision for each group, and the memory for the next plan. Earlier groups grow first.
pub fn plan(groups: &[Group], demands: &[Demand], memory: &Memory, now: Timestamp) -> (Vec<Decision>, Memory) {
    let mut memory = memory.after(groups, demands, now);
    let packed = pack(groups, demands, &memory, now);
    for packed in &packed {
        packed.grown_for.iter().for_each(|demand| memory.record_attempt(demand, packed.group, now));
    }
    (packed.into_iter().map(|packed| decide(packed, now)).collect(), memory)
}

fn decide(packed: Packed, now: Timestamp) -> Decision {
    let group = packed.group;
    let steps = if group.is_paused { Shrinking::default() } else { shrink(&packed, now) };
    let added: Vec<_> = packed.slots.iter().filter(|slot| slot.is_new).collect();
    // A rollout's surge is not part of the size. Counting its removal would have the group drain a busy machine.
    let surge = group.machines.len().saturating_sub(group.size);
    let dropped = steps.cancelled + steps.remove.len().saturating_sub(surge);
    let size = match group.is_paused {
        true => group.size,
        false => (group.size + added.len()).saturating_sub(dropped).max(group.min).min(group.max),
    };
    let borrowed = group.borrowed.saturating_sub(dropped) + added.iter().filter(|slot| !slot.for_owner).count();
    let (reason, message) = explain(&packed, &steps, size);
    Decision {
        size,
        borrowed: borrowed.min(size.saturating_sub(group.min)),
        remove: steps.remove,
        cordon: steps.cordon,
        uncordon: steps.uncordon,
        refused: packed.refused,
        reason,
        message,
    }
}
