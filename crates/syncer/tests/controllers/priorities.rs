//! What does not wait: a running pod for new ones, and heartbeats and a window's end for slow lists.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn a_running_pod_does_not_wait_behind_new_ones() {
    const NEW: usize = 200;
    /// The pods that were in flight, and those that were started beside it. In order of arrival it would be last.
    const MOST_AHEAD: usize = 32;
    let world = World::new().await;
    world.run_pod("running", json!({})).await;
    let gate = Arc::new(Semaphore::new(0));
    let held = world.worker.inject("create", "pods", Fault::Gate(gate.clone()));
    (0..NEW).for_each(|index| world.add_pod(&format!("new-{index}"), json!({})));
    world.settle().await;
    assert!((1..NEW / 2).contains(&held.hits()), "most new pods must still be queued, but {} are not", held.hits());

    world.computing.patch("pods", &key("running"), yaml("metadata: {labels: {changed: 'yes'}}"));
    world.advance(Duration::from_millis(50)).await;
    let mut ahead = 0;
    while world.worker.calls("patch", "pods").is_empty() {
        assert!(ahead < MOST_AHEAD, "the running pod's change still waits after {ahead} new pods");
        gate.add_permits(1);
        ahead += 1;
        world.advance(Duration::from_millis(50)).await;
    }
    gate.add_permits(NEW);
    world.settle().await;
    assert_eq!(world.made("pods").len(), NEW + 1);
}

/// The window closes while no syncer runs, and the next one can never list the worker's Secrets.
async fn start_without_secrets(world: &World) {
    world.kill_syncer();
    world.set_policy(closed());
    world.advance(seconds(20)).await;
    world.worker.inject("list", "secrets", Fault::Refuse(403));
    world.worker.inject("list", "pods", Fault::Delay(seconds(10)));
    world.start_syncer();
    world.until("a heartbeat comes before the pods are listed", || world.heartbeat_age() < seconds(1)).await;
}

#[tokio::test(start_paused = true)]
async fn heartbeats_and_a_windows_end_do_not_wait_for_every_list() {
    let world = World::new().await;
    start_without_secrets(&world).await;
    world
        .within(seconds(11), "the vnode closes", || world.vnode(VNODE).taints().contains(&EVICTING_TAINT.into()))
        .await;
}

#[tokio::test(start_paused = true)]
async fn heartbeats_stop_if_a_list_never_completes() {
    let world = World::new().await;
    start_without_secrets(&world).await;
    world.advance(minutes(5)).await;
    assert!(world.heartbeat_age() > minutes(5) - seconds(91), "{:?}", world.heartbeat_age());
}
