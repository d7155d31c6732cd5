//! Any process can die between any two writes.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use crate::{life, prelude::*};

#[test]
fn both_servers_die_after_every_write() {
    let world = World::new();
    life::undisturbed(&world);
    let (deaths, mut last) = (Arc::new(AtomicUsize::new(0)), HashMap::<_, Vec<_>>::new());
    let counter = deaths.clone();
    // A new process repeats a few writes before it gets to new ones, so each write is fatal only once in a phase.
    let phase = Arc::new(AtomicUsize::new(0));
    let current = phase.clone();
    world.kill_after(move |call| {
        let seen = last.entry(current.load(Ordering::Relaxed)).or_default();
        let write = (call.method.clone(), call.path.clone(), call.body.to_string());
        let is_new = !seen.contains(&write) && !call.path.ends_with("/token");
        seen.push(write);
        counter.fetch_add(is_new.into(), Ordering::Relaxed);
        is_new
    });
    life::live(&world, "a death after every write", |_| _ = phase.fetch_add(1, Ordering::Relaxed));
    let deaths = deaths.load(Ordering::Relaxed);
    println!("{deaths} deaths");
    assert!(deaths > life::PHASES.len());
}

/// One life for each N, in which both servers die after their Nth write of every phase.
#[test]
#[ignore = "long"]
fn each_server_dies_after_each_of_its_writes_in_turn() {
    let world = World::new();
    let deaths = Arc::new(AtomicUsize::new(0));
    for fatal in 1..=life::undisturbed(&world).most_writes {
        life::live(&world, &format!("a death after write {fatal}"), |_| {
            let (deaths, mut writes) = (deaths.clone(), HashMap::new());
            world.kill_after(move |call| {
                let count = writes.entry(call.caller).and_modify(|count| *count += 1).or_insert(1);
                deaths.fetch_add((*count == fatal).into(), Ordering::Relaxed);
                *count == fatal
            });
        });
    }
    let deaths = deaths.load(Ordering::Relaxed);
    println!("{deaths} crash points");
    assert!(deaths > life::PHASES.len());
}
