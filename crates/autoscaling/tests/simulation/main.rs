//! Runs the plan against a simulated cluster. Each tick also checks that no group passes its maximum or loses a busy machine.

#![cfg(test)]

mod borrowers;
mod seeded;
mod world;

use kubeocean_autoscaling::{Cordon, MachineState, Party, Reason, Workloads};

use crate::world::{Job, Pool, SCALE_DOWN_MINUTES, World};

fn job(cpu: u32) -> Job {
    Job { cpu, ..Job::default() }
}

#[test]
fn a_group_grows_from_zero_once_and_shrinks_only_after_its_nodes_have_stayed_empty() {
    let mut world = World::new(1, [Pool::new("a", 4, 10)]);
    let pods = world.submit(7, job(2));
    world.tick();
    assert_eq!(world.sizes(), [0], "the scheduler has not had its chance yet");
    world.run(10);
    assert_eq!((world.waiting(), world.pools[0].bought, world.pools[0].reason), (0, 4, Reason::Steady));
    world.end(pods);
    world.run(SCALE_DOWN_MINUTES - 1);
    assert_eq!((world.sizes(), world.pools[0].reason), (vec![4], Reason::MachinesUnneeded));
    world.run(2);
    assert_eq!((world.sizes(), world.pools[0].group.machines.len()), (vec![0], 0));
}

#[test]
fn the_minimum_and_the_maximum_hold() {
    let mut world = World::new(1, [Pool::new("a", 4, 5).with(|pool| pool.group.min = 2)]);
    world.run(30);
    assert_eq!(world.sizes(), [2]);
    let pods = world.submit(9, job(4));
    world.run(10);
    assert_eq!((world.sizes(), world.waiting(), world.pools[0].reason), (vec![5], 4, Reason::AtMaximum));
    world.end(pods);
    world.run(30);
    assert_eq!((world.sizes(), world.pools[0].bought), (vec![2], 5));
}

#[test]
fn a_held_machine_stays_and_a_paused_group_neither_grows_nor_shrinks() {
    let mut world = World::new(1, [Pool::new("a", 4, 5), Pool::new("b", 4, 5)]);
    let pods = world.submit(3, job(4));
    world.run(10);
    world.end(pods);
    world.pools[0].group.is_paused = true;
    let pods = world.submit(4, job(4));
    world.run(10);
    world.end(pods);
    world.run(30);
    assert_eq!((world.sizes(), world.pools[1].bought, world.pools[0].reason), (vec![3, 0], 1, Reason::Paused));
    (world.pools[0].group.is_paused, world.pools[0].group.machines[2].is_held) = (false, true);
    world.run(1);
    assert!(matches!(&world.pools[0].group.machines[..], [only] if only.is_held));
}

#[test]
fn a_node_that_is_cordoned_for_removal_is_used_again_before_another_is_added() {
    let mut world = World::new(1, [Pool::new("a", 4, 5)]);
    world.submit(1, Job { minutes: 1, ..job(4) });
    while world.pools[0].group.machines.first().is_none_or(|machine| machine.cordon == Cordon::None) {
        world.tick();
    }
    world.submit(1, job(4));
    world.run(1);
    assert_eq!((world.waiting(), world.pools[0].bought), (0, 1));
}

#[test]
fn each_pod_counts_for_the_first_group_that_it_fits() {
    let mut world = World::new(1, [Pool::new("small", 2, 2), Pool::new("large", 8, 9), Pool::new("spare", 8, 9)]);
    world.submit(1, job(8));
    world.submit(6, job(2));
    world.submit(1, job(9));
    world.tick();
    world.run(1);
    assert_eq!(world.sizes(), [2, 2, 0]);
    world.run(20);
    assert_eq!(world.pools[2].reason, Reason::PodsDoNotFit);
}

#[test]
fn a_group_that_does_not_know_its_nodes_adds_one_and_then_the_rest() {
    let mut world = World::new(1, [Pool::new("a", 4, 50)]);
    let measured = world.pools[0].group.rooms.insert(Party::Owner, None).unwrap();
    world.submit(40, job(2));
    while world.waiting() == 40 {
        world.tick();
    }
    assert_eq!(world.sizes(), [1]);
    world.pools[0].group.rooms.insert(Party::Owner, measured);
    world.run(10);
    assert_eq!((world.waiting(), world.pools[0].bought), (0, 20));
}

