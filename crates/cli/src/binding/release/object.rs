//! Reading, applying and deleting one object of any kind.

use std::time::Duration;

use anyhow::anyhow;
use kube::{
    Api,
    api::{ApiResource, DeleteParams, GroupVersionKind, Patch, PatchParams, Preconditions},
};
use kubeocean_runtime::{Object, objects::describe};
use kubeocean_translate::json;
use serde_json::{Value, json};

use super::manifest::ObjectId;
use crate::{
    cluster::{Cluster, wait_for},
    output::say,
};

/// Helm's field manager. Under any other name, a later `helm upgrade` would meet conflicts.
pub const HELM: &str = "helm";

fn api(cluster: &Cluster, object: &Value) -> (Api<Object>, ObjectId) {
    let (id, api_version) = (ObjectId::of(object), json::text(&object["apiVersion"]));
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &id.kind));
    let api = match &id.namespace {
        Some(namespace) => Api::namespaced_with(cluster.client.clone(), namespace, &resource),
        None => Api::all_with(cluster.client.clone(), &resource),
    };
    (api, id)
}

fn failure(verb: &str, id: &ObjectId, error: &kube::Error) -> anyhow::Error {
    anyhow!("cannot {verb} {id}: {}", describe(error))
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// The cluster's object with the same kind and name.
pub async fn get(cluster: &Cluster, object: &Value) -> anyhow::Result<Option<Value>> {
    let (api, id) = api(cluster, object);
    match api.get(&id.name).await {
        Ok(live) => Ok(Some(json!(live))),
        Err(error) if has_code(&error, 404) => Ok(None),
        Err(error) => Err(failure("read", &id, &error)),
    }
}

/// Whether the cluster has the object's API group and version.
pub async fn is_served(cluster: &Cluster, object: &Value) -> anyhow::Result<bool> {
    let api_version = json::text(&object["apiVersion"]);
    if !api_version.contains('/') {
        return Ok(true);
    }
    match cluster.client.list_api_group_resources(api_version).await {
        Ok(_) => Ok(true),
        Err(error) if has_code(&error, 404) => Ok(false),
        Err(error) => Err(failure("look up", &ObjectId::of(object), &error)),
    }
}

/// Server-side apply. It waits for a CRD that is not served yet, and for an earlier object that is being deleted.
pub async fn apply(cluster: &Cluster, object: &Value, manager: &str, timeout: Duration) -> anyhow::Result<()> {
    let (api, id) = api(cluster, object);
    let attempt = async || match api.patch(&id.name, &PatchParams::apply(manager).force(), &Patch::Apply(object)).await
    {
        Ok(applied) if applied.metadata.deletion_timestamp.is_some() => {
            Ok(Err(format!("the earlier {} is still being deleted", id.name)))
        }
        Ok(_) => Ok(Ok(())),
        Err(error) if has_code(&error, 404) => Ok(Err(format!("{id} cannot be made yet: {}", describe(&error)))),
        Err(error) => Err(failure("apply", &id, &error)),
    };
    wait_for("the cluster", timeout, attempt).await
}

/// Prints what [`apply`] would send.
pub fn print(cluster: &Cluster, object: &Value) -> anyhow::Result<()> {
    say(&format!("---\n# For {}\n{}", cluster.server, serde_saphyr::to_string(object)?));
    Ok(())
}

/// Deletes an object that [`get`] returned, and no successor of it.
pub async fn delete(cluster: &Cluster, live: &Value) -> anyhow::Result<()> {
    let (api, id) = api(cluster, live);
    let uid = Preconditions { uid: live["metadata"]["uid"].as_str().map(str::to_owned), resource_version: None };
    match api.delete(&id.name, &DeleteParams::background().preconditions(uid)).await {
        Err(error) if !has_code(&error, 404) => Err(failure("delete", &id, &error)),
        _ => Ok(()),
    }
}

/// Hands the fields that Helm 3 wrote to Helm's server-side field manager, as Helm 4 does before it applies.
/// Without this, a field that Helm 3 added would stay when the chart no longer has it.
pub async fn adopt_helm_3_fields(cluster: &Cluster, object: &Value) -> anyhow::Result<()> {
    const ATTEMPTS: usize = 5;
    let (api, id) = api(cluster, object);
    for _ in 0..ATTEMPTS {
        let Some(live) = get(cluster, object).await? else { return Ok(()) };
        let Some(managed_fields) = merge_helm_managers(&live["metadata"]["managedFields"]) else { return Ok(()) };
        let metadata =
            json!({ "resourceVersion": live["metadata"]["resourceVersion"], "managedFields": managed_fields });
        match api.patch(&id.name, &PatchParams::default(), &Patch::Merge(json!({ "metadata": metadata }))).await {
            Ok(_) => return Ok(()),
            Err(error) if has_code(&error, 409) => {}
            Err(error) => return Err(failure("patch", &id, &error)),
        }
    }
    Err(anyhow!("cannot patch {id}: it keeps changing"))
}

/// `managedFields` with all of Helm's entries merged into one, or `None` if there is nothing to merge.
fn merge_helm_managers(managed_fields: &Value) -> Option<Vec<Value>> {
    // Helm names its field manager after its binary, which may be `helm3`.
    let is_helms = |entry: &Value| {
        let suffix = json::text(&entry["manager"]).strip_prefix(HELM);
        suffix.is_some_and(|suffix| !suffix.starts_with('-')) && entry["subresource"].is_null()
    };
    let (helms, mut others): (Vec<_>, Vec<_>) = json::items(managed_fields).cloned().partition(is_helms);
    if helms.iter().all(|entry| entry["manager"] == HELM && entry["operation"] == "Apply") {
        return None;
    }
    let mut merged = helms.first()?.clone();
    helms.iter().for_each(|entry| add_fields(&mut merged["fieldsV1"], &entry["fieldsV1"]));
    (merged["manager"], merged["operation"]) = (HELM.into(), "Apply".into());
    others.push(merged);
    Some(others)
}

fn add_fields(set: &mut Value, more: &Value) {
    let (Some(set), Some(more)) = (set.as_object_mut(), more.as_object()) else { return };
    for (field, children) in more {
        add_fields(set.entry(field).or_insert(json!({})), children);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_helms_field_managers_are_merged() {
        let entry = |manager: &str, operation: &str, data: Value| json!({ "manager": manager, "operation": operation, "fieldsV1": { "f:data": data } });
        let (applied, claim) =
            (entry("helm", "Apply", json!({ "f:a": {} })), entry("kubeocean", "Update", json!({ "f:claim": {} })));
        assert_eq!(merge_helm_managers(&json!([applied, claim])), None);
        assert_eq!(
            merge_helm_managers(&json!([entry("helm3", "Update", json!({ "f:b": {} })), claim, applied])),
            Some(vec![claim, entry("helm", "Apply", json!({ "f:a": {}, "f:b": {} }))])
        );
    }
}
