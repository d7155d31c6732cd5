//! A work queue: each key waits once, runs alone, and comes back after a failure or when it asked to.

use std::{collections::HashMap, fmt::Display, hash::Hash, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::yield_now};
use tokio_util::time::DelayQueue;

use crate::{
    ApiError, clock,
    metrics::{QUEUE_DEPTH, RECONCILES},
    priority::{Priority, Waiting},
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

    pub fn add(&self, key: K) {
        self.add_in(Priority::Changed, key);
    }

    pub fn add_in(&self, lane: Priority, key: K) {
        if self.waiting.lock().add(key, lane) {
            self.added.notify_one();
        }
    }

    fn take(&self) -> Option<K> {
        self.waiting.lock().take()
    }

    /// Reconciles up to `concurrency` keys at a time. Never returns; dropping it stops all its work.
    pub async fn run<F>(&self, concurrency: usize, reconcile: impl Fn(K) -> F)
    where
        F: Future<Output = anyhow::Result<Requeue>>,
    {
        let mut work = FuturesUnordered::new();
        // For each running key, whether it was added again meanwhile.
        let mut running = HashMap::new();
        let mut failures = HashMap::new();
        let mut timers = DelayQueue::new();
        let mut timer_of = HashMap::new();
        let (mut reported, mut finished) = (None, 0);
        loop {
            while work.len() < concurrency
                && let Some(key) = self.take()
            {
                if let Some(again) = running.get_mut(&key) {
                    *again = true;
                    continue;
                }
                if let Some(timer) = timer_of.remove(&key) {
                    timers.try_remove(&timer);
                }
                running.insert(key.clone(), false);
                let outcome = Box::pin(reconcile(key.clone()));
                work.push(async { (key, outcome.await) });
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
                    self.add(key);
                }
                Some((key, outcome)) = work.next() => {
                    let next = self.settle(&key, outcome, &mut failures);
                    if running.remove(&key) == Some(true) {
                        self.add(key);
                    } else if let Requeue(Some(delay)) = next {
                        timer_of.insert(key.clone(), timers.insert(key, delay.min(LONGEST_TIMER)));
                    }
                    finished = (finished + 1) % STRIDE;
                    if finished == 0 && waiting > 0 {
                        yield_now().await;
                    }
                }
            }
        }
    }

    fn settle(&self, key: &K, outcome: anyhow::Result<Requeue>, failures: &mut HashMap<K, u32>) -> Requeue {
        RECONCILES.increment(&[self.name, if outcome.is_ok() { "ok" } else { "error" }]);
        let error = match outcome {
            Ok(next) => {
                failures.remove(key);
                return next;
            }
            Err(error) => error,
        };
        let earlier = failures.entry(key.clone()).or_default();
        let delay = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(*earlier)).min(LAST_RETRY);
        // Losing a race now and then is how guarded writes work.
        if *earlier < 3 && error.downcast_ref().is_some_and(ApiError::is_conflict) {
            tracing::debug!(queue = self.name, %key, error = format!("{error:#}"), "retrying");
        } else {
            tracing::warn!(queue = self.name, %key, error = format!("{error:#}"), ?delay, "retrying");
        }
        *earlier = earlier.saturating_add(1);
        Requeue::after(delay)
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
        keys.iter().for_each(|key| queue.add(*key));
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
                queue.add("a");
            }
            Ok(Requeue::ON_CHANGE)
        };
        assert_eq!(starts(&["a"], 4, script).await, "a@0 a@10");
    }

    #[tokio::test]
    async fn a_long_sweep_that_makes_no_call_lets_other_work_run() {
        let (queue, done) = (Queue::new("test"), Mutex::new(0));
        (0..1000).for_each(|key| queue.add(key));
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
}
