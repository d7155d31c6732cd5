//! The proxier's two conditions on its binding.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kubeocean_api::condition::Conditions;
use kubeocean_runtime::clock;
use serde_json::json;

use crate::state::Proxier;

/// How often to try after a conflict. The manager, the syncer and the other replica write the same list.
const ATTEMPTS: usize = 5;

pub fn get(proxier: &Proxier, type_: &str) -> Option<Condition> {
    proxier.binding.only()?.0.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == type_).cloned()
}

/// Sets a condition. Call it only when this replica's own state has changed: if it corrected what another replica
/// wrote, the two would overwrite each other forever.
pub async fn set(proxier: &Proxier, type_: &str, holds: bool, reason: &str, message: &str) {
    let cache = &proxier.binding;
    let bindings = cache.objects().because(format!("the condition {type_} is now {holds}: {reason}"));
    for _ in 0..ATTEMPTS {
        let Some(binding) = cache.only() else { return };
        let previous = binding.0.status.clone().unwrap_or_default().conditions;
        let mut conditions = Conditions::after(&previous, None, clock::now());
        conditions.set(type_, holds, reason, message);
        let next = conditions.finish();
        if next == previous {
            return;
        }
        let patch = json!({ "metadata": binding.guard(), "status": { "conditions": next } });
        match cache.write_through(bindings.patch_status(binding.name(), &patch)).await {
            Ok(_) => return,
            Err(error) if error.is_conflict() => _ = cache.write_through(cache.objects().get(binding.name())).await,
            Err(error) => return tracing::warn!(%error, type_, "cannot set a condition"),
        }
    }
}
