//! Lists and watches.

use std::{io, sync::Arc, time::Duration};

use futures::{Stream, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::{
    Call, Change,
    handlers::Answer,
    selector::Selector,
    service::Server,
    status::Refusal,
    store::{Store, Table},
};

const DEFAULT_WATCH_SECONDS: u64 = 1800;

/// One page. A continue token is the list's version and the last key sent, so all pages show one moment.
pub fn list(store: &mut Store, call: &Call) -> Answer {
    let (version, after) = match call.option("continue").split_once(':') {
        Some((version, key)) => (version.parse().map_err(|error| Refusal::new(400, error))?, key),
        None => (store.version, ""),
    };
    let (table, selector) = (store.table(&call.resource), Selector::of(call));
    if version < table.oldest_version {
        return Err(Refusal::new(
            410,
            "The provided continue parameter is too old to display a consistent list result",
        ));
    }
    let limit = match call.option("limit").parse() {
        Ok(0) | Err(_) => usize::MAX,
        Ok(limit) => table.page_size.map_or(limit, |size| size.min(limit)),
    };
    let objects = table.objects_at(version);
    let mut selected = objects.iter().filter(|(key, object)| key.as_str() > after && selector.matches(object));
    let page: Vec<_> = selected.by_ref().take(limit).collect();
    let mut metadata = json!({ "resourceVersion": version.to_string() });
    if let (Some((last, _)), Some(_)) = (page.last(), selected.next()) {
        metadata["continue"] = format!("{version}:{last}").into();
    }
    let items: Vec<_> = page.iter().map(|(key, object)| as_sent(table, call, key, object)).collect();
    Ok((200, json!({ "apiVersion": "v1", "kind": "List", "metadata": metadata, "items": items })))
}

fn as_sent(table: &Table, call: &Call, key: &str, object: &Value) -> Value {
    let mut sent = if call.is_metadata_only {
        json!({ "apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"] })
    } else {
        object.clone()
    };
    if let Some(corruption) = table.corruptions.get(key) {
        json_patch::merge(&mut sent, corruption);
    }
    sent
}

struct Watch {
    server: Arc<Server>,
    call: Call,
    selector: Selector,
    /// The version up to which changes have been sent.
    version: u64,
    /// Lines that are yet to be sent.
    pending: String,
    breaks: u64,
    deadline: Instant,
    is_over: bool,
}

/// The chunks of a watch's body, each of whole lines.
pub fn watch(server: Arc<Server>, call: Call) -> impl Stream<Item = io::Result<String>> {
    let (selector, mut pending) = (Selector::of(&call), String::new());
    let (version, breaks) = {
        let store = &mut *server.store.lock();
        let latest = store.version;
        let table = store.table(&call.resource);
        let version = call.option("resourceVersion").parse().ok().filter(|version| *version > 0);
        if version.is_none() {
            let present = table.objects.iter().filter(|(_, object)| selector.matches(object));
            pending.extend(present.map(|(key, object)| line("ADDED", as_sent(table, &call, key, object))));
        }
        (version.unwrap_or(latest), table.breaks)
    };
    let deadline =
        Instant::now() + Duration::from_secs(call.option("timeoutSeconds").parse().unwrap_or(DEFAULT_WATCH_SECONDS));
    let watch = Watch { server, call, selector, version, pending, breaks, deadline, is_over: false };
    stream::unfold(watch, |mut watch| async move { Some((watch.next_chunk().await?, watch)) })
}

impl Watch {
    async fn next_chunk(&mut self) -> Option<io::Result<String>> {
        while self.pending.is_empty() {
            if self.is_over {
                return None;
            }
            let mut wake = self.server.store.lock().table(&self.call.resource).wake.subscribe();
            if let Err(error) = self.collect() {
                self.is_over = true;
                return Some(Err(error));
            }
            if self.pending.is_empty() && !self.is_over {
                let _ = timeout_at(self.deadline, wake.changed()).await;
            }
        }
        Some(Ok(std::mem::take(&mut self.pending)))
    }

    /// Adds to `pending` whatever is due.
    fn collect(&mut self) -> io::Result<()> {
        let mut store = self.server.store.lock();
        let latest = store.version;
        let table = store.table(&self.call.resource);
        if table.breaks != self.breaks {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        if self.version < table.oldest_version {
            let message = format!("too old resource version: {} ({})", self.version, table.oldest_version);
            (self.pending, self.is_over) = (line("ERROR", Refusal::new(410, message).status()), true);
            return Ok(());
        }
        if !table.is_paused {
            self.pending =
                table.changes_after(self.version).iter().filter_map(|change| self.event(table, change)).collect();
            self.version = latest;
        }
        self.is_over = Instant::now() >= self.deadline;
        if self.is_over && self.call.option("allowWatchBookmarks") == "true" {
            let metadata = json!({ "resourceVersion": self.version.to_string() });
            self.pending += &line("BOOKMARK", json!({ "apiVersion": "v1", "kind": "Bookmark", "metadata": metadata }));
        }
        Ok(())
    }

    /// An object that starts or stops matching the selector counts as added or deleted.
    fn event(&self, table: &Table, change: &Change) -> Option<String> {
        let [old, new] =
            [&change.old, &change.new].map(|object| object.as_deref().filter(|object| self.selector.matches(object)));
        let type_ = match (old, new) {
            (None, _) => "ADDED",
            (_, None) => "DELETED",
            _ => "MODIFIED",
        };
        let mut object = new.or(old)?.clone();
        object["metadata"]["resourceVersion"] = change.version.to_string().into();
        Some(line(type_, as_sent(table, &self.call, &change.key, &object)))
    }
}

fn line(type_: &str, object: Value) -> String {
    format!("{{\"type\":\"{type_}\",\"object\":{object}}}\n")
}
