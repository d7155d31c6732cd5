//! The keys that wait in a [`Queue`](crate::Queue), in lanes.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
};

/// An earlier lane goes first, but none is starved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Something has happened to work that is under way.
    Changed,
    /// Work that is yet to begin. Any amount of it may arrive at once.
    New,
    /// One of many keys that are checked in case.
    Sweep,
}

const LANES: [Priority; 3] = [Priority::Changed, Priority::New, Priority::Sweep];
/// Once in this many turns each later lane goes first.
const ROUND: usize = 16;

pub(crate) struct Waiting<K> {
    lanes: [VecDeque<K>; LANES.len()],
    /// A key that has moved up is still in its old lane, and is passed over there.
    members: HashMap<K, Priority>,
    turn: usize,
}

impl<K: Clone + Eq + Hash> Waiting<K> {
    pub fn new() -> Self {
        Self { lanes: Default::default(), members: HashMap::new(), turn: 0 }
    }

    /// Says whether that changed anything.
    pub fn add(&mut self, key: K, lane: Priority) -> bool {
        let moves_up = self.members.get(&key).is_none_or(|present| lane < *present);
        if moves_up {
            self.members.insert(key.clone(), lane);
            self.lanes[lane as usize].push_back(key);
        }
        moves_up
    }

    pub fn take(&mut self) -> Option<K> {
        if self.members.is_empty() {
            self.lanes.iter_mut().for_each(VecDeque::clear);
            return None;
        }
        self.turn = (self.turn + 1) % ROUND;
        let favoured = LANES.get(ROUND - self.turn);
        let key = favoured.into_iter().chain(&LANES).find_map(|lane| {
            let mut keys = std::iter::from_fn(|| self.lanes[*lane as usize].pop_front());
            keys.find(|key| self.members.get(key) == Some(lane))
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
    use super::{Priority::*, *};

    fn taken<K: Clone + Eq + Hash>(added: impl IntoIterator<Item = (K, Priority)>) -> Vec<K> {
        let mut waiting = Waiting::new();
        added.into_iter().for_each(|(key, lane)| _ = waiting.add(key, lane));
        let count = waiting.len();
        let taken: Vec<_> = std::iter::from_fn(|| waiting.take()).collect();
        assert_eq!(taken.len(), count);
        taken
    }

    #[test]
    fn a_key_comes_once_in_its_earliest_lane() {
        assert_eq!(taken([('a', Sweep), ('b', New), ('c', New), ('d', Changed)]), ['d', 'b', 'c', 'a']);
        assert_eq!(taken([('a', Sweep), ('b', Sweep), ('b', New), ('b', Changed)]), ['b', 'a']);
        assert_eq!(taken([('a', Changed), ('b', New), ('a', Sweep), ('b', New)]), ['a', 'b']);
    }

    #[test]
    fn every_lane_has_a_turn_in_each_round() {
        let full_lanes = LANES.into_iter().flat_map(|lane| (0..100).map(move |index| ((lane as usize, index), lane)));
        for round in taken(full_lanes).chunks(ROUND).take(5) {
            assert_eq!([0, 1, 2].map(|lane| round.iter().filter(|key| key.0 == lane).count()), [ROUND - 2, 1, 1]);
        }
    }
}
