//! The list and watch that feeds a cache.
//!
//! kube's own watcher builds every field of every object, and stops at the first that it cannot decode.

use std::{
    future::pending,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures::join;
use http_body_util::BodyExt;
use kube::{api::ObjectMeta, client::Body};
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::{
    sync::SemaphorePermit,
    task::yield_now,
    time::{Instant, sleep, timeout},
};

use super::{
    length::{USUAL, WatchLength},
    selection::Selection,
};
use crate::{
    ApiError, Object, Objects,
    api::answer::Answer,
    liveness::Watchdog,
    metrics::WATCH_EVENTS,
    objects::{describe, unreadable},
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// The longest back-off. It is short, since a reclaim may be waiting behind a watch that is down.
const LAST_RETRY: Duration = Duration::from_secs(8);
/// How many listed objects are decoded before other work gets a turn.
const STRIDE: usize = 32;
const PAGE_TIME: Duration = Duration::from_secs(65);
/// A watch that goes on without a word for this much longer than it should last has been cut off by something in between.
pub(super) const GRACE: Duration = Duration::from_secs(5);

/// How long a watch must stay open after a failure to count as caught up. A server may accept it and then report 410.
const CATCH_UP: Duration = Duration::from_millis(500);

/// An object's `data` is null where it was not asked for.
pub(crate) enum Event {
    Listed(Object),
    Written(Object),
    Deleted(Object),
    /// An object that exists and cannot be decoded, with its identity if even that can be read.
    Unreadable(Option<Box<ObjectMeta>>),
    Progress(Progress),
}

pub(crate) enum Progress {
    Started,
    ListStarted,
    PageRead,
    ListFinished,
    /// A watch that may be quiet for so long has been accepted.
    WatchStarted(Duration),
    /// The watch has delivered something, or has ended in good order.
    Heard,
    /// A watch works again after a failure.
    Reconnected,
    Failed {
        error: String,
        is_refusal: bool,
    },
}

/// How the last list or watch ended, which decides what the next watch has to prove.
enum Ending {
    InOrder,
    /// The server ended the watch before its time, as one does that shuts down.
    Early,
    /// The watch was cut after a quiet spell, as by a load balancer's idle timeout. That is a failure only if the next
    /// watch is not accepted at once.
    Cut(ApiError),
    Failed,
}

/// Where the next watch starts.
struct Cursor {
    version: String,
    /// Whether the server may have been restored from a backup since it gave us the version.
    is_in_doubt: bool,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// What tells one object from another. It can still be read when the rest of the metadata cannot.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: String,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
}

fn identify(object: &RawValue) -> Option<ObjectMeta> {
    #[derive(Deserialize)]
    struct Identified {
        metadata: Identity,
    }
    let Identity { name, namespace, uid, resource_version } =
        serde_json::from_str::<Identified>(object.get()).ok()?.metadata;
    Some(ObjectMeta { name: Some(name), namespace, uid, resource_version, ..ObjectMeta::default() })
}

/// Lists and watches, and passes what happens to `take`. Never returns.
///
/// `is_known` says that the caller has that very version already, which saves decoding it.
pub(super) async fn list_and_watch(
    objects: &Objects,
    selection: &Selection,
    is_known: impl Fn(&ObjectMeta) -> bool,
    take: impl Fn(Event),
) {
    let watcher = Watcher { objects, selection, is_known, take, needs_list: AtomicBool::new(false) };
    let (mut cursor, mut delay, mut last_failure) = (None, FIRST_RETRY, Instant::now());
    let (mut last, mut length) = (Ending::InOrder, WatchLength::default());
    loop {
        let mut turn = match &selection.siblings {
            Some(siblings) if cursor.is_none() || matches!(last, Ending::Failed) => siblings.turn().await,
            _ => None,
        };
        let outcome = match &mut cursor {
            Some(from) => {
                let outcome = watcher.watch(from, &last, &mut length, &mut turn).await;
                if watcher.needs_list.swap(false, Ordering::Relaxed) {
                    cursor = None;
                }
                outcome
            }
            // Boxed, like each step that ends soon, since a thousand of these wait in their watches.
            None => Box::pin(watcher.list()).await.map(|version| {
                selection.siblings.iter().for_each(|siblings| siblings.has_listed());
                cursor = Some(Cursor { version, is_in_doubt: false });
                Ending::InOrder
            }),
        };
        let error = match outcome {
            Ok(ending) => {
                last = ending;
                continue;
            }
            Err(error) => error,
        };
        last = Ending::Failed;
        // The version is too old, or after a restore from backup too new.
        if matches!(error.code, Some(410 | 504)) {
            cursor = None;
        }
        if error.code == Some(504) {
            watcher.forget_versions();
        }
        watcher.report_failure(&error);
        // Siblings fail all at once. Those that go on failing keep their turn while they rest, and speak for the others.
        if selection.siblings.is_none() || turn.is_some() {
            tracing::warn!(%error, "retrying a watch");
        }
        delay = if last_failure.elapsed() > LAST_RETRY * 4 { FIRST_RETRY } else { LAST_RETRY.min(delay * 2) };
        last_failure = Instant::now();
        sleep(delay.max(error.retry_after)).await;
    }
}

struct Watcher<'a, K, F> {
    objects: &'a Objects,
    selection: &'a Selection,
    is_known: K,
    take: F,
    /// Set when something may have been missed that only a list can make good.
    needs_list: AtomicBool,
}

impl<K: Fn(&ObjectMeta) -> bool, F: Fn(Event)> Watcher<'_, K, F> {
    fn report(&self, progress: Progress) {
        (self.take)(Event::Progress(progress));
    }

    fn report_failure(&self, error: &ApiError) {
        let is_refusal = matches!(error.code, Some(401 | 403 | 404));
        self.report(Progress::Failed { error: error.to_string(), is_refusal });
    }

    fn forget_versions(&self) {
        self.selection.siblings.iter().for_each(|siblings| siblings.forget_versions());
    }

    /// Returns the version to watch from.
    async fn list(&self) -> Result<String, ApiError> {
        self.report(Progress::ListStarted);
        let mut watchdog = Watchdog::start("a list");
        let mut answer = self.page("").await?;
        loop {
            let body = answer.read().await?;
            watchdog.feed();
            self.report(Progress::PageRead);
            let Page { metadata, items } =
                serde_json::from_slice(&body).map_err(|error| self.objects.failure("list", "", unreadable(&error)))?;
            let is_last = metadata.r#continue.is_empty() || self.selection.only_changes;
            // The server works on the next page while we work on this one. It is read afterwards, so only one is in memory.
            let ask = async { if is_last { Ok(None) } else { self.page(&metadata.r#continue).await.map(Some) } };
            let (next, ()) = join!(ask, self.read_page(items.unwrap_or_default()));
            let Some(next) = next? else {
                self.report(Progress::ListFinished);
                return Ok(metadata.resource_version);
            };
            answer = next;
        }
    }

    async fn page(&self, start: &str) -> Result<Answer<'_>, ApiError> {
        let request = self.selection.page(self.objects, start);
        let request = request.map_err(|error| self.objects.failure("list", "", error.to_string()))?;
        Answer::to(self.objects, "list", "", request, PAGE_TIME).await
    }

    async fn read_page(&self, items: Vec<&RawValue>) {
        for stride in items.chunks(STRIDE) {
            yield_now().await;
            stride
                .iter()
                .filter_map(|item| self.decode(item, true))
                .for_each(|object| (self.take)(Event::Listed(object)));
        }
    }

    /// One watch, until it ends.
    async fn watch(
        &self,
        cursor: &mut Cursor,
        last: &Ending,
        length: &mut WatchLength,
        turn: &mut Option<SemaphorePermit<'_>>,
    ) -> Result<Ending, ApiError> {
        cursor.is_in_doubt |= !matches!(last, Ending::InOrder);
        let is_reconnecting = matches!(last, Ending::Cut(_) | Ending::Failed);
        let (started, watchdog) = (Instant::now(), Watchdog::start("a watch"));
        let asked = length.at(started, self.selection.siblings.as_ref().map_or(USUAL, |it| it.watch_length()));
        let body = Box::pin(self.open(&cursor.version, asked, last)).await?;
        turn.take();
        self.report(Progress::WatchStarted(asked.max(USUAL)));

        let start = cursor.version.clone();
        let caught_up = async {
            if is_reconnecting {
                sleep(CATCH_UP).await;
                self.report(Progress::Reconnected);
            }
            pending().await
        };
        let restored = async {
            if cursor.is_in_doubt {
                match Box::pin(self.is_server_behind(&start)).await {
                    Some(true) => return,
                    Some(false) => cursor.is_in_doubt = false,
                    None => {}
                }
            }
            pending().await
        };
        let cut = tokio::select! {
            biased;
            ended = self.follow(body, &mut cursor.version, asked.max(USUAL) + GRACE, watchdog) => ended?,
            () = restored => {
                self.needs_list.store(true, Ordering::Relaxed);
                self.forget_versions();
                return Err(self.failure("the server's version is behind ours, as after a restore from backup"));
            }
            never = caught_up => never,
        };
        if let Some((error, quiet)) = cut {
            return if length.shorten(quiet, Instant::now()) { Ok(Ending::Cut(error)) } else { Err(error) };
        }
        if is_reconnecting && started.elapsed() <= CATCH_UP {
            return Err(self.failure("the server ended it at once"));
        }
        self.report(if is_reconnecting { Progress::Reconnected } else { Progress::Heard });
        let ending = if started.elapsed() < asked { Ending::Early } else { Ending::InOrder };
        // A server that is shutting down ends each watch at once.
        sleep(FIRST_RETRY.saturating_sub(started.elapsed())).await;
        Ok(ending)
    }

    async fn open(&self, version: &str, length: Duration, last: &Ending) -> Result<Body, ApiError> {
        let request = self.selection.watch(self.objects, version, length).map_err(|error| self.failure(error))?;
        let overdue = async {
            if let Ending::Cut(error) = last {
                sleep(CATCH_UP).await;
                self.report_failure(error);
            }
            pending().await
        };
        tokio::select! {
            biased;
            opened = timeout(USUAL + GRACE, self.objects.open("watch", "", request)) => opened.map_err(|_| self.silent())?,
            never = overdue => never,
        }
    }

    /// Reads a watch's events. If its connection is cut, returns the error and how long it had been quiet.
    async fn follow(
        &self,
        mut body: Body,
        version: &mut String,
        silence: Duration,
        mut watchdog: Watchdog,
    ) -> Result<Option<(ApiError, Duration)>, ApiError> {
        let (mut partial, mut last_heard) = (Vec::new(), Instant::now());
        while let Some(frame) = timeout(silence, body.frame()).await.map_err(|_| self.silent())? {
            let frame = match frame {
                Ok(frame) => frame,
                Err(error) => return Ok(Some((self.failure(describe(&error)), last_heard.elapsed()))),
            };
            watchdog.feed();
            last_heard = Instant::now();
            let Ok(chunk) = frame.into_data() else { continue };
            let mut rest = &chunk[..];
            while let Some(end) = memchr::memchr(b'\n', rest) {
                partial.extend_from_slice(&rest[..end]);
                // Taken, so that one large object does not leave a large buffer behind.
                self.read(&std::mem::take(&mut partial), version)?;
                rest = &rest[end + 1..];
            }
            partial.extend_from_slice(rest);
        }
        Ok(None)
    }

    /// Whether the server's latest version is older than this one, or `None` if it does not say.
    ///
    /// A watch does not tell: from a version that is yet to come, it stays empty and ends in good order.
    async fn is_server_behind(&self, version: &str) -> Option<bool> {
        let request = self.selection.latest_version(self.objects).ok()?;
        let body = self.objects.fetch("list", "", request, PAGE_TIME).await.ok()?;
        let latest = serde_json::from_slice::<Page>(&body).ok()?.metadata.resource_version;
        Some(matches!((latest.parse::<u64>(), version.parse()), (Ok(latest), Ok(ours)) if latest < ours))
    }

    fn failure(&self, cause: impl ToString) -> ApiError {
        self.objects.failure("watch", "", cause.to_string())
    }

    fn silent(&self) -> ApiError {
        self.needs_list.store(true, Ordering::Relaxed);
        self.failure("it has fallen silent")
    }

    fn read(&self, line: &[u8], version: &mut String) -> Result<(), ApiError> {
        let Ok(Line { r#type, object }) = serde_json::from_slice(line).inspect_err(|error| self.skip(error, None))
        else {
            return Ok(());
        };
        if r#type == "ERROR" {
            let status: Value = serde_json::from_str(object.get()).unwrap_or_default();
            let mut error = self.failure(status["message"].as_str().unwrap_or_default());
            error.code = status["code"].as_u64().and_then(|code| code.try_into().ok());
            return Err(error);
        }
        self.report(Progress::Heard);
        if r#type != "BOOKMARK" {
            WATCH_EVENTS.increment(&[self.objects.plural()]);
        }
        let Some(object) = self.decode(object, r#type != "DELETED") else { return Ok(()) };
        object.metadata.resource_version.iter().for_each(|seen| version.clone_from(seen));
        match r#type {
            "ADDED" | "MODIFIED" => (self.take)(Event::Written(object)),
            "DELETED" => (self.take)(Event::Deleted(object)),
            _ => {}
        }
        Ok(())
    }

    fn decode(&self, object: &RawValue, exists: bool) -> Option<Object> {
        let is_mentioned = |mention: &Finder| mention.find(object.get().as_bytes()).is_some();
        let is_wanted = exists && self.selection.mention.as_ref().is_none_or(is_mentioned);
        let decoded = self.objects.unread.decode(object.get(), &|metadata| is_wanted && !(self.is_known)(metadata));
        let Err(error) = decoded else { return decoded.ok() };
        let identity = identify(object);
        self.skip(&error, identity.as_ref());
        if !exists {
            return identity.map(|metadata| Object { types: None, metadata, data: Value::Null });
        }
        (self.take)(Event::Unreadable(identity.map(Box::new)));
        None
    }

    fn skip(&self, error: &serde_json::Error, identity: Option<&ObjectMeta>) {
        if identity.is_none() {
            self.needs_list.store(true, Ordering::Relaxed);
        }
        let (resource, object) = (self.objects.plural(), identity.map(super::store::key));
        tracing::warn!(resource, object, error = unreadable(error), "skipping an object");
    }
}
