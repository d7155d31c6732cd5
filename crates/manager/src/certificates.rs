//! Approving a proxier's serving certificate: for that pod's own address, and nothing else.
//!
//! An API server believes such a certificate to be a kubelet's. One for another address would let a proxier pose as a
//! real node.

use std::net::IpAddr;

use k8s_openapi::ByteString;
use kube::ResourceExt;
use kubeocean_api::keys::label;
use kubeocean_runtime::{Object, Requeue};
use kubeocean_translate::json;
use serde_json::{Value, json};
use x509_parser::{
    certification_request::X509CertificationRequest,
    extensions::{GeneralName, ParsedExtension},
    pem::parse_x509_pem,
    prelude::FromDer,
};

use crate::{manifests::Component, state::Manager, status::ServerPod};

#[derive(Debug, PartialEq)]
pub struct Request {
    pub name: String,
    pub uid: String,
    pub binding_uid: String,
    version: Option<String>,
    /// Kept only while nobody has decided on it.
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
    // Anyone else's request is none of our business.
    let Some(spec) = request.spec.as_ref().filter(|spec| spec["username"] == proxier_user) else {
        return Ok(Requeue::ON_CHANGE);
    };
    // The API server put this there, from the token that the request was made with.
    let pod_uid = &spec["extra"]["authentication.kubernetes.io/pod-uid"][0];
    let pods = manager.pods.find(&request.binding_uid);
    let pod = pods.iter().find(|pod| *pod_uid == pod.uid && pod.component == Component::Proxier.name());
    let (type_, message) = match pod {
        // Its status may be later than its request, and then wakes us.
        _ if pod_uid.is_string() && pod.is_none_or(|pod| pod.addresses.is_empty()) => return Ok(Requeue::ON_CHANGE),
        None => ("Denied", "it was not made with a pod's own token"),
        Some(pod) => verify(spec, pod)
            .map_or_else(|why| ("Denied", why), |()| ("Approved", "it names only the proxier's own address")),
    };
    let condition = json!({ "type": type_, "status": "True", "reason": "KubeoceanManager", "message": message });
    let patch = json!({ "metadata": { "resourceVersion": request.version }, "status": { "conditions": [condition] } });
    manager.requests.write_through(manager.requests.objects().patch_by_key(&name, Some("approval"), &patch)).await?;
    tracing::info!(request = name, decision = type_, message, "decided on a certificate");
    Ok(Requeue::ON_CHANGE)
}

fn verify(spec: &Value, pod: &ServerPod) -> Result<(), &'static str> {
    const UNREADABLE: &str = "it cannot be read";
    let require = |holds: bool, otherwise| holds.then_some(()).ok_or(otherwise);
    let ByteString(pem) = serde_json::from_value(spec["request"].clone()).map_err(|_| UNREADABLE)?;
    let (rest, block) = parse_x509_pem(&pem).map_err(|_| UNREADABLE)?;
    // The signer reads the first block too, but two parsers might not agree on which that is.
    require(pem.starts_with(b"-----BEGIN CERTIFICATE REQUEST-----") && rest.trim_ascii().is_empty(), UNREADABLE)?;
    let (_, request) = X509CertificationRequest::from_der(&block.contents).map_err(|_| UNREADABLE)?;
    require(request.verify_signature().is_ok(), "its signature is wrong")?;
    require(spec["usages"] == json!(["digital signature", "server auth"]), "it asks for more than serving")?;

    let info = &request.certification_request_info;
    let subject = format!("O=system:nodes, CN=system:node:{}", pod.name);
    require(
        info.subject.to_string() == subject && info.subject.iter_attributes().count() == 2,
        "its subject is not the pod's name",
    )?;
    let extensions: Vec<_> = request.requested_extensions().into_iter().flatten().collect();
    let ([ParsedExtension::SubjectAlternativeName(names)], 1) = (extensions.as_slice(), info.attributes().len()) else {
        return Err("it must have addresses, and no other extension");
    };
    let is_pods = |name: &GeneralName| {
        let GeneralName::IPAddress(bytes) = name else { return false };
        let address = <[u8; 4]>::try_from(*bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from));
        address.is_ok_and(|address| pod.addresses.iter().any(|own| own.parse() == Ok(address)))
    };
    require(
        !names.general_names.is_empty() && names.general_names.iter().all(is_pods),
        "it names something other than the pod's address",
    )
}

#[cfg(test)]
mod tests {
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
            (request(own, &["10.0.0.5", "fd00:0::5"], "server auth"), ""),
            (request(own, &["10.0.0.5", "10.0.0.6"], "server auth"), "it names something other"),
            (request(own, &["10.0.0.5", "node1"], "server auth"), "it names something other"),
            (request(own, &[], "server auth"), "it must have addresses"),
            (request("system:node:node1", &["10.0.0.5"], "server auth"), "its subject"),
            (request(own, &["10.0.0.5"], "client auth"), "it asks for more"),
            (json!({ "request": "eA==" }), "it cannot be read"),
        ] {
            let refusal = verify(&spec, &pod).err().unwrap_or_default();
            assert!(
                refusal.starts_with(expected) && refusal.is_empty() == expected.is_empty(),
                "{refusal:?} is not {expected:?}"
            );
        }
    }
}
