//! The worker's CertificateSigningRequests for kubelet certificates, and which machine each one concerns.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::{Client, ResourceExt};
use kubeocean_api::nodegroup::machine::MachineStatus;
use kubeocean_runtime::{
    ApiError, Cache, Object, Objects,
    csr::{CsrError, NODE_USER_PREFIX, NODES_GROUP, NodeIdentity},
};
use kubeocean_translate::json::{self, items, text};
use serde_json::{Value, json};

use super::tokens;

/// The worker's clock dates a request, and ours dates the claim of a host. They may differ by this much.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signer {
    KubeletClient,
    KubeletServing,
}

impl Signer {
    pub fn name(self) -> &'static str {
        match self {
            Self::KubeletClient => "kubernetes.io/kube-apiserver-client-kubelet",
            Self::KubeletServing => "kubernetes.io/kubelet-serving",
        }
    }

    fn allows_usage(self, usage: &str) -> bool {
        let own = match self {
            Self::KubeletClient => "client auth",
            Self::KubeletServing => "server auth",
        };
        ["digital signature", "key encipherment", own].contains(&usage)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum CsrState {
    Pending,
    Approved,
    Issued,
    /// Denied or failed, with the condition's message.
    Denied(String),
}

/// Why no kubelet would have made a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidCsr {
    #[error("it has a usage that a kubelet does not need")]
    ExtraUsage,
    #[error("its user is not in system:nodes")]
    UserNotInNodesGroup,
    #[error(transparent)]
    Request(#[from] CsrError),
}

/// Who made a request that concerns a machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requester {
    BootstrapToken,
    Node,
    /// Another user asks for the machine's node name. User data that joins by itself does this.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Csr {
    pub name: String,
    pub resource_version: Option<String>,
    pub created: Timestamp,
    /// The user name under which the API server authenticated the requester.
    pub user: String,
    pub signer: Signer,
    pub state: CsrState,
    pub identity: Result<NodeIdentity, InvalidCsr>,
}

impl Csr {
    /// Returns `None` for a request to any other signer.
    fn decode(csr: &Object) -> Option<Self> {
        let (spec, status) = (&csr.data["spec"], &csr.data["status"]);
        let signers = [Signer::KubeletClient, Signer::KubeletServing];
        let signer = signers.into_iter().find(|signer| spec["signerName"] == signer.name())?;
        let condition = |type_| json::find(&status["conditions"], "type", type_);
        let state = match ["Denied", "Failed"].map(condition).into_iter().find(|found| found.is_object()) {
            Some(denial) => CsrState::Denied(text(&denial["message"]).to_owned()),
            None if status["certificate"].is_string() => CsrState::Issued,
            None if condition("Approved").is_object() => CsrState::Approved,
            None => CsrState::Pending,
        };
        Some(Self {
            name: csr.name_any(),
            resource_version: csr.resource_version(),
            created: csr.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            user: text(&spec["username"]).to_owned(),
            signer,
            state,
            identity: requested_identity(spec, signer),
        })
    }

    /// Returns the node that made the request and the node that it is for, as far as there are any.
    pub fn node_names(&self) -> impl Iterator<Item = &str> {
        let requested = self.identity.as_ref().ok().map(|identity| identity.node_name.as_str());
        self.user.strip_prefix(NODE_USER_PREFIX).into_iter().chain(requested)
    }

    /// Returns `None` if the request does not concern the machine with this status.
    pub fn requester(&self, machine: &MachineStatus) -> Option<Requester> {
        let node_name = machine.node_name.as_deref()?;
        if machine.token_id.as_ref().is_some_and(|id| self.user == tokens::user(id)) {
            return Some(Requester::BootstrapToken);
        }
        if self.user.strip_prefix(NODE_USER_PREFIX) == Some(node_name) {
            return Some(Requester::Node);
        }
        // A request from before the claim is an earlier node's, which had the same name.
        let is_after_claim =
            machine.claim_time.as_ref().is_some_and(|claim| claim.0.duration_since(self.created) <= CLOCK_SKEW);
        let is_for_node = self.identity.as_ref().is_ok_and(|identity| identity.node_name == node_name);
        (is_after_claim && is_for_node).then_some(Requester::Other)
    }
}

