//! When a worker was unreachable, so that timeouts can leave that time out. No I/O and no clock.

use std::{collections::VecDeque, ops::Range};

use jiff::{SignedDuration, Timestamp};

/// This covers two days of a link that fails every other probe.
const MAX_OUTAGES: usize = 10_000;

/// The outages of one cluster. They are kept in memory only, so timeouts start again when the controller does.
#[derive(Clone, Debug)]
pub struct Outages {
    /// Nothing is known about the time before this, so all of it counts as an outage.
    known_since: Timestamp,
    /// Oldest first.
    ended: VecDeque<Range<Timestamp>>,
    ongoing_since: Option<Timestamp>,
}

impl Outages {
    pub fn new(known_since: Timestamp) -> Self {
        Self { known_since, ended: VecDeque::new(), ongoing_since: None }
    }

    /// Records a failed probe by the time at which it began.
    pub fn probe_failed(&mut self, began: Timestamp) {
        self.ongoing_since.get_or_insert(began);
    }

    /// Records a successful probe by the time at which it ended.
    pub fn probe_succeeded(&mut self, ended: Timestamp) {
        self.ended.extend(self.ongoing_since.take().map(|began| began..ended));
        if self.ended.len() > MAX_OUTAGES
            && let Some(oldest) = self.ended.pop_front()
        {
            self.known_since = oldest.end;
        }
    }

    /// Returns when the cluster will have been reachable for `timeout` since `start`, unless another outage comes.
    pub fn deadline(&self, start: Timestamp, timeout: SignedDuration) -> Timestamp {
        if self.ongoing_since.is_some() {
            return Timestamp::MAX;
        }
        let start = start.max(self.known_since);
        let since_start = self.ended.iter().rev().take_while(|outage| outage.end > start);
        // An outage has a negative length if the wall clock was set back during it.
        let length = |outage: &Range<Timestamp>| outage.end.duration_since(outage.start.max(start));
        let lost: SignedDuration = since_start.map(length).filter(SignedDuration::is_positive).sum();
        start.checked_add(timeout.saturating_add(lost)).unwrap_or(Timestamp::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn deadline(outages: &Outages, start: i64) -> Timestamp {
        outages.deadline(at(start), SignedDuration::from_secs(100))
    }

    #[test]
    fn a_deadline_moves_by_the_outages_since_its_start() {
        for (ended, start, expected) in [
            (&[][..], 20, 120),
            (&[], 0, 110),
            (&[(30, 40)], 20, 130),
            (&[(30, 40), (50, 90)], 20, 170),
            (&[(30, 40), (50, 90)], 45, 185),
            (&[(30, 40), (50, 90)], 60, 190),
            (&[(30, 40), (50, 90)], 95, 195),
            (&[(50, 30)], 20, 120),
        ] {
            let mut outages = Outages::new(at(10));
            for (began, ended) in ended {
                outages.probe_failed(at(*began));
                outages.probe_failed(at(began + 5));
                assert_eq!(deadline(&outages, start), Timestamp::MAX);
                outages.probe_succeeded(at(*ended));
                outages.probe_succeeded(at(ended + 5));
            }
            assert_eq!(deadline(&outages, start), at(expected), "{ended:?} from {start}");
        }
    }

    #[test]
    fn dropping_the_oldest_outage_never_makes_a_deadline_earlier() {
        let (mut outages, count) = (Outages::new(at(0)), MAX_OUTAGES as i64 + 1);
        for number in 0..count {
            outages.probe_failed(at(number * 20 + 10));
            outages.probe_succeeded(at(number * 20 + 20));
        }
        assert_eq!(outages.ended.len(), MAX_OUTAGES);
        // The 10 s before the dropped outage no longer count.
        assert_eq!(deadline(&outages, 0), at(100 + count * 10 + 10));
    }
}
