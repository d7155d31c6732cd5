//! The worker's Events about a physical pod, retold about its virtual pod.

use std::time::Duration;

use futures::{StreamExt, channel::mpsc, join};
use k8s_openapi::api::core::v1::Event;
use kubeocean_runtime::{Object, Objects, cache};
use kubeocean_translate::{json, pod::events};
use parking_lot::Mutex;

use crate::state::Syncer;

const BACKLOG: usize = 4096;
const CONCURRENCY: usize = 4;
/// An Event can overtake the pod that it is about.
const POD_DELAY: Duration = Duration::from_millis(250);

pub async fn relay(syncer: &Syncer) {
    let (sender, received) = mpsc::channel(BACKLOG);
    let sender = Mutex::new(sender);
    let watch = cache::watch_writes(&syncer.worker.events, events::WORTH_RETELLING, |event| {
        if sender.lock().try_send(event).is_err() {
            tracing::warn!("dropped an Event of the worker: too many are waiting");
        }
    });
    join!(watch, received.for_each_concurrent(CONCURRENCY, |event| retell(syncer, event)));
}

async fn retell(syncer: &Syncer, event: Object) {
    let about = &event.data["involvedObject"];
    let find = || {
        let physical =
            syncer.worker.pods.get(&syncer.worker.mounted_pods().key(json::text(&about["name"])))?.leased()?.clone();
        let pod = syncer
            .computing
            .pods
            .get(&physical.of.key())
            .filter(|pod| pod.id == physical.of && about["uid"] == physical.uid)?;
        Some((pod, physical))
    };
    if find().is_none() {
        tokio::time::sleep(POD_DELAY).await;
    }
    let Some((pod, physical)) = find() else { return };
    let retold = events::retell(&event.metadata, &event.data, &pod.unpack(), &physical.unpack());
    let events = Objects::of::<Event>(&syncer.computing.client).within(&pod.id.namespace);
    if let Err(error) = events.apply(json::text(&retold["metadata"]["name"]), &retold).await {
        tracing::debug!(%error, "cannot retell an Event");
    }
}
