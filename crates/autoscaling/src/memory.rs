//! What one plan leaves for the next. Losing it only delays things.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use crate::{Demand, Group, MachineState, Workloads};

/// A group that has not made its machines after this long probably cannot.
const MAKING: SignedDuration = SignedDuration::from_mins(1);
/// How long other groups are preferred to one that could not deliver. Without it two such groups would swap at every plan.
const REST: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// By the demand's ID.
    waits: HashMap<String, Wait>,
    /// These two are by the group's name.
    short_since: HashMap<String, Timestamp>,
    last_let_down: HashMap<String, Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Wait {
    pub since: Timestamp,
    count: usize,
    /// Whether fewer pods wait than at the last plan.
    pub has_shrunk: bool,
    /// The last time that machines were added for the pods, unless one has been placed since.
    attempt: Option<Attempt>,
}

#[derive(Clone, Debug, PartialEq)]
struct Attempt {
    group: String,
    time: Timestamp,
    earlier_misses: usize,
}

impl Wait {
    /// How many times in a row the group has added machines for the pods, and only other pods have gone there.
    pub fn misses(&self, group: &Group) -> usize {
        let Some(attempt) = self.attempt.as_ref().filter(|attempt| attempt.group == group.name) else { return 0 };
        // A machine's creation time is in whole seconds.
        let mut added = group.machines.iter().filter(|it| it.created.as_second() >= attempt.time.as_second());
        let has_missed = added.any(|it| it.state == MachineState::Ready && it.workloads != Workloads::None);
        attempt.earlier_misses + usize::from(has_missed)
    }
}

impl Memory {
    pub(crate) fn after(&self, groups: &[Group], demands: &[Demand], now: Timestamp) -> Self {
        let since = |times: &HashMap<_, _>, key: &String| (key.clone(), times.get(key).copied().unwrap_or(now));
        let short = groups.iter().filter(|group| group.unmade() > 0);
        let short_since: HashMap<_, _> = short.map(|group| since(&self.short_since, &group.name)).collect();
        let mut last_let_down = self.last_let_down.clone();
        last_let_down.retain(|_, time| now.duration_since(*time) < REST);
        for group in groups {
            let is_stalled = short_since.get(&group.name).is_some_and(|since| now.duration_since(*since) >= MAKING);
            if is_stalled || group.is_failing || group.lacks_hosts() {
                last_let_down.insert(group.name.clone(), now);
            }
        }
        let wait = |demand: &Demand| {
            let earlier = self.waits.get(&demand.id);
            let has_shrunk = earlier.is_some_and(|earlier| demand.count < earlier.count);
            let attempt = earlier.and_then(|earlier| earlier.attempt.clone()).filter(|_| !has_shrunk);
            let since = earlier.map_or(now, |earlier| earlier.since);
            (demand.id.clone(), Wait { since, count: demand.count, has_shrunk, attempt })
        };
        Self { waits: demands.iter().map(wait).collect(), short_since, last_let_down }
    }

    pub(crate) fn wait(&self, demand: &Demand) -> Option<&Wait> {
        self.waits.get(&demand.id)
    }

    pub(crate) fn record_attempt(&mut self, demand: &Demand, group: &Group, now: Timestamp) {
        if let Some(wait) = self.waits.get_mut(&demand.id) {
            wait.attempt = Some(Attempt { group: group.name.clone(), time: now, earlier_misses: wait.misses(group) });
        }
    }

    pub(crate) fn doubts(&self, group: &Group) -> bool {
        self.last_let_down.contains_key(&group.name)
    }
}
