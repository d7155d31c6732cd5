//! Keeps a stopping proxier answering until the worker's nodes send it no more lookups.

use std::{net::IpAddr, sync::Arc, time::Duration};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Client;
use kubeocean_api::names::DNS_MIRROR;
use kubeocean_runtime::{Cache, Objects};
use kubeocean_translate::endpoints::Targets;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::Responder;

/// A syncer that is restarting too needs a while to take this replica out of the slice.
const PATIENCE: Duration = Duration::from_secs(60);
/// Without an answer from the worker, the slice cannot change either.
const LIST_PATIENCE: Duration = Duration::from_secs(5);
/// For the queries that were sent last.
const LAST_QUERIES: Duration = Duration::from_secs(1);

pub async fn wait(responder: &Responder, worker: &Client, mount_namespace: &str, own: IpAddr) {
    if !responder.clients.has_any() || !responder.mirrors.terms().allows_services {
        return;
    }
    let slices = Objects::of::<EndpointSlice>(worker).within(mount_namespace);
    let slice = Cache::new(slices, |slice| Some(Targets::read(&slice.data))).named(DNS_MIRROR);
    let changed = Arc::new(Notify::new());
    let notifier = changed.clone();
    slice.subscribe(move |_, _| notifier.notify_one());
    let until_left_out = async {
        let _ = timeout(LIST_PATIENCE, slice.synced()).await;
        while slice.only().is_some_and(|targets| targets.servers("UDP").any(|(address, _)| address == own)) {
            changed.notified().await;
        }
    };
    tokio::select! {
        () = slice.watch() => {}
        _ = timeout(PATIENCE, until_left_out) => {}
    }
    sleep(responder.mirrors.terms().settle_time.unsigned_abs() + LAST_QUERIES).await;
}
