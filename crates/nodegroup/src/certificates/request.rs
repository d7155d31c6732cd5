//! Reading a kubelet's certificate request.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use kube::ResourceExt;
use kubeocean_runtime::Object;
use kubeocean_translate::json::{self, items, text};
use serde_json::Value;
use x509_parser::{
    certification_request::X509CertificationRequest,
    extensions::{GeneralName, ParsedExtension},
    pem::parse_x509_pem,
    prelude::FromDer,
};

pub const NODE_USER: &str = "system:node:";
const NODES_GROUP: &str = "system:nodes";
const UNREADABLE: &str = "it cannot be read";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Client,
    Serving,
}

impl Purpose {
    pub fn signer(self) -> &'static str {
        match self {
            Self::Client => "kubernetes.io/kube-apiserver-client-kubelet",
            Self::Serving => "kubernetes.io/kubelet-serving",
        }
    }

    fn usage(self) -> &'static str {
        match self {
            Self::Client => "client auth",
            Self::Serving => "server auth",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Pending,
    Approved,
    Issued,
    Refused(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub name: String,
    pub version: Option<String>,
    pub created: Timestamp,
    /// Who asked, as the API server authenticated them.
    pub user: String,
    pub purpose: Purpose,
    pub state: State,
    /// Or why no kubelet would have asked for it.
    pub asked: Result<Asked, &'static str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Asked {
    pub node_name: String,
    pub dns_names: Vec<String>,
    pub addresses: Vec<IpAddr>,
}

impl Request {
    /// `None` for a request to any other signer.
    pub fn read(request: &Object) -> Option<Self> {
        let (spec, status) = (&request.data["spec"], &request.data["status"]);
        let purpose = [Purpose::Client, Purpose::Serving].into_iter().find(|one| spec["signerName"] == one.signer())?;
        let condition = |type_| json::find(&status["conditions"], "type", type_);
        let state = match ["Denied", "Failed"].map(condition).into_iter().find(|found| found.is_object()) {
            Some(refusal) => State::Refused(text(&refusal["message"]).to_owned()),
            None if status["certificate"].is_string() => State::Issued,
            None if condition("Approved").is_object() => State::Approved,
            None => State::Pending,
        };
        Some(Self {
            name: request.name_any(),
            version: request.resource_version(),
            created: request.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            user: text(&spec["username"]).to_owned(),
            purpose,
            state,
            asked: asked(spec, purpose),
        })
    }

    /// Its user, that user's node, and the node that it names. A node's name has no colon, unlike the users we look for.
    pub fn index(&self) -> Vec<String> {
        let named = self.asked.as_ref().ok().map(|asked| asked.node_name.as_str());
        [Some(self.user.as_str()), self.user.strip_prefix(NODE_USER), named]
            .into_iter()
            .flatten()
            .map(str::to_owned)
            .collect()
    }
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(otherwise)
}

fn asked(spec: &Value, purpose: Purpose) -> Result<Asked, &'static str> {
    let is_usual = |usage: &Value| ["digital signature", "key encipherment", purpose.usage()].contains(&text(usage));
    require(items(&spec["usages"]).all(is_usual), "it has a usage that a kubelet does not need")?;
    let is_from_node = items(&spec["groups"]).any(|group| group == NODES_GROUP);
    require(is_from_node || !text(&spec["username"]).starts_with(NODE_USER), "its user is not in system:nodes")?;

    let ByteString(pem) = serde_json::from_value(spec["request"].clone()).map_err(|_| UNREADABLE)?;
    let (rest, block) = parse_x509_pem(&pem).map_err(|_| UNREADABLE)?;
    // The signer has another parser, so there must be only one way to read it.
    require(pem.starts_with(b"-----BEGIN CERTIFICATE REQUEST-----") && rest.trim_ascii().is_empty(), UNREADABLE)?;
    let (_, request) = X509CertificationRequest::from_der(&block.contents).map_err(|_| UNREADABLE)?;
    require(request.verify_signature().is_ok(), "its signature is wrong")?;
    let info = &request.certification_request_info;
    require(
        info.attributes().len() == usize::from(request.requested_extensions().is_some()),
        "it has other attributes",
    )?;

    let organization = info.subject.iter_organization().next().and_then(|name| name.as_str().ok());
    let common_name = info.subject.iter_common_name().next().and_then(|name| name.as_str().ok());
    let node_name = common_name.and_then(|name| name.strip_prefix(NODE_USER));
    let node_name =
        node_name.filter(|_| organization == Some(NODES_GROUP) && info.subject.iter_attributes().count() == 2);
    let node_name = node_name.ok_or("its subject is not O=system:nodes, CN=system:node:NAME")?;

    let mut asked = Asked { node_name: node_name.to_owned(), ..Asked::default() };
    for extension in request.requested_extensions().into_iter().flatten() {
        let (ParsedExtension::SubjectAlternativeName(names), Purpose::Serving) = (extension, purpose) else {
            return Err("it has an extension that a kubelet does not need");
        };
        for name in &names.general_names {
            match name {
                GeneralName::DNSName(name) => asked.dns_names.push((*name).to_owned()),
                GeneralName::IPAddress(bytes) => asked.addresses.push(address(bytes).ok_or(UNREADABLE)?),
                _ => return Err("it has a name that is neither an address nor a DNS name"),
            }
        }
    }
    let has_names = !asked.dns_names.is_empty() || !asked.addresses.is_empty();
    require(has_names || purpose == Purpose::Client, "it names no address")?;
    Ok(asked)
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|address| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, KeyUsagePurpose, SanType};
    use serde_json::json;

    use super::*;

    fn pem(change: impl Fn(&mut CertificateParams)) -> String {
        let mut params = CertificateParams::new(["a".to_owned(), "::ffff:192.0.2.1".to_owned()]).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, NODES_GROUP);
        params.distinguished_name.push(DnType::CommonName, "system:node:a");
        change(&mut params);
        params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap()
    }

    fn spec(pem: &str) -> Value {
        json!({ "request": STANDARD.encode(pem), "username": "system:node:a", "groups": [NODES_GROUP], "usages": ["server auth"] })
    }

    #[test]
    fn a_kubelets_request_is_read() {
        let expected =
            Asked { node_name: "a".into(), dns_names: vec!["a".into()], addresses: vec![[192, 0, 2, 1].into()] };
        assert_eq!(asked(&spec(&pem(|_| {})), Purpose::Serving), Ok(expected));
    }

    #[test]
    fn anything_more_or_else_is_refused() {
        let with = |field: &str, value| {
            let mut spec = spec(&pem(|_| {}));
            spec[field] = value;
            spec
        };
        let changed = |change: fn(&mut CertificateParams)| spec(&pem(change));
        let mut forged = parse_x509_pem(pem(|_| {}).as_bytes()).unwrap().1.contents;
        let name = forged.windows(6).position(|window| window == b"node:a").unwrap();
        forged[name + 5] = b'b';
        let forged = format!(
            "-----BEGIN CERTIFICATE REQUEST-----\n{}\n-----END CERTIFICATE REQUEST-----\n",
            STANDARD.encode(forged)
        );
        for (spec, expected) in [
            (with("usages", json!(["server auth", "client auth"])), "usage"),
            (with("groups", json!([])), "not in system:nodes"),
            (spec("text"), UNREADABLE),
            (spec(&pem(|_| {}).repeat(2)), UNREADABLE),
            (spec(&forged), "signature"),
            (changed(|params| params.distinguished_name.push(DnType::OrganizationName, "system:masters")), "subject"),
            (changed(|params| params.distinguished_name.push(DnType::OrganizationalUnitName, "a")), "subject"),
            (changed(|params| params.distinguished_name.push(DnType::CommonName, "a")), "subject"),
            (changed(|params| params.key_usages.push(KeyUsagePurpose::KeyCertSign)), "extension"),
            (changed(|params| params.subject_alt_names.push(SanType::URI("a:b".try_into().unwrap()))), "neither"),
            (changed(|params| params.subject_alt_names.clear()), "no address"),
        ] {
            let why = asked(&spec, Purpose::Serving).unwrap_err();
            assert!(why.contains(expected), "{why} is not about {expected}");
        }
        assert!(asked(&with("usages", json!(["client auth"])), Purpose::Client).unwrap_err().contains("extension"));
    }
}
