//! Packs waiting pods, largest first, into the machines that are there or on their way, and then into new ones.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kubeocean_leasing::{Resources, resources::unit};

use crate::{Demand, Group, Machine, MachineState, Memory, Party, Workloads};

/// Pods add no machine until they have waited this long. The scheduler tries a pod again within 10 s of a change.
const RIPENING: SignedDuration = SignedDuration::from_secs(15);
/// The least time for which a pod must have waited beside an empty node before it counts as refused there.
const PATIENCE: SignedDuration = SignedDuration::from_mins(1);

/// A machine that exists, that the group is about to make, or that this plan adds.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub machine: Option<&'a Machine>,
    pub is_new: bool,
    /// Whether waiting pods of the owner, and of a borrower, count on it.
    pub for_owner: bool,
    pub for_borrower: bool,
    has_unsure_pods: bool,
    is_doubtful: bool,
}

impl Slot<'_> {
    /// Whether the machine is there for the owner's sake.
    pub fn is_owners(&self) -> bool {
        self.for_owner || self.machine.is_some_and(|it| it.is_held || it.workloads == Workloads::Owned)
    }
}

/// What became of some pods, as one group sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    NewMachine,
    AtMaximum,
    AtBorrowedMaximum,
    /// They wait for the machines on which pods with unchecked rules are being tried.
    OnTrial,
    DoubtfulMachine,
    Machine,
    Refused,
    DoNotFit,
}

/// A number of pods, with the largest as an example.
#[derive(Clone, Copy)]
pub struct Tally<'a> {
    pub count: usize,
    pub example: &'a str,
}

/// One group's machines, as they fill up.
pub struct Packed<'a> {
    pub group: &'a Group,
    pub slots: Vec<Slot<'a>>,
    pub refused: BTreeSet<String>,
    pub outcomes: BTreeMap<Outcome, Tally<'a>>,
    /// Whether pods of the owner's that fit the group got no machine anywhere.
    pub owner_is_short: bool,
    is_doubtful: bool,
    bins: BTreeMap<&'a Party, Bins>,
}

/// One party's room on a group's machines. Amounts are whole units, one for each of the plan's resources.
struct Bins {
    room: Option<Vec<u64>>,
    open: Vec<Bin>,
}

struct Bin {
    slot: usize,
    free: Option<Vec<u64>>,
}

/// A demand while it is being packed.
struct Pods<'a> {
    demand: &'a Demand,
    /// `None` if it needs a resource that no known node has.
    each: Option<Vec<u64>>,
    left: usize,
    since: Timestamp,
}

impl Pods<'_> {
    /// How many fit. A node of unknown size is taken to hold them all, so that one machine is added and measured.
    fn fitting(&self, free: Option<&Vec<u64>>) -> usize {
        let most = if self.demand.is_one_per_node { self.left.min(1) } else { self.left };
        let Some(free) = free else { return most };
        let pairs = || self.each.iter().flatten().zip(free);
        if self.each.is_none() || pairs().any(|(each, free)| each > free) {
            return 0;
        }
        let counts = pairs().filter_map(|(each, free)| free.checked_div(*each));
        counts.fold(most, |most, count| most.min(count.try_into().unwrap_or(usize::MAX)))
    }
}

pub fn pack<'a>(groups: &'a [Group], demands: &'a [Demand], memory: &Memory, now: Timestamp) -> Vec<Packed<'a>> {
    let mut largest = Resources::default();
    groups.iter().flat_map(|group| group.rooms.values().flatten()).for_each(|room| largest.raise_to(room));
    let units = |amounts: &Resources| -> Vec<u64> {
        let count = |name| (amounts.get(name).approximate() / unit(name).approximate()).round() as u64;
        largest.iter().map(|(name, _)| count(name)).collect()
    };
    let mut packed: Vec<_> = groups.iter().map(|it| Packed::new(it, memory.doubts(it), &units, now)).collect();

    let share = |demand: &Demand| {
        let shares = largest.iter().map(|(name, most)| demand.requests.get(name).approximate() / most.approximate());
        shares.fold(0.0, f64::max)
    };
    let mut order: Vec<_> = demands.iter().map(|demand| (demand, share(demand))).collect();
    order.sort_by(|(a, of_a), (b, of_b)| a.party.cmp(&b.party).then(of_b.total_cmp(of_a)).then(a.id.cmp(&b.id)));
    for (demand, _) in order {
        let each = demand.requests.is_within(&largest).then(|| units(&demand.requests));
        place(Pods { demand, each, left: demand.count, since: memory.waiting_since(demand) }, &mut packed, now);
    }
    packed
}

