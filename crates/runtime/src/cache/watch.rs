//! The list and watch that feeds a cache.
//!
//! kube's own watcher builds every field of every object, and stops at the first that it cannot decode.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures::join;
use http::{Request, header::ACCEPT};
use http_body_util::BodyExt;
use kube::api::ObjectMeta;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::{
    task::yield_now,
    time::{Instant, sleep, timeout},
};

use crate::{
    ApiError, Object, Objects,
    liveness::Watchdog,
    objects::{describe, unreadable},
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// The longest back-off. It is short, since a reclaim may be waiting behind a watch that is down.
const LAST_RETRY: Duration = Duration::from_secs(8);
/// Objects in a page. Two pages are in memory at a time, and a pod can take 20 kB.
const PAGE: usize = 250;
/// How many listed objects are decoded before other work gets a turn.
const STRIDE: usize = 32;
const PAGE_TIME: Duration = Duration::from_secs(65);
/// The server ends each watch after this. One that goes on without a word has been cut off by something in between.
const WATCH_SECONDS: u64 = 55;
pub(crate) const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 5);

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
    /// The watch has delivered something, or has ended in good order.
    Heard,
    /// A watch works again after a failure.
    Reconnected,
    Failed {
        error: String,
        is_refusal: bool,
    },
}

#[derive(Clone, Default)]
pub(crate) struct Selection {
    pub labels: String,
    pub fields: String,
    pub only_metadata: bool,
    /// Lists one object, only to learn where to watch from.
    pub only_changes: bool,
    /// Text that the JSON of every wanted object has.
    pub mention: Option<Finder<'static>>,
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
pub(crate) async fn list_and_watch(
    objects: &Objects,
    selection: &Selection,
    is_known: impl Fn(&ObjectMeta) -> bool,
    take: impl Fn(Event),
) {
    let watcher = Watcher { objects, selection, is_known, take, needs_list: AtomicBool::new(false) };
    let (mut version, mut delay, mut last_failure) = (None, FIRST_RETRY, Instant::now());
    let mut has_failed = false;
    loop {
        let outcome = match &mut version {
            Some(seen) => {
                let outcome = watcher.watch(seen, has_failed).await;
                if watcher.needs_list.swap(false, Ordering::Relaxed) {
                    version = None;
                }
                outcome
            }
            None => watcher.list().await.map(|listed| version = Some(listed)),
        };
        has_failed = outcome.is_err();
        let Err(error) = outcome else { continue };
        // The version is too old, or after a restore from backup too new.
        if matches!(error.code, Some(410 | 504)) {
            version = None;
        }
        watcher.report(Progress::Failed {
            error: error.to_string(),
            is_refusal: matches!(error.code, Some(401 | 403 | 404)),
        });
        tracing::warn!(%error, "retrying a watch");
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

    fn request(&self, partial_kind: &str, options: &[(&str, &str)]) -> http::Result<Request<Vec<u8>>> {
        let selectors = [("labelSelector", self.selection.labels.as_str()), ("fieldSelector", &self.selection.fields)];
        let pairs = selectors.iter().chain(options).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let partial = format!("application/json;as={partial_kind};g=meta.k8s.io;v=v1");
        let accepted = if self.selection.only_metadata { &partial } else { "application/json" };
        Request::get(format!("{}?{query}", self.objects.path())).header(ACCEPT, accepted).body(Vec::new())
    }

    /// Returns the version to watch from.
    async fn list(&self) -> Result<String, ApiError> {
        self.report(Progress::ListStarted);
        let mut body = self.page("").await?;
        loop {
            let Page { metadata, items } =
                serde_json::from_slice(&body).map_err(|error| self.objects.failure("list", "", unreadable(&error)))?;
            let is_last = metadata.r#continue.is_empty() || self.selection.only_changes;
            // The server works on the next page while we work on this one.
            let fetch = async { if is_last { Ok(None) } else { self.page(&metadata.r#continue).await.map(Some) } };
            let (next, ()) = join!(fetch, self.read_page(items.unwrap_or_default()));
            let Some(next) = next? else {
                self.report(Progress::ListFinished);
                return Ok(metadata.resource_version);
            };
            body = next;
        }
    }

    async fn page(&self, start: &str) -> Result<Vec<u8>, ApiError> {
        let limit = if self.selection.only_changes { 1 } else { PAGE }.to_string();
        let request = self.request("PartialObjectMetadataList", &[("limit", &limit), ("continue", start)]);
        let request = request.map_err(|error| self.objects.failure("list", "", error.to_string()))?;
        let _watchdog = Watchdog::start("a list");
        self.objects.fetch("list", "", request, PAGE_TIME).await.inspect(|_| self.report(Progress::PageRead))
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

    /// One watch, until the server ends it.
    async fn watch(&self, version: &mut String, is_reconnecting: bool) -> Result<(), ApiError> {
        let failed = |cause: &dyn ToString| self.objects.failure("watch", "", cause.to_string());
        let (started, seconds) = (Instant::now(), WATCH_SECONDS.to_string());
        let options = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
            ("resourceVersion", version),
        ];
        let request = self.request("PartialObjectMetadata", &options).map_err(|error| failed(&error))?;
        let silent = |_| {
            self.needs_list.store(true, Ordering::Relaxed);
            failed(&"it has fallen silent")
        };
        let mut watchdog = Watchdog::start("a watch");
        let mut body = timeout(SILENCE, self.objects.open("watch", "", request)).await.map_err(silent)??;
        let caught_up = async {
            if is_reconnecting {
                sleep(CATCH_UP).await;
                self.report(Progress::Reconnected);
            }
            std::future::pending().await
        };
        let events = async {
            let mut partial = Vec::new();
            while let Some(frame) = timeout(SILENCE, body.frame()).await.map_err(silent)? {
                watchdog.feed();
                let Ok(chunk) = frame.map_err(|error| failed(&describe(&error)))?.into_data() else { continue };
                let mut rest = &chunk[..];
                while let Some(end) = memchr::memchr(b'\n', rest) {
                    partial.extend_from_slice(&rest[..end]);
                    // Taken, so that one large object does not leave a large buffer behind.
                    self.read(&std::mem::take(&mut partial), version)?;
                    rest = &rest[end + 1..];
                }
                partial.extend_from_slice(rest);
            }
            Ok(())
        };
        tokio::select! {
            biased;
            ended = events => ended?,
            () = caught_up => {}
        }
        if is_reconnecting && started.elapsed() <= CATCH_UP {
            return Err(failed(&"the server ended it at once"));
        }
        self.report(if is_reconnecting { Progress::Reconnected } else { Progress::Heard });
        // A server that is shutting down ends each watch at once.
        sleep(FIRST_RETRY.saturating_sub(started.elapsed())).await;
        Ok(())
    }

    fn read(&self, line: &[u8], version: &mut String) -> Result<(), ApiError> {
        let Ok(Line { r#type, object }) = serde_json::from_slice(line).inspect_err(|error| self.skip(error, None))
        else {
            return Ok(());
        };
        if r#type == "ERROR" {
            let status: Value = serde_json::from_str(object.get()).unwrap_or_default();
            let mut error =
                self.objects.failure("watch", "", status["message"].as_str().unwrap_or_default().to_owned());
            error.code = status["code"].as_u64().and_then(|code| code.try_into().ok());
            return Err(error);
        }
        self.report(Progress::Heard);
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
