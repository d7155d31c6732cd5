//! Random arrivals, failed joins and restarts. A failure names its seed.

use kubeocean_autoscaling::Party;

use crate::{
    job,
    world::{Job, Pool, SCALE_DOWN_MINUTES, World, borrower},
};

const SEEDS: u64 = 100;

#[test]
fn equal_pods_get_at_most_one_machine_more_than_the_best_packing() {
    for seed in 0..SEEDS {
        let mut random = fastrand::Rng::with_seed(seed);
        let (node, party) = (random.u32(2..=16), if random.bool() { Party::Owner } else { borrower("x") });
        let pool = Pool::new("a", node, 100).open_to(party.clone()).with(|pool| {
            (pool.failure_rate, pool.group.borrowed_max) = (0.25, 100);
        });
        let (mut world, cpu, mut pods) = (World::new(seed, [pool]), random.u32(1..=node), 0);
        world.restart_rate = 0.01;
        for _ in 0..random.usize(1..=8) {
            let count = random.usize(1..=8);
            world.submit(count, Job { party: party.clone(), ..job(cpu) });
            pods += count;
            (0..random.usize(0..60)).for_each(|_| world.tick());
        }
        world.run(45);
        let best = pods.div_ceil((node / cpu) as usize);
        assert_eq!(world.waiting(), 0, "seed {seed}");
        assert!(world.pools[0].peak <= best + 1, "seed {seed}: {} machines for {best}", world.pools[0].peak);
    }
}

#[test]
fn mixed_pods_all_run_and_the_groups_settle_at_their_minimum() {
    for seed in 0..SEEDS {
        let mut random = fastrand::Rng::with_seed(seed);
        let pools = ["a", "b", "c"].map(|name| {
            Pool::new(name, random.u32(4..=8), random.usize(2..=6)).open_to(borrower("x")).with(|pool| {
                (pool.group.min, pool.group.borrowed_max) = (random.usize(0..=1), random.usize(1..=2));
                (pool.hosts, pool.failure_rate) = (random.usize(1..=6), random.f64() / 3.0);
            })
        });
        let mut world = World::new(seed, pools);
        world.restart_rate = 0.005;
        world.submit(random.usize(0..3), Job { never_fits: true, is_unsure: random.bool(), ..job(2) });
        let hopeless = world.waiting();
        for _ in 0..10 {
            let party = if random.bool() { Party::Owner } else { borrower("x") };
            let pods =
                Job { party, minutes: random.i64(1..15), is_unsure: random.u8(..4) == 0, ..job(random.u32(1..=4)) };
            world.submit(random.usize(1..=6), pods);
            world.run(random.i64(0..8));
        }
        world.run(90);
        world.restart_rate = 0.0;
        world.run(8 * SCALE_DOWN_MINUTES);
        let state = |world: &World| Vec::from_iter(world.pools.iter().map(|pool| (pool.group.size, pool.bought)));
        let settled = state(&world);
        world.run(30);
        assert_eq!((world.waiting(), state(&world)), (hopeless, settled), "seed {seed}");
        assert_eq!(world.sizes(), Vec::from_iter(world.pools.iter().map(|pool| pool.group.min)), "seed {seed}");
    }
}

#[test]
fn whatever_a_borrower_submits_it_stays_within_the_cap() {
    for seed in 0..SEEDS {
        let mut random = fastrand::Rng::with_seed(seed);
        let (min, cap) = (random.usize(0..3), random.usize(0..4));
        let pool = Pool::new("a", 4, 50).open_to(borrower("x")).open_to(borrower("y")).with(|pool| {
            (pool.group.min, pool.group.borrowed_max, pool.failure_rate) = (min, cap, 0.2);
        });
        let mut world = World::new(seed, [pool]);
        world.restart_rate = 0.01;
        for _ in 0..12 {
            let (party, minutes) = (borrower(["x", "y"][random.usize(..2)]), random.i64(0..10));
            let (never_fits, is_one_per_node) = (random.u8(..4) == 0, random.bool());
            let number = world.submit(
                random.usize(1..30),
                Job { party, minutes, never_fits, is_one_per_node, ..job(random.u32(1..=4)) },
            );
            world.run(random.i64(0..12));
            if random.bool() {
                world.end(number);
            }
        }
        assert!(world.pools[0].peak <= min + cap, "seed {seed}: {} machines", world.pools[0].peak);
    }
}
