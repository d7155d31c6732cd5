//! The way from the worker to the computing cluster's API server and DNS.

use kubeocean_runtime::{DeleteParams, Requeue};
use kubeocean_translate::pod::network::Routes;

use crate::{computing::NeededService, state::Syncer};

/// The port of the worker chart's Service for the API server.
const MIRROR_API_PORT: u64 = 443;

pub fn routes(syncer: &Syncer) -> Result<Routes, String> {
    let services = &syncer.worker.services;
    let address = |service: &NeededService| {
        let mirror =
            || services.get(&services.objects().key(service.mirrored.mirror)).map(|address| address.to_string());
        service.intranet.only().map(|intranet| intranet.0.clone()).or_else(mirror).ok_or_else(|| {
            format!(
                "The worker has no Service {}: its owner must upgrade the kubeocean-worker chart",
                service.mirrored.mirror
            )
        })
    };
    let [api, dns] = &syncer.computing.services;
    let api_intranet = api.intranet.only();
    Ok(Routes {
        api_address: address(api)?,
        api_port: api_intranet.as_ref().map_or(MIRROR_API_PORT, |intranet| intranet.1),
        api_address_is_certified: api_intranet.is_some(),
        dns_address: address(dns)?,
    })
}

pub async fn reconcile(syncer: &Syncer) -> anyhow::Result<Requeue> {
    for service in syncer.computing.services.iter().filter(|_| !syncer.link.is_down()) {
        sync_slice(syncer, service).await?;
    }
    Ok(Requeue::ON_CHANGE)
}

async fn sync_slice(syncer: &Syncer, service: &NeededService) -> anyhow::Result<()> {
    let (settings, slices, name) = (syncer.settings(), &syncer.worker.slices, service.mirrored.mirror);
    let key = slices.objects().key(name);
    match (slices.get(&key), syncer.anchor(), syncer.worker.services.get(&key)) {
        (Some(present), ..) if settings.is_unbinding => {
            _ = slices.objects().delete(name, &present.0, DeleteParams::default()).await?
        }
        (present, Some(anchor), Some(cluster_ip)) if settings.is_held && !settings.is_unbinding => {
            let wanted = service.mirrored.targets(service.slices.all().iter().map(|slice| &**slice), &cluster_ip);
            if present.is_none_or(|present| present.1 != wanted) {
                // Apply, because RBAC can tie only that way of creating to a name.
                slices
                    .write_through(
                        slices.objects().apply(name, &service.mirrored.manifest(&wanted, &cluster_ip, &anchor)),
                    )
                    .await?;
            }
        }
        _ => {}
    }
    Ok(())
}
