use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    decision::Borrower,
    fixtures::{at, parse, resources, seeded},
    pause::Pause,
    reclaim::LeasedPod,
    selector::Selector,
};

fn time(clock: &str) -> Timestamp {
    at(&format!("2027-01-01T{clock}:00Z"))
}

fn cpu(amount: impl std::fmt::Display) -> Resources {
    resources(&format!("cpu={amount}"))
}

fn percent(percent: u8) -> Value {
    json!([{ "resource": "cpu", "percent": percent }])
}

/// A node with 10 CPUs, and no pod slots unless a test gives it some. Each borrower's name is also that of its mount namespace.
#[derive(Default)]
struct Worker {
    policies: Vec<Policy>,
    pauses: Vec<Pause>,
    slots: Resources,
    /// By namespace.
    pods: Vec<(String, Resources)>,
}

impl Worker {
    /// The borrowers are `a`, `b` and so on, oldest first.
    fn lending(specs: impl IntoIterator<Item = Value>) -> Self {
        let policy = |(mut spec, name): (Value, char)| {
            spec["cluster"] = name.to_string().into();
            Policy::read("p", Timestamp::from_second(name as i64).unwrap(), &spec).served_in(&name.to_string())
        };
        Self { policies: specs.into_iter().zip('a'..).map(policy).collect(), ..Self::default() }
    }

    fn running(mut self, pods: &[(&str, u32)]) -> Self {
        self.pods.extend(pods.iter().map(|(namespace, amount)| ((*namespace).to_owned(), cpu(amount))));
        self
    }

    /// The share, and whether the vnode is open.
    fn share(&self, binding: &str, now: Timestamp) -> (Share, bool) {
        let (lender, labels, mut allocatable) = (Lender::new(&self.policies, &self.pauses), BTreeMap::new(), cpu(10));
        allocatable.add(&self.slots);
        let borrower = Borrower { node_selector: &Ok(Selector::default()), is_unbinding: false, has_anchor: true };
        let node = Node { name: "n", labels: &labels, allocatable: &allocatable, is_cordoned: false };
        let decision = lender.evaluate(binding, borrower, Some(node), Default::default(), now);
        let others = self.pods.iter().filter(|(namespace, _)| namespace != binding);
        let others =
            others.map(|(namespace, requests)| Neighbour { namespace, is_marked: namespace == "gone", requests });
        let share = Share::of(&decision, &lender, &Neighbours::sort(&lender, binding, others));
        (share.unwrap(), decision.why_closed().is_none())
    }

    /// Decides at each time with the records of the one before. Each line has the lease, and who goes when.
    fn follow(&self, binding: &str, clocks: &[&str]) -> Vec<String> {
        self.follow_from(&mut Countdown::default(), binding, clocks)
    }

