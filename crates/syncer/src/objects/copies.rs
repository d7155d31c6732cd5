//! Copies of ConfigMaps and Secrets, which exist exactly while a pod needs them.
//!
//! A missing original simply has no copy. The worker's kubelet then does what any kubelet does about it.

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Secret};
use kubeocean_runtime::{Cache, Objects, Requeue, cache, fingerprint};
use kubeocean_translate::{
    copies,
    pod::references::{Kind, Reference},
};

use super::{
    held::{self, Held},
    storage,
};
use crate::{pods, state::Syncer};

/// Why a pod that names an object cannot start yet.
pub type Obstacle = Option<String>;

pub async fn reconcile(syncer: &Syncer, source: Reference) -> anyhow::Result<Requeue> {
    if !syncer.link.is_down() {
        sync(syncer, &source).await?;
    }
    if source.kind == Kind::Claim {
        let users = syncer.computing.pods.find(&source.to_string());
        let waiting = users.iter().filter(|pod| syncer.ledger.holds(&pod.id));
        waiting.for_each(|pod| pods::wake(syncer, pod.id.key()));
    }
    Ok(Requeue::ON_CHANGE)
}

/// Makes, repairs or removes the copy of one object.
pub async fn sync(syncer: &Syncer, source: &Reference) -> anyhow::Result<Obstacle> {
    match source.kind {
        Kind::ConfigMap => sync_content(syncer, source, &syncer.worker.config_maps).await,
        Kind::Secret => sync_content(syncer, source, &syncer.worker.secrets).await,
        Kind::Claim => storage::sync(syncer, source).await,
    }
}

pub(super) async fn sync_content(syncer: &Syncer, source: &Reference, cache: &Cache<Held>) -> anyhow::Result<Obstacle> {
    let _turn = syncer.sources.turn(source).await;
    let present = cache.get(&cache.objects().key(&source.physical_name()));
    if present.as_ref().is_some_and(|present| !present.is_copy_of(source)) {
        return Ok(Some(name_taken(source)));
    }
    if !is_needed(syncer, source) {
        syncer.sources.forget(source);
        if let Some(present) = present {
            held::remove(cache, &present).await?;
        }
        return Ok(None);
    }
    let copied = present.as_ref().map(|present| present.fingerprint.as_str());
    let Some(anchor) = syncer.anchor().filter(|_| !syncer.sources.agrees(source, copied)) else { return Ok(None) };

    syncer.sources.begin_reading(source);
    let original = originals(syncer, source.kind).within(&source.namespace).get(&source.name).await?;
    let content = original.map(|original| copies::content(&original.data));
    let wanted = content.as_ref().map(|content| fingerprint(content.to_string()));
    match (content, present.as_deref()) {
        _ if wanted.as_deref() == copied => {}
        (Some(content), present) => held::write(cache, present, copies::manifest(source, content, &anchor)).await?,
        (None, Some(present)) => held::remove(cache, present).await?,
        (None, None) => {}
    }
    syncer.sources.finish_reading(source, wanted);
    Ok(None)
}

pub(super) fn name_taken(source: &Reference) -> String {
    format!("The name for the copy of {source} is taken in the worker by an object that is not its copy")
}

pub(super) fn is_needed(syncer: &Syncer, source: &Reference) -> bool {
    let key = source.to_string();
    syncer.computing.pods.any(&key, |pod| pods::is_using_worker(syncer, &pod.id))
        || source.kind == Kind::Secret && syncer.worker.has_storage() && syncer.worker.volumes.any(&key, |_| true)
}

pub(super) fn originals(syncer: &Syncer, kind: Kind) -> Objects {
    let client = &syncer.computing.client;
    match kind {
        Kind::ConfigMap => Objects::of::<ConfigMap>(client),
        Kind::Secret => Objects::of::<Secret>(client),
        Kind::Claim => Objects::of::<PersistentVolumeClaim>(client),
    }
}

/// Hears of every change to an original, and keeps nothing of the many that no pod names.
pub async fn follow_sources(syncer: &Syncer) {
    let follow = async |kind: Kind| {
        cache::MetadataWatch::new(originals(syncer, kind))
            .watch(|changed| match changed {
                Some(metadata) => {
                    let [namespace, name] =
                        [&metadata.namespace, &metadata.name].map(|text| text.as_deref().unwrap_or_default());
                    let source = Reference::new(kind, namespace, name);
                    syncer.sources.forget(&source);
                    if is_needed(syncer, &source) {
                        syncer.queues.copies.add(source);
                    }
                }
                None => {
                    syncer.sources.forget_all(kind);
                    let (pods, volumes) = (syncer.computing.pods.all(), syncer.worker.volumes.all());
                    let named = pods
                        .iter()
                        .flat_map(|pod| &pod.references)
                        .chain(volumes.iter().flat_map(|volume| &volume.secrets));
                    named
                        .filter(|source| source.kind == kind)
                        .for_each(|source| syncer.queues.copies.add(source.clone()));
                }
            })
            .await;
    };
    join_all([Kind::ConfigMap, Kind::Secret, Kind::Claim].map(follow)).await;
}
