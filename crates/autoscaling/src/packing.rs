//! Packs waiting pods, largest first, into the machines that are there or on their way, and then into new ones.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kubeocean_leasing::Resources;

use crate::{
    Cordon, Demand, Group, Machine, MachineState, Memory, Party, Workloads,
    bins::{self, Amounts, Room, Scale},
    memory::Wait,
};

/// Pods add no machine until they have waited this long. The scheduler tries a pod again within 10 s of a change.
const RIPENING: SignedDuration = SignedDuration::from_secs(15);
/// The least time for which a pod must have waited beside an empty node before it counts as refused there.
const PATIENCE: SignedDuration = SignedDuration::from_mins(1);
/// In a busy cluster no new node stays empty. Pods also count as refused once others have taken their machines this often.
const MOST_MISSES: usize = 2;

/// A machine that exists, that the group is about to make, or that this plan adds.
#[derive(Clone, Copy, Default)]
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

/// What became of some pods, as one group sees it. The group's status names the first.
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
pub struct Tally<'a> {
    pub count: usize,
    pub example: &'a Demand,
}

/// One group's machines, as they fill up.
pub struct Packed<'a> {
    pub group: &'a Group,
    pub slots: Vec<Slot<'a>>,
    pub grown_for: Vec<&'a Demand>,
    pub refused: BTreeSet<String>,
    pub outcomes: BTreeMap<Outcome, Tally<'a>>,
    /// Whether the maximum leaves pods of the owner's without a machine.
    pub owner_is_short: bool,
    is_doubtful: bool,
    has_unused_node: bool,
    bins: BTreeMap<&'a Party, Bins>,
}

/// One party's room on a new machine, and what it has left on the others, by their positions among the slots.
struct Bins {
    room: Room,
    open: Vec<(usize, Room)>,
}

/// A demand while it is being packed.
struct Pods<'a, 'plan> {
    demand: &'a Demand,
    wait: &'plan Wait,
    request: Option<Amounts>,
    /// No pod of the plan requests less of anything. A machine without room for this is not looked at again.
    least: Option<&'plan Amounts>,
    left: usize,
}

impl Pods<'_, '_> {
    /// Gives the slot as many of the pods as fit, and returns how many.
    fn put(&mut self, room: &mut Room, slot: &mut Slot) -> usize {
        let most = if self.demand.is_one_per_node { self.left.min(1) } else { self.left };
        let count = bins::take(self.request.as_ref(), room, most);
        if count > 0 {
            self.left -= count;
            slot.has_unsure_pods |= self.demand.is_unsure;
            slot.for_owner |= self.demand.party == Party::Owner;
            slot.for_borrower |= self.demand.party != Party::Owner;
        }
        count
    }

    fn is_full(&self, room: &Room) -> bool {
        bins::fitting(self.least, room, 1) == 0
    }
}

pub fn pack<'a>(groups: &'a [Group], demands: &'a [Demand], memory: &Memory, now: Timestamp) -> Vec<Packed<'a>> {
    let scale = Scale::of(groups.iter().flat_map(|group| group.rooms.values().flatten()));
    let mut packed: Vec<_> = groups.iter().map(|it| Packed::new(it, memory.doubts(it), &scale, now)).collect();
    let least = demands.iter().filter_map(|demand| scale.request(&demand.requests)).reduce(|a, b| a.lowered_to(&b));
    let mut order: Vec<_> = demands.iter().map(|demand| (demand, scale.share(&demand.requests))).collect();
    order.sort_by(|(a, of_a), (b, of_b)| a.party.cmp(&b.party).then(of_b.total_cmp(of_a)).then(a.id.cmp(&b.id)));
    for (demand, wait) in order.into_iter().filter_map(|(demand, _)| Some((demand, memory.wait(demand)?))) {
        let request = scale.request(&demand.requests);
        place(Pods { demand, wait, request, least: least.as_ref(), left: demand.count }, &mut packed, now);
    }
    packed
}