fn place<'a>(mut pods: Pods<'a>, packed: &mut [Packed<'a>], now: Timestamp) {
    let demand = pods.demand;
    let (mut candidates, mut obstacles) = (Vec::new(), Vec::new());
    for &index in demand.groups.iter().filter(|index| packed.get(**index).is_some_and(|it| it.fits(&pods))) {
        if packed[index].refuses(&pods, now) {
            obstacles.push((index, Outcome::Refused));
        } else {
            candidates.push(index);
        }
    }
    if candidates.is_empty() && obstacles.is_empty() {
        obstacles.extend((0..packed.len()).map(|index| (index, Outcome::DoNotFit)));
    }
    let refusing: Vec<_> = obstacles.iter().filter(|(_, outcome)| *outcome == Outcome::Refused).copied().collect();
    for (index, _) in refusing {
        packed[index].refused.insert(demand.id.clone());
    }

    // A group that may not deliver gets only the pods for which the others have no room.
    'packing: for is_doubtful in [false, true] {
        for &index in &candidates {
            packed[index].fill(&mut pods, is_doubtful);
        }
        if now.duration_since(pods.since) < RIPENING {
            continue;
        }
        for &index in &candidates {
            if packed[index].is_doubtful == is_doubtful
                && let Err(obstacle) = packed[index].grow(&mut pods)
            {
                obstacles.push((index, obstacle));
                // Handing them on would start a trial in every group at once.
                if obstacle == Outcome::OnTrial {
                    break 'packing;
                }
            }
        }
    }
    for (index, obstacle) in obstacles.into_iter().filter(|_| pods.left > 0) {
        packed[index].count(obstacle, demand, pods.left);
        packed[index].owner_is_short |= demand.party == Party::Owner && obstacle == Outcome::AtMaximum;
    }
}

