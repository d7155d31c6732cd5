//! Listing and then watching, for ever.
//!
//! kube's own watcher builds every field of every object, and stops at the first that it cannot decode.

use std::time::Duration;

use http::{Request, header::ACCEPT};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    ApiError, Object, Objects,
    decode::Decoded,
    objects::{describe, unreadable},
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// Short, since a reclaim may be waiting behind a watch that is down.
pub(crate) const LAST_RETRY: Duration = Duration::from_secs(8);
const PAGE: usize = 500;
const PAGE_TIME: Duration = Duration::from_secs(65);
/// The server ends each watch after this. One that goes on without a word has been cut off by something in between.
const WATCH_SECONDS: u64 = 55;
pub(crate) const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 5);

pub(crate) enum Event {
    ListStarted,
    Listed(Object),
    ListFinished,
    Written(Object),
    Deleted(Object),
    /// Nothing has changed, and the watch works.
    Quiet,
    /// The server turns the calls away.
    Refused,
}

#[derive(Clone, Default)]
pub(crate) struct Selection {
    pub labels: String,
    pub fields: String,
    pub only_metadata: bool,
    /// Lists one object, only to learn where to watch from.
    pub only_changes: bool,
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
    object: Decoded,
}

/// Never returns.
pub(crate) async fn follow(objects: &Objects, selection: &Selection, take: impl Fn(Event)) {
    let watcher = Watcher { objects, selection, take };
    let (mut version, mut delay, mut last_failure) = (None, FIRST_RETRY, Instant::now());
    loop {
        let outcome = match &mut version {
            Some(version) => watcher.watch(version).await,
            None => watcher.list().await.map(|listed| version = Some(listed)),
        };
        let Err(error) = outcome else { continue };
        match error.code {
            Some(401 | 403 | 404) => (watcher.take)(Event::Refused),
            // Too old, or after a restore from backup too new.
            Some(410 | 504) => version = None,
            _ => {}
        }
        tracing::warn!(%error, "retrying a watch");
        delay = if last_failure.elapsed() > LAST_RETRY * 4 { FIRST_RETRY } else { LAST_RETRY.min(delay * 2) };
        last_failure = Instant::now();
        sleep(delay.max(error.retry_after)).await;
    }
}

struct Watcher<'a, F> {
    objects: &'a Objects,
    selection: &'a Selection,
    take: F,
}

impl<F: Fn(Event)> Watcher<'_, F> {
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
        let failed = |cause: &dyn ToString| self.objects.failure("list", "", cause.to_string());
        let (limit, mut next) = (if self.selection.only_changes { 1 } else { PAGE }.to_string(), String::new());
        (self.take)(Event::ListStarted);
        loop {
            let request = self.request("PartialObjectMetadataList", &[("limit", &limit), ("continue", &next)]);
            let body = self.objects.fetch("list", "", request.map_err(|error| failed(&error))?, PAGE_TIME).await?;
            let page: Page = serde_json::from_slice(&body).map_err(|error| failed(&unreadable(&error)))?;
            for item in page.items.unwrap_or_default() {
                match serde_json::from_str(item.get()) {
                    Ok(Decoded(object)) => (self.take)(Event::Listed(object)),
                    Err(error) => self.skip(&error),
                }
            }
            next = page.metadata.r#continue;
            if next.is_empty() || self.selection.only_changes {
                (self.take)(Event::ListFinished);
                return Ok(page.metadata.resource_version);
            }
        }
    }

    /// One watch, until the server ends it.
    async fn watch(&self, version: &mut String) -> Result<(), ApiError> {
        let failed = |cause: &dyn ToString| self.objects.failure("watch", "", cause.to_string());
        let (started, seconds) = (Instant::now(), WATCH_SECONDS.to_string());
        let options = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
            ("resourceVersion", version),
        ];
        let request = self.request("PartialObjectMetadata", &options).map_err(|error| failed(&error))?;
        let silent = |_| failed(&"it has fallen silent");
        let mut body = timeout(SILENCE, self.objects.open("watch", "", request)).await.map_err(silent)??;
        let mut partial = Vec::new();
        while let Some(frame) = timeout(SILENCE, body.frame()).await.map_err(silent)? {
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
        (self.take)(Event::Quiet);
        // A server that is shutting down ends each watch at once.
        sleep(FIRST_RETRY.saturating_sub(started.elapsed())).await;
        Ok(())
    }

    fn read(&self, line: &[u8], version: &mut String) -> Result<(), ApiError> {
        let Ok(Line { r#type, object: Decoded(object) }) =
            serde_json::from_slice(line).inspect_err(|error| self.skip(error))
        else {
            return Ok(());
        };
        if r#type == "ERROR" {
            let mut error =
                self.objects.failure("watch", "", object.data["message"].as_str().unwrap_or_default().to_owned());
            error.code = object.data["code"].as_u64().and_then(|code| code.try_into().ok());
            return Err(error);
        }
        object.metadata.resource_version.iter().for_each(|seen| version.clone_from(seen));
        match r#type {
            "ADDED" | "MODIFIED" => (self.take)(Event::Written(object)),
            "DELETED" => (self.take)(Event::Deleted(object)),
            _ => {}
        }
        Ok(())
    }

    fn skip(&self, error: &serde_json::Error) {
        tracing::warn!(resource = self.objects.plural(), error = unreadable(error), "skipping an object");
    }
}
