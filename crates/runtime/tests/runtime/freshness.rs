//! How far a cache says that it can be trusted, and how often it retries.

use crate::prelude::*;

/// Each freshness that the cache has over this many seconds, with the second at which it is first seen.
async fn course(watched: &Watched, duration: u64) -> Vec<(u64, Freshness)> {
    let mut seen = Vec::new();
    moment().await;
    for second in 0..duration {
        seen.push((second, watched.cache.freshness()));
        sleep(seconds(1)).await;
    }
    seen.dedup_by_key(|(_, freshness)| *freshness);
    seen
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_stays_current() {
    let server = server_with(&["a"]);
    assert_eq!(course(&Watched::start(cache_of(&server)).await, 600).await, [(0, Freshness::Current)]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_watch_is_stale_at_once_and_a_failing_one_after_ninety_seconds() {
    for (fault, stale_after, cause) in [
        (Fault::RefuseWith(403, "forbidden"), 1, "forbidden"),
        (Fault::RefuseWith(500, "broken"), 90, "broken"),
        (Fault::Disconnect, 90, "connection refused"),
        (Fault::Hold, 90, "silent"),
    ] {
        let server = server_with(&["a"]);
        let watched = Watched::start(cache_of(&server)).await;
        let failing = server.inject("list watch", MAPS, fault);
        server.break_watches(MAPS);
        set(&server, "a", "2");
        let seen = course(&watched, 120).await;
        assert_eq!((seen[0], seen.last()), ((0, Freshness::Reconnecting), Some(&(stale_after, Freshness::Stale))));
        let (_, why) = watched.cache.health().failure().unwrap();
        assert!(why.contains(MAPS) && why.contains(cause), "{why}");
        assert!(failing.hits() <= 20, "{} attempts in two minutes", failing.hits());

        failing.lift();
        sleep(seconds(9)).await;
        assert_eq!((watched.cache.freshness(), watched.contents().as_str()), (Freshness::Current, "a=2"));
        assert_eq!(watched.cache.health().failure(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_makes_good_what_a_silent_watch_has_missed() {
    let server = server_with(&["a"]);
    let watched = Watched::start(cache_of(&server)).await;
    server.inject("watch", MAPS, Fault::Hold);
    server.break_watches(MAPS);
    set(&server, "a", "2");
    sleep(seconds(65)).await;
    assert_eq!(watched.contents(), "a=2");
}

#[tokio::test(start_paused = true)]
async fn each_page_of_a_slow_list_counts_as_contact() {
    let server = server_with(&["a", "b", "c", "d", "e"]);
    let watched = Watched::start(cache_of(&server)).await;
    server.set_page_size(MAPS, 1);
    server.inject("list", MAPS, Fault::Delay(seconds(40)));
    server.expire_watches(MAPS);
    let seen = course(&watched, 300).await;
    assert!(seen.iter().all(|(_, freshness)| *freshness != Freshness::Stale), "{seen:?}");
    assert_eq!(seen.last(), Some(&(201, Freshness::Current)));
}

#[tokio::test(start_paused = true)]
async fn a_cache_is_not_synced_before_its_last_page() {
    let server = server_with(&["a", "b"]);
    server.set_page_size(MAPS, 1);
    let held = server.inject("list", MAPS, Fault::Hold).when(|call| call.query.contains_key("continue"));
    let watched = Watched::start(cache_of(&server)).await;
    assert_eq!((watched.cache.is_synced(), watched.cache.freshness()), (false, Freshness::Listing));
    held.lift();
    watched.cache.synced().await;
    assert_eq!((watched.contents().as_str(), watched.cache.freshness()), ("a=1 b=1", Freshness::Current));
}