#[test]
fn pods_that_never_fit_cost_each_group_one_machine_once() {
    for (count, is_unsure) in [(1, false), (1, true), (200, true)] {
        let mut world = World::new(1, [Pool::new("a", 4, 50), Pool::new("b", 4, 50)]);
        world.restart_rate = 0.001;
        world.submit(count, Job { is_unsure, never_fits: true, ..job(4) });
        world.run(24 * 60);
        for pool in &world.pools {
            assert_eq!((pool.bought, pool.group.size, pool.reason), (1, 0, Reason::PodsRefused), "{count} {is_unsure}");
        }
        world.submit(2, job(4));
        world.run(10);
        assert_eq!((world.waiting(), world.sizes()), (count, vec![2, 0]), "other pods still count");
    }
}

#[test]
fn a_pod_that_never_fits_also_stops_counting_where_other_pods_take_every_new_node() {
    for count in [1, 200] {
        let mut world = World::new(1, [Pool::new("a", 4, 50)]);
        world.submit(count, Job { is_unsure: true, never_fits: true, ..job(4) });
        for _ in 0..6 * 60 * 12 {
            // These have other nodes to go to, so they never wait.
            if world.pools[0]
                .group
                .machines
                .iter()
                .any(|it| (it.state, it.workloads) == (MachineState::Ready, Workloads::None))
            {
                world.submit(1, job(1));
            }
            world.tick();
        }
        assert_eq!((world.pools[0].bought, world.pools[0].reason), (2, Reason::PodsRefused));
    }
}

#[test]
fn refused_pods_count_again_once_one_of_them_has_been_placed() {
    let mut world = World::new(1, [Pool::new("a", 4, 50).with(|pool| pool.group.min = 1)]);
    let pods = world.submit(3, Job { is_unsure: true, never_fits: true, ..job(4) });
    world.run(60);
    assert_eq!((world.sizes(), world.pools[0].reason), (vec![1], Reason::PodsRefused));
    world.jobs[pods].never_fits = false;
    world.run(20);
    assert_eq!((world.sizes(), world.waiting()), (vec![3], 0));
}

#[test]
fn pods_with_unchecked_rules_get_more_machines_as_the_first_are_used() {
    let mut world = World::new(1, [Pool::new("a", 8, 50)]);
    world.submit(30, Job { is_unsure: true, is_one_per_node: true, ..job(1) });
    world.tick();
    (0..6).for_each(|_| world.tick());
    assert_eq!((world.sizes(), world.pools[0].reason), (vec![1], Reason::GrowingCautiously));
    // One after the other, they would take well over an hour.
    world.run(35);
    assert_eq!((world.waiting(), world.pools[0].bought), (0, 30));
}

#[test]
fn an_exhausted_pool_hands_over_to_the_next_group() {
    let mut world = World::new(1, [Pool::new("a", 4, 10).with(|pool| pool.hosts = 2), Pool::new("b", 4, 10)]);
    world.submit(5, job(4));
    world.run(6);
    assert_eq!((world.waiting(), world.sizes(), world.pools[1].bought), (0, vec![2, 3], 3));
}

#[test]
fn a_group_whose_joins_all_fail_hands_over_too() {
    let mut world = World::new(1, [Pool::new("a", 4, 10).with(|pool| pool.failure_rate = 1.0), Pool::new("b", 4, 10)]);
    world.submit(3, job(4));
    world.run(20);
    assert_eq!((world.waiting(), world.sizes(), world.pools[1].bought), (0, vec![0, 3], 3));
}

#[test]
fn with_every_pool_exhausted_the_groups_wait_calmly_and_take_the_first_free_host() {
    let empty = |name| Pool::new(name, 4, 10).with(|pool| pool.hosts = 0);
    let mut world = World::new(1, [empty("a"), empty("b")]);
    world.submit(1, job(4));
    let mut changes = 0;
    for _ in 0..60 * 12 {
        let before = world.sizes();
        world.tick();
        changes += usize::from(world.sizes() != before);
    }
    assert!(changes <= 14, "{changes} changes in an hour");
    assert!(world.pools.iter().any(|pool| pool.reason == Reason::NotDelivering));
    world.pools[1].hosts = 1;
    world.run(16);
    assert_eq!((world.waiting(), world.sizes()), (0, vec![0, 1]));
}
