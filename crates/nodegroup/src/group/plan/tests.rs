use kubeocean_autoscaling::Workloads;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::settings::HealthRules;

const NOW: i64 = 1000;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn settings(count: usize, max_surge: usize, max_unavailable: usize) -> Settings {
    Settings {
        count,
        max_surge,
        max_unavailable,
        join_timeout: SignedDuration::ZERO,
        drain_timeout: None,
        health: HealthRules::default(),
        max_unhealthy: Some(2),
        scaling: None,
    }
}

/// Returns machines from oldest to newest. Words in a name, as in `old-held`, set fields. By default a machine is
/// Ready, up to date, and runs pods of the owner.
fn machines(names: &str) -> Vec<MachineSnapshot> {
    let machine = |(age, name): (usize, &str)| {
        let has = |word: &str| name.split('-').any(|part| part == word);
        let states = [
            ("joining", MachineHealth::Joining),
            ("failed", MachineHealth::Failed),
            ("unhealthy", MachineHealth::Unhealthy(at(NOW + 5))),
            ("overdue", MachineHealth::Unhealthy(at(NOW))),
            ("deleting", MachineHealth::Deleting),
            ("quarantined", MachineHealth::Quarantined),
        ];
        let all_workloads = [("empty", Workloads::None), ("leased", Workloads::OnlyLeased)];
        MachineSnapshot {
            name: name.to_owned(),
            created: at(age as i64),
            health: states.into_iter().find(|(word, _)| has(word)).map_or(MachineHealth::Ready, |(_, health)| health),
            has_joined: !has("joining") && !has("failed"),
            is_outdated: has("old"),
            is_held: has("held"),
            remove_first: has("marked"),
            workloads: all_workloads
                .into_iter()
                .find(|(word, _)| has(word))
                .map_or(Workloads::Owned, |(_, workloads)| workloads),
            ..MachineSnapshot::default()
        }
    };
    names.split_whitespace().enumerate().map(machine).collect()
}

fn remove(reason: RemovalReason, names: &str) -> Plan {
    Plan::Remove(reason, names.split(' ').map(str::to_owned).collect())
}

fn failed(second: i64, count: u32) -> Failure {
    Failure {
        machine: "failed".into(),
        message: String::new(),
        time: Time(at(second)),
        count,
        template_hash: "t".into(),
    }
}

#[test]
fn shrinking_takes_machines_in_the_documented_order() {
    let all = machines("marked empty joining older leased unhealthy newer held");
    let expected = remove(RemovalReason::ScaleDown, "marked joining unhealthy empty leased newer older");
    assert_eq!(plan(&all, &settings(0, 1, 0), None, at(NOW)), expected);
}

#[test]
fn each_situation_has_its_step() {
    const IDLE: Plan = Plan::Wait(None);
    for (names, (count, surge, unavailable), expected) in [
        ("", (5, 1, 0), Plan::Create(5)),
        ("a joining", (2, 1, 0), IDLE),
        ("a deleting b-deleting quarantined", (3, 0, 1), Plan::Create(2)),
        ("a failed", (2, 1, 0), remove(RemovalReason::JoinFailed, "failed")),
        ("a failed-held", (2, 1, 0), IDLE),
        // Rollouts.
        ("a-old b-old", (2, 1, 0), Plan::Create(1)),
        ("a-old b-old joining", (2, 1, 0), IDLE),
        ("a-old b-old c", (2, 1, 0), remove(RemovalReason::Rollout, "b-old")),
        ("a-old b-old-deleting c", (2, 1, 0), IDLE),
        ("a-old b-old-quarantined c", (2, 1, 0), Plan::Create(1)),
        ("a-old b-old", (2, 0, 1), remove(RemovalReason::Rollout, "b-old")),
        ("a-old b-old-deleting", (2, 0, 1), IDLE),
        ("a-old-held b", (2, 1, 0), IDLE),
        ("a b old-joining", (2, 1, 0), remove(RemovalReason::Rollout, "old-joining")),
        ("a-old-unhealthy b-old-unhealthy", (2, 1, 0), Plan::Create(1)),
        ("a-old-unhealthy b-old-marked c", (2, 1, 0), remove(RemovalReason::Rollout, "a-old-unhealthy")),
        ("a-old b-old c-old", (1, 1, 0), remove(RemovalReason::ScaleDown, "c-old b-old")),
        // Repairs.
        ("a unhealthy", (2, 1, 0), Plan::Wait(Some(at(NOW + 5)))),
        ("a a-overdue b-overdue", (3, 1, 0), remove(RemovalReason::Repair, "a-overdue")),
        ("a overdue joining", (3, 1, 0), IDLE),
        ("a overdue deleting", (2, 1, 0), IDLE),
        ("a overdue quarantined", (2, 1, 0), remove(RemovalReason::Repair, "overdue")),
        ("a overdue-held", (2, 1, 0), IDLE),
        ("overdue a-unhealthy b-unhealthy", (3, 1, 0), Plan::StopRepairs { unhealthy: 3 }),
    ] {
        assert_eq!(plan(&machines(names), &settings(count, surge, unavailable), None, at(NOW)), expected, "{names}");
    }
    assert_eq!(plan(&machines("overdue"), &Settings { max_unhealthy: None, ..settings(1, 1, 0) }, None, at(NOW)), IDLE);
}