fn requested_identity(spec: &Value, signer: Signer) -> Result<NodeIdentity, InvalidCsr> {
    if !items(&spec["usages"]).all(|usage| signer.allows_usage(text(usage))) {
        return Err(InvalidCsr::ExtraUsage);
    }
    let is_in_nodes_group = items(&spec["groups"]).any(|group| group == NODES_GROUP);
    if text(&spec["username"]).starts_with(NODE_USER_PREFIX) && !is_in_nodes_group {
        return Err(InvalidCsr::UserNotInNodesGroup);
    }
    let identity = NodeIdentity::parse(&spec["request"])?;
    match (signer, identity.has_alternative_names()) {
        (Signer::KubeletClient, true) => Err(CsrError::ExtraExtension.into()),
        (Signer::KubeletServing, false) => Err(CsrError::NoAlternativeNames.into()),
        _ => Ok(identity),
    }
}

/// The ways to look up requests.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CsrIndex {
    User(String),
    NodeName(String),
}

impl CsrIndex {
    fn all_of(csr: &Csr) -> Vec<Self> {
        csr.node_names().map(|name| Self::NodeName(name.to_owned())).chain([Self::User(csr.user.clone())]).collect()
    }
}

pub struct Csrs {
    pub cache: Cache<Csr, str, CsrIndex>,
}

impl Csrs {
    pub fn new(client: &Client) -> Self {
        let cache = Cache::new(Objects::of::<CertificateSigningRequest>(client), |csr| Csr::decode(&csr));
        Self { cache: cache.typed(CsrIndex::all_of) }
    }

    /// Returns the requests that may concern a machine, oldest first.
    pub fn of_machine(&self, machine: &MachineStatus) -> Vec<Arc<Csr>> {
        let token_user = machine.token_id.as_deref().map(tokens::user);
        let indexes = [machine.node_name.clone().map(CsrIndex::NodeName), token_user.map(CsrIndex::User)];
        let mut csrs: Vec<_> = indexes.iter().flatten().flat_map(|index| self.cache.find(index)).collect();
        csrs.sort_by(|one, other| (one.created, &one.name).cmp(&(other.created, &other.name)));
        csrs.dedup();
        csrs
    }

    pub async fn approve(&self, csr: &Csr, message: &str) -> Result<(), ApiError> {
        self.add_condition(csr, "Approved", message).await
    }

    pub async fn deny(&self, csr: &Csr, message: &str) -> Result<(), ApiError> {
        self.add_condition(csr, "Denied", message).await
    }

    async fn add_condition(&self, csr: &Csr, type_: &str, message: &str) -> Result<(), ApiError> {
        let condition = json!({ "type": type_, "status": "True", "reason": "KubeoceanNodeGroup", "message": message });
        let patch =
            json!({ "metadata": { "resourceVersion": csr.resource_version }, "status": { "conditions": [condition] } });
        let csrs = self.cache.objects().because(format!("{type_}: {message}"));
        self.cache.write_through(csrs.patch_by_key(&csr.name, Some("approval"), &patch)).await.map(drop)
    }
}

#[cfg(test)]
pub mod tests {
    use k8s_openapi::ByteString;
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::{Signer::*, *};

    /// Returns the spec of a request as a kubelet makes it.
    pub fn spec(signer: Signer, user: &str, node_name: &str, alternative_names: &[&str]) -> Value {
        let names: Vec<_> = alternative_names.iter().map(|name| (*name).to_owned()).collect();
        let mut params = CertificateParams::new(names).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, NODES_GROUP);
        params.distinguished_name.push(DnType::CommonName, format!("{NODE_USER_PREFIX}{node_name}"));
        let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let usage = if signer == KubeletClient { "client auth" } else { "server auth" };
        json!({
            "request": ByteString(pem.into()), "signerName": signer.name(), "usages": ["digital signature", usage],
            "username": user, "groups": [NODES_GROUP],
        })
    }

    #[test]
    fn a_request_must_fit_its_signer() {
        for (signer, names, change, expected) in [
            (KubeletServing, &["a"][..], None, None),
            (KubeletClient, &[], None, None),
            (KubeletServing, &[], None, Some(CsrError::NoAlternativeNames.into())),
            (KubeletClient, &["a"], None, Some(CsrError::ExtraExtension.into())),
            (KubeletServing, &["a"], Some(("usages", json!(["client auth"]))), Some(InvalidCsr::ExtraUsage)),
            (KubeletServing, &["a"], Some(("groups", json!([]))), Some(InvalidCsr::UserNotInNodesGroup)),
            (KubeletServing, &["a"], Some(("request", json!("eA=="))), Some(CsrError::Unreadable.into())),
        ] {
            let mut spec = spec(signer, "system:node:a", "a", names);
            if let Some((field, value)) = change {
                spec[field] = value;
            }
            assert_eq!(requested_identity(&spec, signer).err(), expected, "{spec}");
        }
    }
}
