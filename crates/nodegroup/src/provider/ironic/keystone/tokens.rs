//! The tokens that the controller keeps in memory, and when it logs in again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{Error, ErrorKind, Result};

/// Keystone may lock an account after a few wrong passwords, so those are repeated rarely.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_mins(1);
/// The pause after any other failed login, and between two tokens that are given up early.
const PAUSE: Duration = Duration::from_secs(10);
const FORGET_AFTER: Duration = Duration::from_hours(24);

/// It has no `Debug`, so that it cannot be logged.
pub struct Token {
    pub text: String,
    pub lifetime: Duration,
}

/// A slot for each credential, with the time of its last use.
#[derive(Default)]
pub struct TokenCache(Mutex<HashMap<String, (Instant, Arc<TokenSlot>)>>);

impl TokenCache {
    pub fn slot(&self, key: String) -> Arc<TokenSlot> {
        let mut slots = self.0.lock();
        slots.retain(|_, (used, _)| used.elapsed() < FORGET_AFTER);
        let (used, slot) = slots.entry(key).or_insert_with(|| (Instant::now(), Arc::default()));
        *used = Instant::now();
        slot.clone()
    }
}

/// The lock is held during a login, so that the machines of a group wait for one login instead of making many.
#[derive(Default)]
pub struct TokenSlot(tokio::sync::Mutex<State>);

#[derive(Default)]
struct State {
    /// The token, and when it was asked for.
    token: Option<(Token, Instant)>,
    /// The last login's error, and when the next may be tried.
    failure: Option<(Error, Instant)>,
    discarded: Option<Instant>,
}

impl State {
    /// Returns the token unless it has used up this share of its lifetime.
    fn token_within(&self, share: f64) -> Option<String> {
        let (token, asked) = self.token.as_ref()?;
        (asked.elapsed() < token.lifetime.mul_f64(share)).then(|| token.text.clone())
    }
}

impl TokenSlot {
    /// Runs `log_in` only if the token is in the last quarter of its life. If that fails, the token serves until it ends.
    pub async fn get(&self, log_in: impl Future<Output = Result<Token>>) -> Result<String> {
        let mut state = self.0.lock().await;
        if let Some(token) = state.token_within(0.75) {
            return Ok(token);
        }
        let asked = Instant::now();
        if let Some((error, _)) = state.failure.as_ref().filter(|(_, retry)| asked < *retry) {
            return state.token_within(1.0).ok_or_else(|| error.clone());
        }
        match log_in.await {
            Ok(token) => {
                let text = token.text.clone();
                (state.token, state.failure) = (Some((token, asked)), None);
                Ok(text)
            }
            Err(error) => {
                let pause = if error.kind == ErrorKind::KeystoneUnauthorized { PAUSE_AFTER_REFUSAL } else { PAUSE };
                state.failure = Some((error.clone(), Instant::now() + pause));
                state.token_within(1.0).ok_or(error)
            }
        }
    }

    /// Gives up a token that was refused. An Ironic that refuses every token must not cause a login for each call.
    pub async fn discard(&self, refused: &str) {
        let mut state = self.0.lock().await;
        let is_due = state.discarded.is_none_or(|discarded| discarded.elapsed() >= PAUSE);
        if is_due && state.token.take_if(|(token, _)| token.text == refused).is_some() {
            state.discarded = Some(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::{ErrorKind::*, *};

    /// Its tokens last an hour, and are numbered by the login that gave them.
    #[derive(Default)]
    struct Server {
        slot: TokenSlot,
        logins: Cell<u32>,
        failure: Cell<Option<ErrorKind>>,
    }

    impl Server {
        async fn token_after(&self, seconds: u64) -> Result<u32, ErrorKind> {
            sleep(Duration::from_secs(seconds)).await;
            let log_in = async {
                self.logins.update(|logins| logins + 1);
                sleep(Duration::from_millis(100)).await;
                let token = Token { text: self.logins.get().to_string(), lifetime: Duration::from_hours(1) };
                self.failure.get().map_or(Ok(token), |kind| Err(Error::new(kind, "")))
            };
            self.slot.get(log_in).await.map(|text| text.parse().unwrap()).map_err(|error| error.kind)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn many_callers_share_one_login_and_renew_it_early() {
        let server = Server::default();
        for (seconds, token) in [(0, 1), (44 * 60, 1), (60, 2)] {
            assert_eq!(join_all((0..50).map(|_| server.token_after(seconds))).await, [Ok(token); 50]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_serves_through_an_outage_until_it_expires() {
        let server = Server::default();
        assert_eq!(server.token_after(0).await, Ok(1));
        server.failure.set(Some(KeystoneUnreachable));
        for (seconds, expected, logins) in
            [(50 * 60, Ok(1), 2), (9, Ok(1), 2), (1, Ok(1), 3), (10 * 60, Err(KeystoneUnreachable), 4)]
        {
            assert_eq!((server.token_after(seconds).await, server.logins.get()), (expected, logins));
        }
        server.failure.set(None);
        assert_eq!(server.token_after(10).await, Ok(5));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wrong_password_is_tried_once_a_minute() {
        let server = Server { failure: Some(KeystoneUnauthorized).into(), ..Server::default() };
        for (seconds, logins) in [(0, 1), (59, 1), (1, 2)] {
            assert_eq!((server.token_after(seconds).await, server.logins.get()), (Err(KeystoneUnauthorized), logins));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_token_is_replaced_once() {
        let server = Server::default();
        assert_eq!(server.token_after(0).await, Ok(1));
        for (seconds, refused, next) in [(0, "1", 2), (0, "2", 2), (10, "1", 2), (0, "2", 3)] {
            sleep(Duration::from_secs(seconds)).await;
            server.slot.discard(refused).await;
            assert_eq!(server.token_after(0).await, Ok(next));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_credentials_that_are_in_use_are_kept() {
        let cache = TokenCache::default();
        let [used, _] = ["used", "old"].map(|key| cache.slot(key.to_owned()));
        for _ in 0..2 {
            sleep(FORGET_AFTER / 2).await;
            assert!(Arc::ptr_eq(&used, &cache.slot("used".to_owned())));
        }
        assert_eq!(cache.0.lock().keys().collect::<Vec<_>>(), ["used"]);
    }
}
