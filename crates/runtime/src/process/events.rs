//! Kubernetes Events, written in the background so that they never hold up real work.

use std::{collections::HashMap, time::Duration};

use crate::clock;
use k8s_openapi::{
    api::core::v1::{Event, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::Client;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use crate::Objects;

const BACKLOG: usize = 4096;
/// An object's latest Event is not repeated within this time.
const QUIET_PERIOD: Duration = Duration::from_secs(600);
const LONGEST_MESSAGE: usize = 1024;

#[derive(Clone)]
pub struct Recorder(mpsc::Sender<Note>);

#[derive(PartialEq)]
struct Note {
    about: ObjectReference,
    type_: &'static str,
    reason: String,
    message: String,
}

impl Recorder {
    pub fn start(client: &Client, component: &'static str) -> Self {
        let (sender, notes) = mpsc::channel(BACKLOG);
        tokio::spawn(write_all(Objects::of::<Event>(client), component, notes));
        Self(sender)
    }

    pub fn normal(&self, about: ObjectReference, reason: &str, message: &str) {
        self.record(about, "Normal", reason, message);
    }

    pub fn warning(&self, about: ObjectReference, reason: &str, message: &str) {
        self.record(about, "Warning", reason, message);
    }

    fn record(&self, about: ObjectReference, type_: &'static str, reason: &str, message: &str) {
        let message = message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned();
        if self.0.try_send(Note { about, type_, reason: reason.to_owned(), message }).is_err() {
            tracing::warn!(reason, "dropped an Event: too many are waiting");
        }
    }
}

async fn write_all(events: Objects, component: &str, mut notes: mpsc::Receiver<Note>) {
    let mut latest = HashMap::new();
    let mut forgotten = Instant::now();
    while let Some(note) = notes.recv().await {
        if forgotten.elapsed() > QUIET_PERIOD {
            (latest, forgotten) = (HashMap::new(), Instant::now());
        }
        if latest.get(&note.about.uid) == Some(&note) {
            continue;
        }
        let ObjectReference { kind, namespace, name, .. } = &note.about;
        let object = [namespace, name].into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join("/");
        tracing::info!(kind, object, reason = note.reason, "{}", note.message);
        match events.within(namespace.as_deref().unwrap_or("default")).create(&render(&note, component)).await {
            Ok(_) => _ = latest.insert(note.about.uid.clone(), note),
            Err(error) => tracing::debug!(%error, "cannot record an Event"),
        }
    }
}

fn render(note: &Note, component: &str) -> Value {
    let now = clock::now();
    // Named by UID, since the object's own name may leave no room for a suffix.
    let name = format!("{}.{:x}", note.about.uid.as_deref().unwrap_or(component), now.as_nanosecond());
    json!({
        "metadata": { "name": name },
        "involvedObject": note.about,
        "type": note.type_, "reason": note.reason, "message": note.message,
        "source": { "component": component }, "reportingComponent": component,
        "firstTimestamp": Time(now), "lastTimestamp": Time(now), "count": 1,
    })
}
