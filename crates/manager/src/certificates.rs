//! Approves a proxier's serving certificate, if it is for that pod's own address and nothing else.
//!
//! An API server believes such a certificate to be a kubelet's. One for another address would let a proxier pose as a
//! real node.

use kube::ResourceExt;
use kubeocean_api::keys::label;
use kubeocean_runtime::{
    Object, Requeue,
    csr::{CsrError, NodeIdentity},
};
use kubeocean_translate::json;
use serde_json::{Value, json};

use crate::{manifests::Component, server_pod::ServerPod, state::Manager};

#[derive(Debug, PartialEq)]
pub struct Request {
    pub name: String,
    pub uid: String,
    pub binding_uid: String,
    version: Option<String>,
    /// The spec is kept only until the request is approved or denied.
    spec: Option<Value>,
}

impl Request {
    pub fn read(request: Object) -> Option<Self> {
        let is_decided = json::items(&request.data["status"]["conditions"]).next().is_some();
        Some(Self {
            name: request.name_any(),
            uid: request.uid()?,
            binding_uid: request.labels().get(label::BINDING_UID)?.clone(),
            version: request.resource_version(),
            spec: (!is_decided).then(|| request.data["spec"].clone()),
        })
    }
}

pub async fn reconcile(manager: &Manager, name: String) -> anyhow::Result<Requeue> {
    let proxier_user = manager.templates.proxier_user(manager.client.default_namespace());
    let Some(request) = manager.requests.get(&name) else { return Ok(Requeue::ON_CHANGE) };
    // Requests of other users are left to other approvers.
    let Some(spec) = request.spec.as_ref().filter(|spec| spec["username"] == proxier_user) else {
        return Ok(Requeue::ON_CHANGE);
    };
    // The API server copies the pod's UID from the requester's token, so the requester cannot choose it.
    let pod_uid = &spec["extra"]["authentication.kubernetes.io/pod-uid"][0];
    let pods = manager.pods.find(&request.binding_uid);
    let pod = pods.iter().find(|pod| *pod_uid == pod.uid && pod.component == Component::Proxier.name());
    // The request may arrive before the pod's status has an address. That status then enqueues the request again.
    if pod_uid.is_string() && pod.is_none_or(|pod| pod.addresses.is_empty()) {
        return Ok(Requeue::ON_CHANGE);
    }
    let (type_, message) = match pod.ok_or(Denial::NotFromPod).and_then(|pod| verify(spec, pod)) {
        Ok(()) => ("Approved", "it names only the proxier's own address".to_owned()),
        Err(denial) => ("Denied", denial.to_string()),
    };
    let condition = json!({ "type": type_, "status": "True", "reason": "KubeoceanManager", "message": message });
    let patch = json!({ "metadata": { "resourceVersion": request.version }, "status": { "conditions": [condition] } });
    let requests = manager.requests.objects().because(format!("{type_}: {message}"));
    manager.requests.write_through(requests.patch_by_key(&name, Some("approval"), &patch)).await?;
    Ok(Requeue::ON_CHANGE)
}

/// The text is written into the request's `Denied` condition.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Denial {
    #[error(transparent)]
    Invalid(#[from] CsrError),
    #[error("it was not made with a pod's own token")]
    NotFromPod,
    #[error("it asks for more than serving")]
    ExtraUsage,
    #[error("its subject is not the pod's name")]
    WrongName,
    #[error("it names something other than the pod's address")]
    WrongAddress,
}

fn verify(spec: &Value, pod: &ServerPod) -> Result<(), Denial> {
    let identity = NodeIdentity::parse(&spec["request"])?;
    let is_pod_address = |address: &_| pod.addresses.iter().any(|own| own.parse().as_ref() == Ok(address));
    if spec["usages"] != json!(["digital signature", "server auth"]) {
        Err(Denial::ExtraUsage)
    } else if identity.node_name != pod.name {
        Err(Denial::WrongName)
    } else if !identity.has_alternative_names() {
        Err(CsrError::NoAlternativeNames.into())
    } else if !identity.dns_names.is_empty() || !identity.addresses.iter().all(is_pod_address) {
        Err(Denial::WrongAddress)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    fn request(common_name: &str, names: &[&str], usage: &str) -> Value {
        let mut params =
            CertificateParams::new(names.iter().map(|name| (*name).to_owned()).collect::<Vec<_>>()).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.distinguished_name.push(DnType::CommonName, common_name);
        let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        json!({ "request": ByteString(pem.into()), "usages": ["digital signature", usage] })
    }

    #[test]
    fn approves_the_pods_own_address_and_nothing_else() {
        let mut pod = ServerPod::default();
        (pod.name, pod.addresses) = ("proxier-1".to_owned(), vec!["10.0.0.5".to_owned(), "fd00::5".to_owned()]);
        let own = "system:node:proxier-1";
        for (spec, expected) in [
            (request(own, &["10.0.0.5", "fd00:0::5"], "server auth"), Ok(())),
            (request(own, &["10.0.0.5", "10.0.0.6"], "server auth"), Err(Denial::WrongAddress)),
            (request(own, &["10.0.0.5", "node1"], "server auth"), Err(Denial::WrongAddress)),
            (request(own, &[], "server auth"), Err(CsrError::NoAlternativeNames.into())),
            (request("system:node:node1", &["10.0.0.5"], "server auth"), Err(Denial::WrongName)),
            (request(own, &["10.0.0.5"], "client auth"), Err(Denial::ExtraUsage)),
            (json!({ "request": "eA==" }), Err(CsrError::Unreadable.into())),
        ] {
            assert_eq!(verify(&spec, &pod), expected);
        }
    }
}
