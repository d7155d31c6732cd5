//! Keeps the CapacityOffers in the worker as the groups want them.

use kubeocean_api::{
    nodegroup::{GROUP_LABEL, NodeGroup},
    offer::CLUSTER_UID_LABEL,
};
use kubeocean_translate::{json::merge_patch, names};
use serde_json::json;

use super::borrowers::Offer;
use crate::{error::Result, object::ObjectExt, worker::lending::Lending};

/// Groups in different namespaces or clusters can have the same name and the same worker.
pub fn offer_name(group: &NodeGroup) -> String {
    format!("{}-{:.8}", group.name(), names::hash(group.uid_str()))
}

/// Creates or updates a group's offer to one borrower.
pub async fn publish(lending: &Lending, cluster_uid: &str, group: &NodeGroup, offer: &Offer) -> Result<()> {
    let (cache, name) = (&lending.offers, offer_name(group));
    let calls = cache.objects().within(&offer.namespace).because(format!("the NodeGroup {} can grow", group.name()));
    match cache.get(&calls.key(&name)) {
        None => {
            let labels = json!({ CLUSTER_UID_LABEL: cluster_uid, GROUP_LABEL: group.name() });
            cache
                .create(&calls, &json!({ "metadata": { "name": name, "labels": labels }, "spec": offer.spec }))
                .await?;
        }
        Some(stored) => {
            if let Some(spec) = merge_patch(&json!(stored.spec), &json!(offer.spec)) {
                cache.write_through(calls.patch(&name, &json!({ "spec": spec }))).await?;
            }
        }
    }
    Ok(())
}

/// Deletes every offer but the `wanted` ones, which are given by namespace and name.
pub async fn withdraw_others(lending: &Lending, wanted: &[(&str, String)]) -> Result<()> {
    let mut outcome = Ok(());
    for offer in lending.offers.all() {
        if !wanted.iter().any(|(namespace, name)| *namespace == offer.namespace_str() && name == offer.name()) {
            let calls = lending.offers.objects().within(offer.namespace_str()).because("the offer has ended");
            outcome = outcome.and(lending.offers.delete(&calls, offer.name(), offer.uid_str()).await);
        }
    }
    Ok(outcome?)
}
