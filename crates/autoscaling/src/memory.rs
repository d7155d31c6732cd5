//! What one plan leaves for the next. Losing it only delays things.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use crate::{Demand, Group};

/// A group that has not made its machines after this long probably cannot.
const MAKING: SignedDuration = SignedDuration::from_mins(1);
/// How long other groups are preferred to one that could not deliver. Without it two such groups would swap at every plan.
const REST: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// By the demand's ID.
    waiting_since: HashMap<String, Timestamp>,
    /// These two are by the group's name.
    short_since: HashMap<String, Timestamp>,
    last_let_down: HashMap<String, Timestamp>,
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
        let waiting_since = demands.iter().map(|demand| since(&self.waiting_since, &demand.id)).collect();
        Self { waiting_since, short_since, last_let_down }
    }

    pub(crate) fn waiting_since(&self, demand: &Demand) -> Timestamp {
        self.waiting_since.get(&demand.id).copied().unwrap_or(Timestamp::MAX)
    }

    pub(crate) fn doubts(&self, group: &Group) -> bool {
        self.last_let_down.contains_key(&group.name)
    }
}
