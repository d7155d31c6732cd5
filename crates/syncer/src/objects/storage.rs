//! The copies of a claim and its volume, which exist exactly while a pod needs them.

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::PersistentVolume;
use kubeocean_runtime::Objects;
use kubeocean_translate::{json, pod::references::Reference, storage};

use super::{
    copies::{self, Obstacle},
    held,
};
use crate::state::Syncer;

pub async fn sync(syncer: &Syncer, claim: &Reference) -> anyhow::Result<Obstacle> {
    let worker = &syncer.worker;
    if !*worker.allows_storage.borrow() {
        return Ok(None);
    }
    ensure!(worker.has_storage(), "the worker's claims and volumes are not listed yet");
    if let Some(obstacle) = sync_pair(syncer, claim).await? {
        return Ok(Some(obstacle));
    }
    for secret in worker.volumes.find(&claim.to_string()).iter().flat_map(|volume| &volume.secrets) {
        if let Some(obstacle) = copies::sync_content(syncer, secret, &worker.secrets).await? {
            return Ok(Some(obstacle));
        }
    }
    Ok(None)
}

async fn sync_pair(syncer: &Syncer, claim: &Reference) -> anyhow::Result<Obstacle> {
    let (_turn, worker) = (syncer.sources.turn(claim).await, &syncer.worker);
    let claim_copy = worker.claims.get(&worker.claims.objects().key(&claim.physical_name()));
    if claim_copy.as_ref().is_some_and(|copy| !copy.is_copy_of(claim)) {
        return Ok(Some(copies::name_taken(claim)));
    }
    let volume_copies = worker.volumes.find(&claim.to_string());
    let present = || {
        claim_copy
            .iter()
            .map(|copy| (&worker.claims, copy))
            .chain(volume_copies.iter().map(|copy| (&worker.volumes, copy)))
    };
    let remove_all = async || {
        for (cache, copy) in present() {
            held::remove(cache, copy).await?;
        }
        anyhow::Ok(Some(format!("Waiting for the earlier copy of {claim} to be removed")))
    };
    if !copies::is_needed(syncer, claim) || present().any(|(_, copy)| copy.is_spent) {
        syncer.sources.forget(claim);
        return remove_all().await;
    }
    let is_complete =
        present().count() == 2 && present().all(|(_, copy)| syncer.sources.agrees(claim, Some(&copy.fingerprint)));
    let Some(anchor) = syncer.anchor().filter(|_| !is_complete) else { return Ok(None) };

    syncer.sources.begin_reading(claim);
    let original = copies::originals(syncer, claim.kind).within(&claim.namespace).get(&claim.name).await?;
    let Some(original) = original.filter(|original| original.data["status"]["phase"] == "Bound") else {
        return Ok(Some(format!("Waiting for {claim} to exist and be bound")));
    };
    let volume_name = json::text(&original.data["spec"]["volumeName"]);
    let volume = Objects::of::<PersistentVolume>(&syncer.computing.client).get(volume_name).await?;
    let volume =
        volume.filter(|volume| volume.data["spec"]["claimRef"]["uid"].as_str() == original.metadata.uid.as_deref());
    let volume = volume.with_context(|| format!("the PersistentVolume {volume_name} is not bound to {claim}"))?;
    let wanted = match storage::copies(claim, volume_name, &volume.data["spec"], &anchor) {
        Ok(wanted) => wanted,
        Err(refusal) => return Ok(Some(refusal.to_string())),
    };

    let fingerprint = json::text(&wanted.volume["metadata"]["name"]).to_owned();
    // The claim was replaced by one of the same name with other data.
    if present().any(|(_, copy)| copy.fingerprint != fingerprint) {
        return remove_all().await;
    }
    if volume_copies.is_empty() {
        held::write(&worker.volumes, None, wanted.volume).await?;
    }
    if claim_copy.is_none() {
        held::write(&worker.claims, None, wanted.claim).await?;
    }
    syncer.sources.finish_reading(claim, Some(fingerprint));
    Ok(None)
}