fn place<'a>(mut pods: Pods<'a, '_>, packed: &mut [Packed<'a>], now: Timestamp) {
    let (demand, waited) = (pods.demand, now.duration_since(pods.wait.since));
    let fitting = demand.groups.iter().copied().filter(|index| packed.get(*index).is_some_and(|it| it.fits(&pods)));
    let (refusing, candidates): (Vec<_>, Vec<_>) = fitting.partition(|index| packed[*index].refuses(&pods, waited));
    if refusing.is_empty() && candidates.is_empty() {
        return packed.iter_mut().for_each(|packed| packed.count(Outcome::DoNotFit, demand, demand.count));
    }
    let mut obstacles: Vec<_> = refusing.into_iter().map(|index| (index, Outcome::Refused)).collect();
    // A group that may not deliver gets only the pods for which the others have no room.
    'packing: for is_doubtful in [false, true] {
        candidates.iter().for_each(|index| packed[*index].fill(&mut pods, is_doubtful));
        for &index in candidates.iter().filter(|_| waited >= RIPENING) {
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
    for (index, obstacle) in obstacles {
        let packed = &mut packed[index];
        packed.count(obstacle, demand, pods.left);
        packed.refused.extend((obstacle == Outcome::Refused).then(|| demand.id.clone()));
        packed.owner_is_short |= pods.left > 0 && demand.party == Party::Owner && obstacle == Outcome::AtMaximum;
    }
}

impl<'a> Packed<'a> {
    fn new(group: &'a Group, is_doubtful: bool, scale: &Scale, now: Timestamp) -> Self {
        let mut machines: Vec<_> = group.machines.iter().collect();
        machines.sort_by_key(|it| (it.state, it.cordon != Cordon::None, it.created, &it.name));
        let slot = |machine: Option<&'a Machine>| {
            let is_doubtful = match machine.map(|machine| machine.state) {
                Some(MachineState::Ready | MachineState::Unhealthy) => false,
                Some(MachineState::Joining) => group.is_failing,
                Some(MachineState::WithoutHost) | None => is_doubtful,
            };
            Slot { machine, is_doubtful, ..Slot::default() }
        };
        let unmade = std::iter::repeat_n(None, if group.is_paused { 0 } else { group.unmade() });
        let slots: Vec<_> = machines.into_iter().map(Some).chain(unmade).map(slot).collect();
        let bins = |(party, room): (&'a Party, &Option<Resources>)| {
            let room = room.as_ref().map(|room| scale.amounts(room));
            let open = (0..slots.len()).filter(|slot| slots[*slot].machine.is_none_or(|it| it.awaits(party, now)));
            (party, Bins { open: open.map(|slot| (slot, room.clone())).collect(), room })
        };
        let bins = group.rooms.iter().map(bins).collect();
        // Start-up taints and device plugins have had their time when the node is due to be removed.
        let has_unused_node =
            group.machines.iter().any(|it| it.has_been_unused(group.scale_down_after.max(PATIENCE), now));
        let (grown_for, refused, outcomes, owner_is_short) = Default::default();
        Self { group, slots, grown_for, refused, outcomes, owner_is_short, is_doubtful, has_unused_node, bins }
    }

    fn fits(&self, pods: &Pods) -> bool {
        self.bins.get(&pods.demand.party).is_some_and(|it| bins::fitting(pods.request.as_ref(), &it.room, 1) > 0)
    }

    /// Whether more nodes of this group would not help the pods. That holds until one of them has been placed.
    fn refuses(&self, pods: &Pods, waited: SignedDuration) -> bool {
        self.group.refused.contains(&pods.demand.id) && !pods.wait.has_shrunk
            || self.has_unused_node && waited >= PATIENCE
    }

    fn fill(&mut self, pods: &mut Pods<'a, '_>, is_doubtful: bool) {
        let (demand, before, mut on_new) = (pods.demand, pods.left, 0);
        let Some(Bins { open, .. }) = self.bins.get_mut(&demand.party).filter(|_| before > 0) else { return };
        let mut position = 0;
        while let Some((slot, room)) = open.get_mut(position).filter(|_| pods.left > 0) {
            let slot = &mut self.slots[*slot];
            let is_usable = slot.is_doubtful == is_doubtful && (demand.party == Party::Owner || !slot.for_owner);
            let count = if is_usable { pods.put(room, slot) } else { 0 };
            on_new += if slot.is_new { count } else { 0 };
            if count > 0 && pods.is_full(room) {
                open.remove(position);
            } else {
                position += 1;
            }
        }
        self.count(Outcome::NewMachine, demand, on_new);
        let outcome = if is_doubtful { Outcome::DoubtfulMachine } else { Outcome::Machine };
        self.count(outcome, demand, before - pods.left - on_new);
    }

    /// Adds machines until the pods have room, or says what stands in the way.
    fn grow(&mut self, pods: &mut Pods<'a, '_>) -> Result<(), Outcome> {
        let demand = pods.demand;
        while pods.left > 0 && !self.group.is_paused {
            self.check_limits(pods)?;
            let Some(bins) = self.bins.get_mut(&demand.party) else { break };
            let mut slot = Slot { is_new: true, is_doubtful: self.is_doubtful, ..Slot::default() };
            let mut room = bins.room.clone();
            let count = pods.put(&mut room, &mut slot);
            bins.open.extend((!pods.is_full(&room)).then_some((self.slots.len(), room)));
            self.slots.push(slot);
            self.count(Outcome::NewMachine, demand, count);
            if self.grown_for.last().is_none_or(|last| last.id != demand.id) {
                self.grown_for.push(demand);
            }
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
        let misses = pods.wait.misses(group);
        if pods.demand.is_unsure {
            // Each machine that has found work since they began to wait allows one more, so a trial doubles as it succeeds.
            let has_found_work = |it: &Machine| it.created >= pods.wait.since && it.workloads != Workloads::None;
            let earned = if misses > 0 { 0 } else { count(&|slot| slot.machine.is_some_and(has_found_work)) };
            if count(&|slot| slot.has_unsure_pods) > earned {
                return Err(Outcome::OnTrial);
            }
        }
        if misses >= MOST_MISSES { Err(Outcome::Refused) } else { Ok(()) }
    }

    fn count(&mut self, outcome: Outcome, example: &'a Demand, count: usize) {
        if count > 0 {
            self.outcomes.entry(outcome).or_insert(Tally { count: 0, example }).count += count;
        }
    }
}
