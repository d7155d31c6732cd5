//! The keys that wait in a [`Queue`](crate::Queue), in two lanes that take turns, so that neither starves the other.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lane {
    /// Something has happened to it.
    Changed,
    /// It is one of many that are checked in case.
    Sweep,
}

pub(crate) struct Waiting<K> {
    lanes: [VecDeque<K>; 2],
    /// A key that has moved is still in its old lane, and is passed over there.
    members: HashMap<K, Lane>,
    turns: [Lane; 2],
}

impl<K: Clone + Eq + Hash> Waiting<K> {
    pub fn new() -> Self {
        Self { lanes: Default::default(), members: HashMap::new(), turns: [Lane::Changed, Lane::Sweep] }
    }

    /// Says whether that changed anything.
    pub fn add(&mut self, key: K, lane: Lane) -> bool {
        let is_new = self.members.get(&key).is_none_or(|present| (*present, lane) == (Lane::Sweep, Lane::Changed));
        if is_new {
            self.members.insert(key.clone(), lane);
            self.lanes[lane as usize].push_back(key);
        }
        is_new
    }

    pub fn take(&mut self) -> Option<K> {
        let turns = self.turns;
        self.turns.reverse();
        let key = turns.into_iter().find_map(|lane| {
            std::iter::from_fn(|| self.lanes[lane as usize].pop_front())
                .find(|key| self.members.get(key) == Some(&lane))
        })?;
        self.members.remove(&key);
        Some(key)
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lanes_take_turns_and_each_key_comes_once() {
        // Capitals are added as changed, and small letters as part of a sweep.
        for (added, taken) in [("abcdXY", "xaybcd"), ("XYZa", "xayz"), ("abcC", "cab"), ("AaBAb", "ab"), ("", "")] {
            let mut waiting = Waiting::new();
            for key in added.chars() {
                waiting.add(key.to_ascii_lowercase(), if key.is_uppercase() { Lane::Changed } else { Lane::Sweep });
            }
            assert_eq!(waiting.len(), taken.len());
            assert_eq!(std::iter::from_fn(|| waiting.take()).collect::<String>(), taken);
        }
    }
}
