//! A work queue: each key waits once, runs alone, and comes back after a failure or when it asked to.

use std::{collections::HashMap, fmt::Display, hash::Hash, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::yield_now};
use tokio_util::time::DelayQueue;

use crate::{
    ApiError, clock,
    liveness::Watchdog,
    metrics::{QUEUE_DEPTH, RECONCILES},
    priority::{Priority, Waiting, Wakeup},
};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(15);
/// Timers ignore steps of the wall clock, so a wait for an exact time is looked at again this often.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Far below what makes the timer queue panic.
const LONGEST_TIMER: Duration = Duration::from_secs(86_400);
/// How many keys are finished before other work gets a turn. Most need no call, and so would never give one.
const STRIDE: usize = 16;

/// When a key wants to run again if nothing changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requeue(Option<Duration>);

impl Requeue {
    pub const ON_CHANGE: Self = Self(None);

    pub fn after(delay: Duration) -> Self {
        Self(Some(delay))
    }

    /// For a time that must be met. The key also runs once a minute until then, in case the wall clock is stepped.
    pub fn at(time: Option<Timestamp>) -> Self {
        Self(Self::around(time).0.map(|delay| delay.min(LONGEST_WAIT)))
    }

    /// For a time that may be missed by as much as the wall clock is stepped meanwhile.
    pub fn around(time: Option<Timestamp>) -> Self {
        Self(time.map(|time| time.duration_since(clock::now()).try_into().unwrap_or_default()))
    }
}

pub struct Queue<K> {
    name: &'static str,
    waiting: Mutex<Waiting<K>>,
    added: Notify,
}

impl<K: Clone + Eq + Hash + Display> Queue<K> {
    pub fn new(name: &'static str) -> Self {
        Self { name, waiting: Mutex::new(Waiting::new()), added: Notify::new() }
    }

    /// Enqueues a key whose own inputs have changed. That ends its back-off.
    pub fn enqueue(&self, key: K) {
        self.enqueue_with(key, Wakeup::own(Priority::Changed));
    }

    pub fn enqueue_with(&self, key: K, wakeup: Wakeup) {
        if self.waiting.lock().add(key, wakeup) {
            self.added.notify_one();
        }
    }

    fn take(&self) -> Option<(K, Wakeup)> {
        self.waiting.lock().take()
    }

    /// Reconciles up to `concurrency` keys at a time. Never returns; dropping it stops all its work.
    pub async fn run<F>(&self, concurrency: usize, reconcile: impl Fn(K) -> F)
    where
        F: Future<Output = anyhow::Result<Requeue>>,
    {
        let split = |outcome| match outcome {
            Ok(requeue) => (Ok(()), requeue),
            Err(error) => (Err(error), Requeue::ON_CHANGE),
        };
        self.run_with_timers(concurrency, |key| reconcile(key).map(split)).await;
    }

    /// Like [`Queue::run`], for a reconcile that names its next time even when it fails.
    pub(crate) async fn run_with_timers<F>(&self, concurrency: usize, reconcile: impl Fn(K) -> F)
    where
        F: Future<Output = (anyhow::Result<()>, Requeue)>,
    {
        let mut work = FuturesUnordered::new();
        // For each running key, the wake-up that has come for it meanwhile.
        let mut running = HashMap::<K, Option<Wakeup>>::new();
        let mut failures = HashMap::new();
        let mut timers = DelayQueue::new();
        let mut timer_of = HashMap::new();
        let (mut reported, mut finished) = (None, 0);
        loop {
            while work.len() < concurrency
                && let Some((key, wakeup)) = self.take()
            {
                if let Some(again) = running.get_mut(&key) {
                    *again = Some(again.map_or(wakeup, |earlier| earlier.merged(wakeup)));
                    continue;
                }
                // A key that has failed has a timer, and will see this change when that runs out.
                if !wakeup.ends_backoff && failures.contains_key(&key) {
                    continue;
                }
                if let Some(timer) = timer_of.remove(&key) {
                    timers.try_remove(&timer);
                }
                running.insert(key.clone(), None);
                let (outcome, watchdog) = (Box::pin(reconcile(key.clone())), Watchdog::start(self.name));
                work.push(async { (key, outcome.await, watchdog) });
            }
            let waiting = self.waiting.lock().len();
            if reported.replace(waiting) != Some(waiting) {
                QUEUE_DEPTH.set(&[self.name], waiting);
            }
            tokio::select! {
                () = self.added.notified() => {}
                Some(expired) = timers.next() => {
                    let key = expired.into_inner();
                    timer_of.remove(&key);
                    self.enqueue(key);
                }
                Some((key, (result, Requeue(timer)), _)) = work.next() => {
                    let backoff = self.backoff(&key, result, &mut failures);
                    if let Some(delay) = timer.into_iter().chain(backoff).min() {
                        timer_of.insert(key.clone(), timers.insert(key.clone(), delay.min(LONGEST_TIMER)));
                    }
                    if let Some(Some(wakeup)) = running.remove(&key) {
                        self.enqueue_with(key, wakeup);
                    }
                    finished = (finished + 1) % STRIDE;
                    if finished == 0 && waiting > 0 {
                        yield_now().await;
                    }
                }
            }
        }
    }