#[test]
fn a_failure_halts_the_rollout_and_delays_the_next_try() {
    let (all, settings) = (machines("a-old b-old"), settings(2, 1, 1));
    assert_eq!(plan(&all, &settings, None, at(NOW)), remove(RemovalReason::Rollout, "b-old"));
    assert_eq!(plan(&all, &settings, Some(&failed(NOW - 5, 1)), at(NOW)), Plan::Wait(Some(at(NOW + 5))));
    assert_eq!(plan(&all, &settings, Some(&failed(NOW - 10, 1)), at(NOW)), Plan::Create(1));
    assert_eq!([1, 2, 6, 7, u32::MAX].map(|count| retry_time(&failed(0, count)).as_second()), [10, 20, 320, 600, 600]);
}

#[test]
fn a_failure_counts_once_and_lasts_until_a_later_machine_works_or_the_template_changes() {
    for (names, count, hash, expected) in [
        ("failed", 3, "t", Some(4)),
        ("a-failed", 3, "t", Some(5)),
        ("a-failed", 3, "new", Some(1)),
        ("a joining", 3, "t", Some(4)),
        ("joining b", 3, "t", None),
        ("a", 1, "t", None),
        ("old-failed", 3, "new", None),
    ] {
        let next = last_failure(Some(&failed(0, 4)), &machines(names), count, hash, at(NOW));
        assert_eq!(next.map(|next| next.count), expected, "{names}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Machines finish joining and deleting in any order. With `is_broken`, every new one fails.
    #[test]
    fn a_rollout_keeps_its_budgets_and_ends(
        count in 1..8_usize, surge in 0..4_usize, unavailable in 0..4_usize, is_broken: bool, order in any::<[usize; 32]>(),
    ) {
        let settings = settings(count, surge, unavailable.max(usize::from(surge == 0)));
        let mut all = machines(&(0..count).map(|number| format!("{number}-old ")).collect::<String>());
        let mut last = None;
        for step in 0..200 {
            let now = at(NOW * (step as i64 + 1));
            last = last_failure(last.as_ref(), &all, count, "t", now);
            match plan(&all, &settings, last.as_ref(), now) {
                Plan::Create(missing) => all.extend((0..missing).map(|number| MachineSnapshot {
                    name: format!("{step}.{number}"), created: now, ..MachineSnapshot::default()
                })),
                Plan::Remove(_, names) => {
                    all.iter_mut().filter(|machine| names.contains(&machine.name)).for_each(|machine| machine.health = MachineHealth::Deleting);
                }
                _ => {
                    let busy: Vec<_> = (0..all.len()).filter(|index| !all[*index].is_ready()).collect();
                    match busy.get(order[step % 32] % busy.len().max(1)).map(|index| (*index, all[*index].health)) {
                        Some((index, MachineHealth::Deleting)) => _ = all.remove(index),
                        Some((index, _)) if is_broken => all[index].health = MachineHealth::Failed,
                        Some((index, _)) => (all[index].health, all[index].has_joined) = (MachineHealth::Ready, true),
                        None => {}
                    }
                }
            }
            prop_assert!(all.iter().filter(|machine| machine.is_ready()).count() + settings.max_unavailable >= count);
            prop_assert!(all.iter().filter(|machine| machine.is_active() || machine.is_outdated).count() <= count + surge);
        }
        prop_assert!(is_broken || all.len() == count && all.iter().all(|machine| machine.is_ready() && !machine.is_outdated));
    }
}
