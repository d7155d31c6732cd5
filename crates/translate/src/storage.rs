//! Copies of a claim and of its volume, bound to each other in the worker.
//!
//! Both describe storage that the computing cluster owns. The volume's copy is `Retain` and names no provisioner or
//! class, so that deleting the copies can never delete data.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubeocean_api::keys::annotation;
use serde_json::{Value, json};

use crate::{
    Labels,
    anchor::Anchor,
    copies::origin,
    json, names,
    pod::{
        Refusal,
        references::{Kind, Reference},
    },
};

const COPIED_FIELDS: [&str; 4] = ["accessModes", "capacity", "mountOptions", "volumeMode"];
/// Fields that the copy does not get. The computing cluster's scheduler has already checked the node affinity.
const DROPPED_FIELDS: [&str; 5] =
    ["claimRef", "nodeAffinity", "persistentVolumeReclaimPolicy", "storageClassName", "volumeAttributesClassName"];
/// `hostPath` and `local` are not allowed, since they would be the owner's own disks.
const ALLOWED_SOURCES: [&str; 9] =
    ["csi", "nfs", "iscsi", "rbd", "cephfs", "flexVolume", "awsElasticBlockStore", "azureDisk", "gcePersistentDisk"];
const SECRET_FIELDS: [&str; 4] =
    ["secretRef", "controllerPublishSecretRef", "nodeStageSecretRef", "nodePublishSecretRef"];
/// The computing cluster expands volumes itself, so these Secrets are not copied.
const EXPANSION_SECRET_FIELDS: [&str; 2] = ["controllerExpandSecretRef", "nodeExpandSecretRef"];

#[derive(Debug)]
pub struct Copies {
    pub volume: Value,
    pub claim: Value,
}

pub fn copies(claim: &Reference, volume_name: &str, volume: &Value, anchor: &Anchor) -> Result<Copies, Refusal> {
    let (claim_copy, volume_copy) = (claim.physical_name(), names::physical("", volume_name));
    let mut secrets = Vec::new();
    let mut spec = json!({
        "persistentVolumeReclaimPolicy": "Retain",
        "claimRef": { "namespace": anchor.namespace, "name": claim_copy },
    });
    for (field, mut value) in
        json::fields(volume).into_iter().filter(|(field, _)| !DROPPED_FIELDS.contains(&field.as_str()))
    {
        if ALLOWED_SOURCES.contains(&field.as_str()) {
            secrets.extend(rename_secrets(&mut value, claim, anchor));
        } else if !COPIED_FIELDS.contains(&field.as_str()) {
            return Err(Refusal::new(
                format!("PersistentVolume {volume_name}: spec.{field}"),
                "is not supported on a vnode",
            ));
        }
        json::set(&mut spec, &field, value);
    }
    let mut annotations = origin(claim);
    annotations.insert(annotation::VOLUME_SECRETS.to_owned(), secrets.join(","));
    Ok(Copies {
        claim: json!({
            "metadata": anchor.dependent(&claim_copy, Labels::new(), origin(claim)),
            "spec": {
                "volumeName": volume_copy, "storageClassName": "", "volumeMode": volume["volumeMode"],
                "accessModes": volume["accessModes"], "resources": { "requests": volume["capacity"] },
            },
        }),
        volume: json!({ "metadata": { "name": volume_copy, "labels": anchor.marks(), "annotations": annotations }, "spec": spec }),
    })
}

fn rename_secrets(source: &mut Value, claim: &Reference, anchor: &Anchor) -> Vec<String> {
    EXPANSION_SECRET_FIELDS.iter().for_each(|field| _ = json::take(source, field));
    let rename = |field: &&str| {
        let secret = source.get_mut(*field)?;
        let namespace = secret["namespace"].as_str().unwrap_or(&claim.namespace);
        let (key, copy) = (
            format!("{namespace}/{}", json::text(&secret["name"])),
            names::physical(namespace, json::text(&secret["name"])),
        );
        *secret = json!({ "namespace": anchor.namespace, "name": copy });
        Some(key)
    };
    SECRET_FIELDS.iter().filter_map(rename).collect()
}

/// The Secrets that a volume's copy needs.
pub fn secrets_of(volume_copy: &ObjectMeta) -> Vec<Reference> {
    let listed = volume_copy.annotations.as_ref().and_then(|annotations| annotations.get(annotation::VOLUME_SECRETS));
    let keys = listed.into_iter().flat_map(|listed| listed.split(',')).filter_map(|key| key.split_once('/'));
    keys.map(|(namespace, name)| Reference::new(Kind::Secret, namespace, name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{anchor, split};

    fn copy(volume: Value) -> Result<Copies, Refusal> {
        copies(&Reference::new(Kind::Claim, "team", "data"), "pv1", &volume, &anchor())
    }

    #[test]
    fn a_copy_can_delete_nothing_and_names_only_copied_secrets() {
        let secret = |name: &str| json!({ "namespace": "storage", "name": name });
        let csi = json!({ "driver": "d", "nodeStageSecretRef": secret("stage"), "controllerExpandSecretRef": secret("admin") });
        let copies =
            copy(json!({ "csi": csi, "persistentVolumeReclaimPolicy": "Delete", "storageClassName": "fast" })).unwrap();
        let (metadata, volume) = split(copies.volume);
        let expected = json!({
            "persistentVolumeReclaimPolicy": "Retain",
            "claimRef": { "namespace": "mount", "name": copies.claim["metadata"]["name"] },
            "csi": { "driver": "d", "nodeStageSecretRef": { "namespace": "mount", "name": names::physical("storage", "stage") } },
        });
        assert_eq!(volume["spec"], expected);
        assert_eq!(secrets_of(&metadata), [Reference::new(Kind::Secret, "storage", "stage")]);
        assert_eq!(copies.claim["spec"]["volumeName"], json!(metadata.name));
    }

    #[test]
    fn the_owners_own_disks_are_refused() {
        for kind in ["hostPath", "local", "novel"] {
            assert_eq!(copy(json!({ kind: {} })).unwrap_err().field, format!("PersistentVolume pv1: spec.{kind}"));
        }
    }
}