impl<'a> Packed<'a> {
    fn new(group: &'a Group, is_doubtful: bool, units: &impl Fn(&Resources) -> Vec<u64>, now: Timestamp) -> Self {
        let mut machines: Vec<_> = group.machines.iter().collect();
        machines.sort_by_key(|it| (it.state, it.cordon != crate::Cordon::None, it.created, &it.name));
        let slot = |machine: Option<&'a Machine>| Slot {
            machine,
            is_new: false,
            for_owner: false,
            for_borrower: false,
            has_unsure_pods: false,
            is_doubtful: match machine.map(|machine| machine.state) {
                Some(MachineState::Ready | MachineState::Unhealthy) => false,
                Some(MachineState::Joining) => group.is_failing,
                Some(MachineState::WithoutHost) | None => is_doubtful,
            },
        };
        let unmade = std::iter::repeat_n(None, if group.is_paused { 0 } else { group.unmade() });
        let slots: Vec<_> = machines.into_iter().map(Some).chain(unmade).map(slot).collect();
        let bins = |(party, room): (&'a Party, &Option<Resources>)| {
            let room = room.as_ref().map(units);
            let open = (0..slots.len()).filter(|slot| slots[*slot].machine.is_none_or(|it| it.awaits(party, now)));
            (party, Bins { open: open.map(|slot| Bin { slot, free: room.clone() }).collect(), room })
        };
        let bins = group.rooms.iter().map(bins).collect();
        let (refused, outcomes) = Default::default();
        Self { group, slots, refused, outcomes, owner_is_short: false, is_doubtful, bins }
    }

    fn fits(&self, pods: &Pods) -> bool {
        self.bins.get(&pods.demand.party).is_some_and(|bins| pods.fitting(bins.room.as_ref()) > 0)
    }

    /// Whether the pods have been waiting beside an empty node of this group. More of those would not help.
    fn refuses(&self, pods: &Pods, now: Timestamp) -> bool {
        // Start-up taints and device plugins have had their time when the node is due to be removed.
        let period = self.group.scale_down_after.max(PATIENCE);
        let has_unused_node = || {
            let ready = self.slots.iter().map_while(|slot| slot.machine.filter(|it| it.state == MachineState::Ready));
            ready.into_iter().any(|machine| machine.has_been_unused(period, now))
        };
        self.group.refused.contains(&pods.demand.id) || now.duration_since(pods.since) >= PATIENCE && has_unused_node()
    }

    fn fill(&mut self, pods: &mut Pods<'a>, is_doubtful: bool) {
        let outcome = if is_doubtful { Outcome::DoubtfulMachine } else { Outcome::Machine };
        let (demand, before) = (pods.demand, pods.left);
        let (mut added, is_owner) = (0, demand.party == Party::Owner);
        for bin in self.bins.get_mut(&demand.party).into_iter().flat_map(|bins| &mut bins.open) {
            if pods.left == 0 {
                break;
            }
            let slot = &mut self.slots[bin.slot];
            if slot.is_doubtful == is_doubtful && (is_owner || !slot.for_owner) {
                let count = put(pods, bin, slot);
                added += if slot.is_new { count } else { 0 };
            }
        }
        self.count(Outcome::NewMachine, demand, added);
        self.count(outcome, demand, before - pods.left - added);
    }

    /// Adds machines until the pods have room, or says what stands in the way.
    fn grow(&mut self, pods: &mut Pods<'a>) -> Result<(), Outcome> {
        while pods.left > 0 && !self.group.is_paused {
            self.check_limits(pods)?;
            let Some(bins) = self.bins.get_mut(&pods.demand.party) else { break };
            let mut bin = Bin { slot: self.slots.len(), free: bins.room.clone() };
            let mut slot = Slot {
                machine: None,
                is_new: true,
                for_owner: false,
                for_borrower: false,
                has_unsure_pods: false,
                is_doubtful: self.is_doubtful,
            };
            let count = put(pods, &mut bin, &mut slot);
            bins.open.push(bin);
            self.slots.push(slot);
            self.count(Outcome::NewMachine, pods.demand, count);
        }
        Ok(())
    }

    fn check_limits(&self, pods: &Pods) -> Result<(), Outcome> {
        let group = self.group;
        let count = |test: &dyn Fn(&Slot) -> bool| self.slots.iter().filter(|slot| test(slot)).count();
        if self.slots.len() >= group.max {
            return Err(Outcome::AtMaximum);
        }
        if pods.demand.party != Party::Owner {
            // The record counts too: the owner's pods may have moved onto machines that were added for borrowers.
            let recorded = group.borrowed + count(&|slot| slot.is_new && !slot.for_owner);
            let present = self.slots.len().saturating_sub(count(&|slot| slot.is_owners()).max(group.min));
            if recorded.max(present) + group.leaving >= group.borrowed_max {
                return Err(Outcome::AtBorrowedMaximum);
            }
        }
        if pods.demand.is_unsure {
            // Each machine that has found work since they began to wait allows one more, so a trial doubles as it succeeds.
            let has_found_work = |it: &Machine| it.created >= pods.since && it.workloads != Workloads::None;
            if count(&|slot| slot.has_unsure_pods) > count(&|slot| slot.machine.is_some_and(has_found_work)) {
                return Err(Outcome::OnTrial);
            }
        }
        Ok(())
    }

    fn count(&mut self, outcome: Outcome, demand: &'a Demand, count: usize) {
        if count > 0 {
            self.outcomes.entry(outcome).or_insert(Tally { count: 0, example: &demand.example }).count += count;
        }
    }
}

/// Moves as many of the pods into the bin as fit, and returns how many.
fn put(pods: &mut Pods, bin: &mut Bin, slot: &mut Slot) -> usize {
    let count = pods.fitting(bin.free.as_ref());
    if count > 0 {
        let amounts = bin.free.iter_mut().flatten().zip(pods.each.iter().flatten());
        amounts.for_each(|(free, each)| *free -= each * count as u64);
        pods.left -= count;
        slot.has_unsure_pods |= pods.demand.is_unsure;
        slot.for_owner |= pods.demand.party == Party::Owner;
        slot.for_borrower |= pods.demand.party != Party::Owner;
    }
    count
}
