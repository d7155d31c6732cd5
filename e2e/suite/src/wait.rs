//! Waiting on conditions.

use std::{
    fmt::Debug,
    thread::sleep,
    time::{Duration, Instant},
};

/// Far above what anything takes, so that a busy machine fails no test. Some waits are for a product's 60 s period.
const PATIENCE: Duration = Duration::from_secs(180);

/// Looks until `is_done` accepts what it sees, and returns that. A failure shows the last thing seen.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, is_done: impl Fn(&T) -> bool) -> T {
    let patience = std::env::var("KUBEOCEAN_PATIENCE_SECONDS").ok().and_then(|seconds| seconds.parse().ok());
    let (patience, start) = (patience.map_or(PATIENCE, Duration::from_secs), Instant::now());
    loop {
        let seen = look();
        if is_done(&seen) {
            return seen;
        }
        assert!(start.elapsed() < patience, "gave up waiting for {what}; last saw {seen:?}");
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_millis(500)));
    }
}

#[macro_export]
macro_rules! eventually {
    ($condition:expr) => {
        $crate::wait::until(stringify!($condition), || $condition, |holds| *holds)
    };
}

#[macro_export]
macro_rules! eventually_eq {
    ($actual:expr, $expected:expr $(,)?) => {{
        let expected = $expected;
        let what = format!("{} to be {expected:?}", stringify!($actual));
        $crate::wait::until(&what, || $actual.to_owned(), |actual| *actual == expected);
    }};
}