    /// Counts and logs a result, and returns how long the key rests after a failure.
    fn backoff(&self, key: &K, result: anyhow::Result<()>, failures: &mut HashMap<K, u32>) -> Option<Duration> {
        RECONCILES.increment(&[self.name, if result.is_ok() { "ok" } else { "error" }]);
        let Err(error) = result else {
            failures.remove(key);
            return None;
        };
        let earlier = failures.entry(key.clone()).or_default();
        let delay = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(*earlier)).min(LAST_RETRY);
        // Losing a race now and then is how guarded writes work.
        if *earlier < 3 && error.chain().any(|cause| cause.downcast_ref().is_some_and(ApiError::is_conflict)) {
            tracing::debug!(queue = self.name, %key, error = format!("{error:#}"), "retrying");
        } else {
            tracing::warn!(queue = self.name, %key, error = format!("{error:#}"), ?delay, "retrying");
        }
        *earlier = earlier.saturating_add(1);
        Some(delay)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    /// Runs the queue for a simulated minute, and lists each start as `key@milliseconds`.
    async fn starts(
        keys: &[&'static str],
        concurrency: usize,
        script: impl Fn(&Queue<&str>, &str, usize) -> anyhow::Result<Requeue>,
    ) -> String {
        let (queue, log, began) = (Queue::new("test"), Mutex::new(Vec::new()), Instant::now());
        keys.iter().for_each(|key| queue.enqueue(*key));
        let run = queue.run(concurrency, |key| {
            log.lock().push(format!("{key}@{}", began.elapsed().as_millis()));
            let outcome = script(&queue, key, log.lock().len());
            async {
                sleep(Duration::from_millis(10)).await;
                outcome
            }
        });
        timeout(Duration::from_secs(60), run).await.unwrap_err();
        log.lock().join(" ")
    }

    #[tokio::test(start_paused = true)]
    async fn merges_repeats_and_bounds_concurrency() {
        assert_eq!(starts(&["a", "b", "a", "c"], 2, |_, _, _| Ok(Requeue::ON_CHANGE)).await, "a@0 b@0 c@10");
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_while_it_runs_runs_again_afterwards() {
        let script = |queue: &Queue<&str>, _: &str, nth| {
            if nth == 1 {
                queue.enqueue("a");
            }
            Ok(Requeue::ON_CHANGE)
        };
        assert_eq!(starts(&["a"], 4, script).await, "a@0 a@10");
    }

    #[tokio::test]
    async fn a_long_sweep_that_makes_no_call_lets_other_work_run() {
        let (queue, done) = (Queue::new("test"), Mutex::new(0));
        (0..1000).for_each(|key| queue.enqueue(key));
        let run = queue.run(4, async |_| {
            *done.lock() += 1;
            Ok(Requeue::ON_CHANGE)
        });
        assert!(futures::poll!(Box::pin(run)).is_pending());
        assert_eq!(*done.lock(), STRIDE);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failing_key_backs_off_without_holding_up_others() {
        let script = |_: &Queue<&str>, key: &str, nth| match (key, nth) {
            ("bad", ..=3) => anyhow::bail!("broken"),
            ("bad", 4) => Ok(Requeue::after(Duration::from_secs(1))),
            _ => Ok(Requeue::ON_CHANGE),
        };
        assert_eq!(starts(&["bad", "good"], 1, script).await, "bad@0 good@10 bad@60 bad@170 bad@1180");
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_change_of_its_own_inputs_ends_a_keys_backoff() {
        for (wakeup, expected) in [(Wakeup::related as fn(_) -> _, "a@0 a@60"), (Wakeup::own, "a@0 a@10")] {
            let script = |queue: &Queue<&str>, _: &str, nth| {
                anyhow::ensure!(nth > 1, {
                    queue.enqueue_with("a", wakeup(Priority::Changed));
                    "broken"
                });
                Ok(Requeue::ON_CHANGE)
            };
            assert_eq!(starts(&["a"], 1, script).await, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_backoff_does_not_put_off_a_timer() {
        let (queue, runs) = (Queue::new("test"), Mutex::new(0));
        queue.enqueue("a");
        let run = queue.run_with_timers(1, async |_| {
            *runs.lock() += 1;
            (Err(anyhow::anyhow!("broken")), Requeue::after(Duration::from_millis(40)))
        });
        timeout(Duration::from_millis(410), run).await.unwrap_err();
        assert_eq!(*runs.lock(), 11);
    }

    #[tokio::test(start_paused = true)]
    async fn a_reconcile_that_never_ends_fails_liveness() {
        let is_stalled = || crate::liveness::check().is_err_and(|stall| stall.0.contains(&"hanging"));
        let queue = Queue::new("hanging");
        queue.enqueue("a");
        let mut run = Box::pin(queue.run(1, |_| std::future::pending()));
        timeout(crate::liveness::STALL_LIMIT, &mut run).await.unwrap_err();
        assert!(!is_stalled());
        timeout(Duration::from_secs(1), &mut run).await.unwrap_err();
        assert!(is_stalled());
        drop(run);
        assert!(!is_stalled());
    }
}
