//! A pod's token Secrets: made before it starts, renewed while it runs, and removed afterwards.

use anyhow::bail;
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ServiceAccount;
use kubeocean_runtime::Objects;
use kubeocean_runtime::clock;
use kubeocean_translate::{
    copies::Purpose,
    pod::{VirtualPod, tokens},
};

use super::is_using_worker;
use crate::{objects::held, state::Syncer};

/// Returns when the next one is due.
pub async fn keep_fresh(syncer: &Syncer, pod: &VirtualPod) -> anyhow::Result<Option<Timestamp>> {
    let (secrets, Some(anchor)) = (&syncer.worker.secrets, syncer.anchor()) else { return Ok(None) };
    let mut next = None;
    for volume in tokens::needed_by(pod) {
        let (now, present) = (clock::now(), secrets.get(&secrets.objects().key(&volume.secret)));
        match present.as_ref().map(|present| &present.purpose) {
            Some(Purpose::Tokens { of, renew_at }) if *of == pod.id && now < *renew_at => {
                next = next.into_iter().chain([*renew_at]).min();
                continue;
            }
            Some(Purpose::Tokens { of, .. }) if *of == pod.id => {}
            Some(_) => bail!("the name {} is taken in the worker by a Secret that is not this pod's", volume.secret),
            None => {}
        }
        let accounts = Objects::of::<ServiceAccount>(&syncer.computing.client).within(&pod.id.namespace);
        let requests =
            volume.requests.iter().map(|request| accounts.create_subresource(tokens::account(pod), "token", request));
        let answers: Vec<_> = try_join_all(requests).await?.into_iter().map(|answer| answer.data).collect();
        // The write wakes this pod again, which then reads the new time.
        held::write(secrets, present.as_deref(), volume.secret(pod, &anchor, &answers, now)).await?;
    }
    Ok(next)
}

pub async fn remove_unused(syncer: &Syncer, key: &str) -> anyhow::Result<()> {
    let secrets = &syncer.worker.secrets;
    for secret in secrets.find(key).iter().filter(|_| !syncer.link.is_down()) {
        if matches!(&secret.purpose, Purpose::Tokens { of, .. } if !is_using_worker(syncer, of)) {
            held::remove(secrets, secret).await?;
        }
    }
    Ok(())
}
