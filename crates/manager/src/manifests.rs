//! The objects that a binding gets. The chart supplies the pod templates, and this module adds the binding's name and
//! credential to them.

use std::path::Path;

use anyhow::{Context, ensure};
use kube::ResourceExt;
use kubeocean_api::{
    keys::{annotation, label},
    names::KUBECONFIG_KEY,
};
use kubeocean_runtime::{Binding, credential::Credential, fingerprint};
use kubeocean_translate::{json, names::label_value};
use serde_json::{Value, json};

const CREDENTIAL_VOLUME: &str = "worker-credential";
const CREDENTIAL_FOLDER: &str = "/etc/kubeocean/worker";
/// The volume of the proxier's template that a binding's annotation can point at another Secret.
const CERTIFICATE_VOLUME: &str = "serving-certificate";
/// The name in the proxier's template of the port that its Service leads to.
const SERVICE_PORT: &str = "kubelet-api";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Syncer,
    Proxier,
}

impl Component {
    pub const BOTH: [Self; 2] = [Self::Syncer, Self::Proxier];

    pub fn name(self) -> &'static str {
        match self {
            Self::Syncer => "syncer",
            Self::Proxier => "proxier",
        }
    }

    pub fn deployment_name(self, binding: &Binding) -> String {
        format!("kubeocean-{}-{}", self.name(), binding.0.spec.cluster_id)
    }
}

/// The `spec` of each component's Deployment.
pub struct Templates {
    syncer: Value,
    proxier: Value,
}

impl Templates {
    pub fn read(syncer: &Path, proxier: &Path) -> anyhow::Result<Self> {
        let read = |folder: &Path| {
            let path = folder.join("deployment.yaml");
            let parse = || Self::parse(&std::fs::read_to_string(&path)?);
            parse().with_context(|| format!("cannot read the template {}", path.display()))
        };
        Ok(Self { syncer: read(syncer)?, proxier: read(proxier)? })
    }

    #[cfg(test)]
    pub fn minimal() -> Self {
        let spec = Self::parse("spec: {template: {metadata: {}, spec: {containers: [{name: server}]}}}").unwrap();
        Self { syncer: spec.clone(), proxier: spec }
    }

    fn parse(text: &str) -> anyhow::Result<Value> {
        let spec = json::take(&mut serde_saphyr::from_str(text)?, "spec");
        let (metadata, pod) = (&spec["template"]["metadata"], &spec["template"]["spec"]);
        ensure!(
            metadata.is_object() && pod["containers"][0].is_object(),
            "it needs spec.template.metadata and a container"
        );
        Ok(spec)
    }

    /// The user name under which proxiers call the API server.
    pub fn proxier_user(&self, namespace: &str) -> String {
        format!(
            "system:serviceaccount:{namespace}:{}",
            json::text(&self.proxier["template"]["spec"]["serviceAccountName"])
        )
    }

    pub fn deployment(&self, component: Component, binding: &Binding, credential: &Credential) -> Value {
        let name = component.deployment_name(binding);
        let mut spec = if component == Component::Syncer { &self.syncer } else { &self.proxier }.clone();
        let metadata = metadata(&name, component.name(), binding);
        spec["selector"] = json!({ "matchLabels": { "k8s-app": name } });

        let template = &mut spec["template"];
        let digest = fingerprint(credential.to_secret_data().to_string());
        extend(&mut template["metadata"], "labels", json!({ "k8s-app": name }));
        extend(&mut template["metadata"], "labels", metadata["labels"].clone());
        extend(&mut template["metadata"], "annotations", json!({ annotation::CREDENTIAL_HASH: digest }));

        let pod = &mut template["spec"];
        if let Some(secret) = binding.0.annotations().get(annotation::PROXIER_SECRET) {
            for volume in json::items_mut(pod, "volumes").filter(|volume| volume["name"] == CERTIFICATE_VOLUME) {
                json::set(volume, "secret", json!({ "secretName": secret.trim(), "optional": true }));
            }
        }
        extend(
            pod,
            "volumes",
            json!([{ "name": CREDENTIAL_VOLUME, "secret": { "secretName": credential_name(binding) } }]),
        );
        let container = &mut pod["containers"][0];
        extend(
            container,
            "volumeMounts",
            json!([{ "name": CREDENTIAL_VOLUME, "mountPath": CREDENTIAL_FOLDER, "readOnly": true }]),
        );
        let flags = [
            format!("--cluster-binding-name={}", binding.name()),
            format!("--worker-kubeconfig={CREDENTIAL_FOLDER}/{KUBECONFIG_KEY}"),
        ];
        extend(container, "args", json!(flags));
        json!({ "metadata": metadata, "spec": spec })
    }
}

/// Adds to a field that is a list or a map.
fn extend(object: &mut Value, field: &str, more: Value) {
    let extended = match (json::take(object, field), more) {
        (Value::Array(own), Value::Array(more)) => own.into_iter().chain(more).collect(),
        (Value::Object(own), Value::Object(more)) => own.into_iter().chain(more).collect(),
        (_, more) => more,
    };
    json::set(object, field, extended);
}

pub fn credential_name(binding: &Binding) -> String {
    format!("kubeocean-credential-{}", binding.0.spec.cluster_id)
}

/// The Secret that the servers mount: a copy of the credential that passed the checks. With it they can clean up even
/// when the user's Secret is deleted first.
pub fn credential(binding: &Binding, credential: &Credential) -> Value {
    json!({ "metadata": metadata(&credential_name(binding), "credential", binding), "data": credential.to_secret_data() })
}

pub fn service(binding: &Binding) -> Value {
    let proxier = Component::Proxier.deployment_name(binding);
    json!({
        "metadata": metadata(&format!("{proxier}-svc"), Component::Proxier.name(), binding),
        "spec": { "selector": { "k8s-app": proxier }, "ports": [{ "name": SERVICE_PORT, "port": 10250, "targetPort": SERVICE_PORT }] },
    })
}

/// The metadata has no owner reference, or a foreground deletion of the binding would remove the syncer too early.
fn metadata(name: &str, component: &str, binding: &Binding) -> Value {
    let instance = label_value(binding.name());
    json!({
        "name": name,
        "annotations": { annotation::BINDING_NAME: binding.name() },
        "labels": {
            "app.kubernetes.io/name": format!("kubeocean-{component}"),
            "app.kubernetes.io/instance": instance,
            "app.kubernetes.io/part-of": "kubeocean",
            "app.kubernetes.io/managed-by": "kubeocean-manager",
            label::COMPONENT: component,
            label::CLUSTER_BINDING: instance,
            label::BINDING_UID: binding.uid(),
        },
    })
}
