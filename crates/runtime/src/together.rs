//! Many long-running futures in one task.

use futures::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};

/// Runs futures until all have ended. Unlike `join!`, it polls only the one that was woken.
#[macro_export]
macro_rules! together {
    ($($future:expr),+ $(,)?) => {
        $crate::together::all([$(Box::pin($future) as _),+])
    };
}

pub async fn all<'a>(futures: impl IntoIterator<Item = LocalBoxFuture<'a, ()>>) {
    FuturesUnordered::from_iter(futures).collect().await
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::poll_fn, task::Poll, time::Duration};

    use tokio::time::{sleep, timeout};

    #[tokio::test(start_paused = true)]
    async fn a_busy_future_does_not_get_a_quiet_one_polled() {
        let (ticks, polls) = (Cell::new(0), Cell::new(0));
        let busy = async {
            for _ in 0..10 {
                sleep(Duration::from_secs(1)).await;
                ticks.set(ticks.get() + 1);
            }
        };
        let quiet = poll_fn(|_| {
            polls.set(polls.get() + 1);
            Poll::Pending
        });
        timeout(Duration::from_secs(60), together!(busy, quiet)).await.unwrap_err();
        assert_eq!((ticks.get(), polls.get()), (10, 1));
    }
}