    fn follow_from(&self, recorded: &mut Countdown, binding: &str, clocks: &[&str]) -> Vec<String> {
        let own = self.pods.iter().filter(|(namespace, _)| namespace == binding).zip(0..);
        let pod = |((_, requests), age): (&'_ (String, Resources), i64)| (age, requests.clone());
        let own: Vec<_> = own.map(pod).collect();
        let created = |age: i64| Timestamp::from_second(age).unwrap();
        let pods = own.iter().map(|(age, requests)| LeasedPod {
            key: age.to_string(),
            priority: 0,
            created: created(*age),
            requests,
        });
        let pods = Vec::from_iter(pods);
        let step = |clock: &&str| {
            let (share, now) = (self.share(binding, time(clock)).0, time(clock));
            let excess = share.excess(&pods, *recorded, now);
            assert!(excess.is_none() || share.can_evict(*recorded));
            *recorded = share.countdown(excess.as_ref(), *recorded);
            let going = excess.map(|excess| {
                let told = if excess.notice(now).is_some() { " told" } else { "" };
                format!(", {} at {}{told}", excess.victims.join("+"), excess.due.strftime("%R"))
            });
            format!("{}{}", share.lease.get("cpu").decimal(), going.unwrap_or_default())
        };
        clocks.iter().map(step).collect()
    }
}

#[test]
fn the_younger_gets_its_own_limits_within_what_the_older_leaves() {
    let (most, closed) = (json!({ "resourceLimits": percent(75) }), json!({ "timeWindows": [{ "start": "18:00" }] }));
    let half = || json!({ "resourceLimits": percent(50) });
    for (case, older, pods, expected) in [
        ("percentages add up", half(), &[("owner", 2)][..], ["4", "4"]),
        ("the older comes first", most.clone(), &[("owner", 2), ("b", 4)], ["6", "2"]),
        ("it runs more than its lease", half(), &[("a", 7)], ["5", "3"]),
        ("it is closed", closed.clone(), &[], ["10", "5"]),
        ("it is closed and runs on", closed, &[("a", 8)], ["10", "2"]),
        ("a third has lost its policy", half(), &[("gone", 3)], ["5", "2"]),
    ] {
        let worker = Worker::lending([older, half()]).running(pods);
        assert_eq!(["a", "b"].map(|name| worker.share(name, time("12:00")).0.lease), expected.map(cpu), "{case}");
    }

    let mut worker = Worker::lending([most.clone(), json!({})]);
    worker.pauses.extend(Pause::read(&parse(json!({})), &json!({ "borrower": "a", "until": time("13:00") })));
    assert_eq!(worker.follow("b", &["12:00", "13:00"]), ["10", "2500m"]);
    worker.policies[0] = Policy::read("unserved", Timestamp::MIN, &json!({ "cluster": "a" }));
    assert_eq!(worker.follow("b", &["13:00"]), ["10"]);
}

#[test]
fn a_policy_that_does_not_name_pod_slots_shares_them_as_it_does_cpus() {
    let half = || json!({ "resourceLimits": percent(50) });
    let named = json!({ "resourceLimits": [percent(50)[0], { "resource": "pods", "quantity": 90 }] });
    for (specs, expected) in [
        (vec![half()], &["110"][..]),
        (vec![half(), half()], &["55", "55"]),
        (vec![json!({ "resourceLimits": percent(20) }), half(), json!({})], &["22", "55", "33"]),
        (vec![named, half()], &["90", "20"]),
        (vec![json!({}), half()], &["110", "0"]),
    ] {
        let worker = Worker { slots: resources("pods=110"), ..Worker::lending(specs) };
        let slots = |policy: &Policy| worker.share(policy.binding(), time("12:00")).0.lease.get(PODS).decimal();
        assert_eq!(Vec::from_iter(worker.policies.iter().map(slots)), expected);
    }
}

#[test]
fn a_window_replaces_the_limits_that_it_names_and_the_smallest_lease_wins() {
    let memory = json!({ "resource": "memory", "quantity": "1Gi" });
    let worker = Worker::lending([json!({
        "resourceLimits": [percent(50)[0], memory],
        "timeWindows": [
            { "start": "01:00", "end": "05:59", "resourceLimits": percent(90) },
            { "start": "02:00", "end": "02:59", "resourceLimits": [{ "resource": "CPU", "quantity": 7 }] },
            { "start": "03:00", "end": "03:59" },
            { "start": "07:00", "end": "07:59", "resourceLimits": [{ "resource": "cpu" }] },
        ],
    })]);
    assert_eq!(
        worker.follow("a", &["01:00", "02:00", "03:00", "04:00", "06:00", "07:00"]),
        ["9", "7", "5", "9", "5", "10"]
    );
    let terms = worker.policies[0].terms.as_ref().unwrap();
    assert_eq!(terms.limits_at(time("01:00")).summary(), "memory=1Gi,cpu=/90%");
    assert_eq!(worker.share("a", time("01:30")).0.changes_at, Some(time("02:00")));
}

#[test]
fn a_drop_at_an_edge_evicts_only_what_no_longer_fits_after_notice() {
    let dropping = |more: Value| {
        let mut spec = json!({
            "timeWindows": [{ "end": "11:59" }, { "start": "12:00", "resourceLimits": percent(50) }],
            "gracefulReclaimPeriodSeconds": 60, "reclaimNoticeSeconds": 300,
        });
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        Worker::lending([spec]).running(&[("a", 4), ("a", 4), ("a", 1)])
    };
    for field in ["forceReclaim", "evictOverLease"] {
        let worker = dropping(json!({ field: true }));
        let told = "5, 1 at 12:01 told";
        assert_eq!(worker.follow("a", &["11:55", "11:56", "12:00", "12:05"]), ["10", told, told, told], "{field}");
        assert_eq!(worker.follow("a", &["11:00", "13:00"]), ["10", told], "{field}: nobody looked at the edge");
        assert_eq!(worker.share("a", time("11:00")).0.changes_at, Some(time("11:56")));
    }
    assert_eq!(dropping(json!({})).follow("a", &["11:56", "12:05"]), ["10", "5"]);
    let (forced, mut recorded) = (dropping(json!({ "forceReclaim": true })), Countdown::default());
    forced.follow_from(&mut recorded, "a", &["09:00"]);
    let grown = forced.running(&[("owner", 5)]);
    assert_eq!(grown.follow_from(&mut recorded, "a", &["10:00", "11:00"]), ["5", "5"], "the owner grew");
    let brief = dropping(
        json!({ "forceReclaim": true, "gracefulReclaimPeriodSeconds": 43_200, "reclaimNoticeSeconds": 43_500 }),
    );
    assert_eq!(brief.follow("a", &["11:56"]), ["10"], "the drop is over within the period");
}

#[test]
fn when_an_older_window_opens_the_youngers_excess_goes_after_its_period() {
    let older = json!({ "timeWindows": [{ "start": "12:00" }], "resourceLimits": percent(60) });
    let worker =
        Worker::lending([older, json!({ "gracefulReclaimPeriodSeconds": 120 })]).running(&[("b", 3), ("b", 3)]);
    assert_eq!(worker.follow("b", &["11:59", "12:01", "12:02"]), ["10", "4, 1 at 12:02", "4, 1 at 12:02"]);
    assert_eq!(worker.follow("b", &["12:30"]), ["4, 1 at 12:32"], "the opening was not foreseen");
    let share = worker.share("a", time("12:00")).0;
    assert_eq!((share.lease, share.room), (cpu(6), cpu(4)));
}

#[test]
fn an_edit_that_lowers_the_share_gives_the_notice_and_the_owners_growth_evicts_nothing() {
    let forced = |windows: Value| json!({ "timeWindows": windows, "resourceLimits": percent(50), "forceReclaim": true, "reclaimNoticeSeconds": 300 });
    let (holiday, half) =
        (forced(json!([{ "resourceLimits": percent(90) }])), json!({ "resourceLimits": percent(50) }));
    let closed = json!({ "suspend": true });
    for (case, before, after, owners, expected) in [
        ("a window is removed", vec![holiday.clone()], vec![forced(json!([]))], 0, "5, 1 at 12:06 told"),
        ("the owner grows in it", vec![holiday.clone()], vec![holiday], 5, "4500m"),
        ("the older resumes", vec![closed, json!({})], vec![half.clone(), json!({})], 0, "5, 1 at 12:01"),
    ] {
        let (name, mut recorded) = (if before.len() == 1 { "a" } else { "b" }, Countdown::default());
        let pods = [(name, 4), (name, 4)];
        Worker::lending(before).running(&pods).follow_from(&mut recorded, name, &["12:00"]);
        let worker = Worker::lending(after).running(&pods).running(&[("owner", owners)]);
        assert_eq!(worker.follow_from(&mut recorded, name, &["12:01", "12:03", "12:09"]), [expected; 3], "{case}");
    }
    let (mut recorded, worker) = (Countdown::default(), Worker::lending([half.clone(), half]).running(&[("b", 5)]));
    worker.follow_from(&mut recorded, "b", &["12:00"]);
    assert_eq!(worker.running(&[("owner", 2)]).follow_from(&mut recorded, "b", &["12:01"]), ["4"], "beside an older");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_open_leases_add_up_to_no_more_than_is_free(
        borrowers in prop::collection::vec((0..=100_u8, 0..12_u32, 0..23_u8, 0..=100_u8, 0..3_u32, any::<bool>(), 0..6_u32), 1..5),
        (owners, gone, hour) in (0..12_u32, 0..3_u32, 0..24_u8),
    ) {
        let specs = borrowers.iter().map(|(share, most, start, later, notice, forced, _)| json!({
            "resourceLimits": [{ "resource": "cpu", "percent": share, "quantity": most }],
            "timeWindows": [{ "start": format!("{start}:00"), "end": "17:30" }, { "start": "15:00", "resourceLimits": percent(*later) }],
            "reclaimNoticeSeconds": notice * 3600, "forceReclaim": forced,
        }));
        let names: Vec<_> = ('a'..).take(borrowers.len()).map(String::from).collect();
        let pods: Vec<_> = names.iter().zip(&borrowers).map(|(name, borrower)| (name.as_str(), borrower.6)).collect();
        let worker = Worker::lending(specs).running(&pods).running(&[("owner", owners), ("gone", gone)]);
        let worker = Worker { slots: resources("pods=110"), ..worker };
        let mut left = cpu(10_u32.saturating_sub(owners + gone));
        left.add(&worker.slots);
        for (name, running) in pods {
            let (share, is_open) = worker.share(name, time(&format!("{hour:02}:00")));
            prop_assert!(share.lease.is_within(&left), "{name} has {share:?} of {left:?}");
            let mut taken = cpu(running);
            if is_open {
                taken.raise_to(&share.lease);
            }
            left.subtract(&taken);
        }
    }
}
