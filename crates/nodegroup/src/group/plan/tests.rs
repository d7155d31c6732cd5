use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{settings::HealthRules, worker::pods::Load};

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
    }
}

/// Machines from oldest to newest, each named by words such as `old-held`. Without any, one is Ready and has pods.
fn members(names: &str) -> Vec<Member> {
    let member = |(age, name): (usize, &str)| {
        let has = |word: &str| name.split('-').any(|part| part == word);
        let lives = [
            ("joining", Life::Joining),
            ("failed", Life::Failed),
            ("sick", Life::Unhealthy(at(NOW + 5))),
            ("dead", Life::Unhealthy(at(NOW))),
            ("leaving", Life::Leaving),
            ("quarantined", Life::Quarantined),
        ];
        let loads = [("empty", Load::Empty), ("leased", Load::OnlyLeased)];
        Member {
            name: name.to_owned(),
            created: at(age as i64),
            life: lives.into_iter().find(|(word, _)| has(word)).map_or(Life::Ready, |(_, life)| life),
            has_joined: !has("joining") && !has("failed"),
            is_outdated: has("old"),
            is_held: has("held"),
            is_marked: has("marked"),
            load: loads.into_iter().find(|(word, _)| has(word)).map_or(Load::Owned, |(_, load)| load),
            ..Member::default()
        }
    };
    names.split_whitespace().enumerate().map(member).collect()
}

fn remove(cause: Cause, names: &str) -> Plan {
    Plan::Remove(cause, names.split(' ').map(str::to_owned).collect())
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
    let all = members("marked empty joining older leased sick newer held");
    let expected = remove(Cause::ScaleDown, "marked joining sick empty leased newer older");
    assert_eq!(plan(&all, &settings(0, 1, 0), None, at(NOW)), expected);
}

#[test]
fn each_situation_has_its_step() {
    const IDLE: Plan = Plan::Wait(None);
    for (names, (count, surge, unavailable), expected) in [
        ("", (5, 1, 0), Plan::Create(5)),
        ("a joining", (2, 1, 0), IDLE),
        ("a leaving b-leaving quarantined", (3, 0, 1), Plan::Create(2)),
        ("a failed", (2, 1, 0), remove(Cause::JoinFailed, "failed")),
        ("a failed-held", (2, 1, 0), IDLE),
        // Rollouts.
        ("a-old b-old", (2, 1, 0), Plan::Create(1)),
        ("a-old b-old joining", (2, 1, 0), IDLE),
        ("a-old b-old c", (2, 1, 0), remove(Cause::Rollout, "b-old")),
        ("a-old b-old-leaving c", (2, 1, 0), IDLE),
        ("a-old b-old-quarantined c", (2, 1, 0), Plan::Create(1)),
        ("a-old b-old", (2, 0, 1), remove(Cause::Rollout, "b-old")),
        ("a-old b-old-leaving", (2, 0, 1), IDLE),
        ("a-old-held b", (2, 1, 0), IDLE),
        ("a b old-joining", (2, 1, 0), remove(Cause::Rollout, "old-joining")),
        ("a-old-sick b-old-sick", (2, 1, 0), Plan::Create(1)),
        ("a-old-sick b-old-marked c", (2, 1, 0), remove(Cause::Rollout, "a-old-sick")),
        ("a-old b-old c-old", (1, 1, 0), remove(Cause::ScaleDown, "c-old b-old")),
        // Repairs.
        ("a sick", (2, 1, 0), Plan::Wait(Some(at(NOW + 5)))),
        ("a a-dead b-dead", (3, 1, 0), remove(Cause::Repair, "a-dead")),
        ("a dead joining", (3, 1, 0), IDLE),
        ("a dead leaving", (2, 1, 0), IDLE),
        ("a dead quarantined", (2, 1, 0), remove(Cause::Repair, "dead")),
        ("a dead-held", (2, 1, 0), IDLE),
        ("dead a-sick b-sick", (3, 1, 0), Plan::WithholdRepairs { unhealthy: 3 }),
    ] {
        assert_eq!(plan(&members(names), &settings(count, surge, unavailable), None, at(NOW)), expected, "{names}");
    }
    assert_eq!(plan(&members("dead"), &Settings { max_unhealthy: None, ..settings(1, 1, 0) }, None, at(NOW)), IDLE);
}

#[test]
fn a_failure_halts_the_rollout_and_delays_the_next_try() {
    let (all, settings) = (members("a-old b-old"), settings(2, 1, 1));
    assert_eq!(plan(&all, &settings, None, at(NOW)), remove(Cause::Rollout, "b-old"));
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
        let next = failure(Some(&failed(0, 4)), &members(names), count, hash, at(NOW));
        assert_eq!(next.map(|next| next.count), expected, "{names}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Machines finish joining and leaving in any order. With `is_broken`, every new one fails.
    #[test]
    fn a_rollout_keeps_its_budgets_and_ends(
        count in 1..8_usize, surge in 0..4_usize, unavailable in 0..4_usize, is_broken: bool, order in any::<[usize; 32]>(),
    ) {
        let settings = settings(count, surge, unavailable.max(usize::from(surge == 0)));
        let mut all = members(&(0..count).map(|number| format!("{number}-old ")).collect::<String>());
        let mut last = None;
        for step in 0..200 {
            let now = at(NOW * (step as i64 + 1));
            last = failure(last.as_ref(), &all, count, "t", now);
            match plan(&all, &settings, last.as_ref(), now) {
                Plan::Create(missing) => all.extend((0..missing).map(|number| Member {
                    name: format!("{step}.{number}"), created: now, ..Member::default()
                })),
                Plan::Remove(_, names) => {
                    all.iter_mut().filter(|member| names.contains(&member.name)).for_each(|member| member.life = Life::Leaving);
                }
                _ => {
                    let busy: Vec<_> = (0..all.len()).filter(|index| !all[*index].is_ready()).collect();
                    match busy.get(order[step % 32] % busy.len().max(1)).map(|index| (*index, all[*index].life)) {
                        Some((index, Life::Leaving)) => _ = all.remove(index),
                        Some((index, _)) if is_broken => all[index].life = Life::Failed,
                        Some((index, _)) => (all[index].life, all[index].has_joined) = (Life::Ready, true),
                        None => {}
                    }
                }
            }
            prop_assert!(all.iter().filter(|member| member.is_ready()).count() + settings.max_unavailable >= count);
            prop_assert!(all.iter().filter(|member| member.is_staying() || member.is_outdated).count() <= count + surge);
        }
        prop_assert!(is_broken || all.len() == count && all.iter().all(|member| member.is_ready() && !member.is_outdated));
    }
}
