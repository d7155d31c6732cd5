//! A borrower's pods add machines within the owner's cap.

use kubeocean_autoscaling::{Cordon, Party, Reason, Workloads};

use crate::{
    job,
    world::{Job, Pool, SCALE_DOWN_MINUTES, World, borrower},
};

fn lending(cap: usize) -> World {
    let pool = Pool::new("a", 4, 20).open_to(borrower("x")).open_to(borrower("y"));
    World::new(1, [pool.with(|pool| pool.group.borrowed_max = cap)])
}

fn leased(name: &str, cpu: u32) -> Job {
    Job { party: borrower(name), ..job(cpu) }
}

#[test]
fn a_borrower_gets_what_its_pods_need_although_its_counts_lag() {
    let mut world = lending(10);
    world.submit(9, leased("x", 2));
    world.run(30);
    assert_eq!((world.waiting(), world.pools[0].bought, world.pools[0].group.borrowed), (0, 5, 5));
}

#[test]
fn the_cap_is_for_all_borrowers_together_and_leaves_the_owner_the_rest() {
    let mut world = lending(3);
    world.submit(1000, leased("x", 4));
    world.submit(1000, leased("y", 1));
    world.run(30);
    assert_eq!((world.pools[0].peak, world.pools[0].reason), (3, Reason::AtBorrowedMaximum));
    world.submit(2, job(4));
    world.run(1);
    assert_eq!(world.sizes(), [5]);
}

#[test]
fn the_owners_pods_on_borrowed_machines_make_no_room_under_the_cap() {
    let mut world = lending(2);
    world.submit(1000, leased("x", 3));
    for _ in 0..6 {
        world.run(10);
        // It fits beside a leased pod, so it is never unschedulable while a machine is without one like it.
        if world.pools[0].group.machines.iter().any(|it| it.workloads != Workloads::Owned) {
            world.submit(1, job(1));
        }
    }
    assert_eq!(world.pools[0].bought, 2);
}

#[test]
fn the_machines_go_when_the_window_has_closed_and_the_pods_have_left() {
    let mut world = lending(3);
    let pods = world.submit(2, leased("x", 4));
    world.run(10);
    world.submit(50, leased("x", 4));
    world.pools[0].group.rooms.retain(|party, _| *party == Party::Owner);
    world.run(60);
    assert_eq!(world.sizes(), [2], "leased pods keep their nodes");
    world.end(pods);
    world.run(SCALE_DOWN_MINUTES + 1);
    assert_eq!((world.sizes(), world.pools[0].group.borrowed, world.pools[0].bought), (vec![0], 0, 2));
}

#[test]
fn a_stream_of_leased_pods_keeps_no_more_of_the_owners_machines_than_the_cap() {
    for cap in [0, 2] {
        let mut world = lending(cap);
        let own = world.submit(8, job(4));
        world.run(10);
        world.end(own);
        world.submit(5000, Job { minutes: 7, ..leased("x", 1) });
        world.run(SCALE_DOWN_MINUTES + 9);
        assert_eq!((world.sizes(), world.pools[0].bought), (vec![cap], 8));
    }
}

#[test]
fn at_the_maximum_the_owner_gets_back_the_nodes_that_were_cordoned_under_leased_pods() {
    let mut world = lending(0);
    world.pools[0].group.max = 1;
    let own = world.submit(1, job(4));
    world.run(10);
    world.end(own);
    world.submit(1, leased("x", 1));
    world.run(SCALE_DOWN_MINUTES + 1);
    assert!(matches!(world.pools[0].group.machines[0].cordon, Cordon::Ours(_)));
    world.submit(1, job(3));
    world.run(1);
    assert_eq!(world.waiting(), 0);
}
