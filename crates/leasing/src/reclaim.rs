//! Taking capacity back: when the next forced reclaim is, and which pods go when a lease has shrunk.

use jiff::{SignedDuration, Timestamp};

use crate::{
    Resources,
    admission::{self, Fit, Occupancy},
    policy::Terms,
    schedule::Schedule,
};

/// The first eviction that a closed stretch of the schedule lasts long enough for. None comes before `earliest`.
pub(crate) fn next_reclaim(
    schedule: &Schedule,
    period: SignedDuration,
    closed_since: Option<Timestamp>,
    earliest: Timestamp,
    now: Timestamp,
) -> Option<Timestamp> {
    let mut search = schedule.search_from(now.max(earliest));
    let mut closes =
        if schedule.is_open(now) { schedule.next_transition(now)? } else { closed_since.unwrap_or(now).min(now) };
    loop {
        let due = closes.checked_add(period).ok()?.max(earliest);
        let Some(reopens) = schedule.next_transition(closes.max(now)).filter(|reopens| *reopens <= due) else {
            return Some(due);
        };
        let from = search.skip_repeats(reopens)?;
        closes = if schedule.is_open(from) { schedule.next_transition(from)? } else { from };
    }
}

impl Terms {
    /// When running pods are next evicted because a window has ended. `closed_since` is used only outside the windows.
    pub fn next_reclaim(&self, closed_since: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        next_reclaim(&self.schedule, self.reclaim_after?, closed_since, Timestamp::MIN, now)
    }

    /// When the notice of the next reclaim begins, and that reclaim.
    pub fn next_notice(&self, closed_since: Option<Timestamp>, now: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let (notice, reclaim) = (self.notice?, self.next_reclaim(closed_since, now)?);
        Some((reclaim.checked_sub(notice).ok()?, reclaim))
    }
}

/// A pod that uses a part of a lease, and is not terminating.
#[derive(Clone, Debug)]
pub struct LeasedPod<'a> {
    pub key: String,
    pub priority: i64,
    pub created: Timestamp,
    pub requests: &'a Resources,
}

#[deprecated(note = "use `LeasedPod`")]
pub type Tenant<'a> = LeasedPod<'a>;

/// The keys of the pods that must go for the rest to fit. The most important and oldest are kept first.
///
/// No pod is evicted that could have stayed, and evicting one of them does not change the result for the others.
pub fn over_lease(mut pods: Vec<LeasedPod>, lease: &Resources) -> Vec<String> {
    pods.sort_by(|a, b| (b.priority, a.created, &a.key).cmp(&(a.priority, b.created, &b.key)));
    let (mut kept, mut victims) = (Occupancy::default(), Vec::new());
    for pod in pods {
        match admission::fit(pod.requests, lease, &kept) {
            Fit::Now => kept.staying.add(pod.requests),
            _ => victims.push(pod.key),
        }
    }
    victims
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, policy, resources, seeded};

    #[test]
    fn a_gap_shorter_than_the_period_reclaims_nothing() {
        let windows = json!([{ "start": "08:00", "end": "11:59" }, { "start": "13:00", "end": "17:59" }]);
        let time = |clock: &str| at(&format!("2027-01-01T{clock}:00Z"));
        for (force, period, closed_since, now, expected) in [
            (true, 0, None, "09:00", Some("12:00")),
            (true, 3540, None, "09:00", Some("12:59")),
            (true, 3600, None, "09:00", Some("19:00")),
            (true, 3600, Some("12:00"), "12:30", Some("19:00")),
            (true, 60, Some("12:00"), "12:30", Some("12:01")),
            (true, 60, None, "12:30", Some("12:31")),
            (true, 86_400, None, "09:00", None),
            (false, 0, None, "09:00", None),
        ] {
            let spec = json!({ "timeWindows": windows, "forceReclaim": force, "gracefulReclaimPeriodSeconds": period });
            let next = policy("p", 1, spec).terms.unwrap().next_reclaim(closed_since.map(time), time(now));
            assert_eq!(next, expected.map(time), "{force} {period} {now}");
        }
    }

    #[test]
    fn a_distant_blackout_is_the_next_reclaim_after_years_of_short_gaps() {
        let spec = json!({
            "forceReclaim": true, "gracefulReclaimPeriodSeconds": 7200,
            "blackouts": [{ "start": "23:30", "end": "00:29" }, { "dates": ["2127-06-01"] }],
        });
        let terms = policy("p", 1, spec).terms.unwrap();
        assert_eq!(terms.next_reclaim(None, at("2027-01-01T12:00:00Z")), Some(at("2127-06-01T01:30:00Z")));
        assert_eq!(terms.next_reclaim(None, at("2127-06-02T12:00:00Z")), None);
    }

    fn leased_pods(pods: &[(i64, Resources)]) -> Vec<LeasedPod<'_>> {
        let age = |index: usize| Timestamp::from_second(index as i64).unwrap();
        let numbered = pods.iter().enumerate();
        numbered
            .map(|(index, (priority, requests))| LeasedPod {
                key: index.to_string(),
                priority: *priority,
                created: age(index),
                requests,
            })
            .collect()
    }

    #[test]
    fn the_least_important_and_newest_go_and_only_if_that_helps() {
        for (pods, lease, expected) in [
            (vec![(0, "cpu=1"), (0, "cpu=1")], "cpu=2", vec![]),
            (vec![(0, "cpu=1"), (0, "cpu=1"), (0, "cpu=1")], "cpu=2", vec!["2"]),
            (vec![(0, "cpu=1"), (5, "cpu=1"), (5, "cpu=1")], "cpu=2", vec!["0"]),
            (vec![(9, "cpu=8"), (5, "cpu=5"), (0, "cpu=1")], "cpu=10", vec!["1"]),
            (vec![(9, "cpu=1,gpu=1"), (0, "cpu=1")], "cpu=2", vec!["0"]),
        ] {
            let pods: Vec<_> = pods.into_iter().map(|(priority, requests)| (priority, resources(requests))).collect();
            assert_eq!(over_lease(leased_pods(&pods), &resources(lease)), expected, "{pods:?} {lease}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_rest_fit_no_victim_would_and_the_order_of_evictions_does_not_matter(
            pods in prop::collection::vec((0..3_i64, 0..5_u8, 0..5_u8), 0..10),
            lease in (0..15_u8, 0..15_u8),
        ) {
            let amounts = |cpu, memory| resources(&format!("cpu={cpu},memory={memory}"));
            let pods: Vec<_> = pods.into_iter().map(|(priority, cpu, memory)| (priority, amounts(cpu, memory))).collect();
            let (all, lease) = (leased_pods(&pods), amounts(lease.0, lease.1));
            let victims = over_lease(all.clone(), &lease);
            let mut kept = Occupancy::default();
            all.iter().filter(|pod| !victims.contains(&pod.key)).for_each(|pod| kept.staying.add(pod.requests));
            prop_assert!(kept.staying.iter().all(|(name, amount)| amount <= lease.get(name)));
            for victim in all.iter().filter(|pod| victims.contains(&pod.key)) {
                prop_assert_ne!(admission::fit(victim.requests, &lease, &kept), Fit::Now);
                let rest = all.iter().filter(|pod| pod.key != victim.key).cloned().collect();
                let others: Vec<_> = victims.iter().filter(|key| **key != victim.key).cloned().collect();
                prop_assert_eq!(over_lease(rest, &lease), others);
            }
        }
    }
}
