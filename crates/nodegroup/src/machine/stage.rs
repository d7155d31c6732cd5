//! Finds the stage at which a joining machine waits, for `status.waitingFor`. No I/O.

use std::sync::Arc;

use kubeocean_api::nodegroup::machine::{MachineStatus, Stage};

use super::progress::WaitReason;
use crate::{
    condition::Activity,
    worker::csrs::{Csr, CsrState, Requester, Signer},
};

/// Returns the first stage of the join that is not complete, and what it waits for. `csrs` must be oldest first.
pub fn current(status: &MachineStatus, has_node: bool, csrs: &[Arc<Csr>]) -> (Stage, WaitReason) {
    let joining = |stage, message: &str| (stage, WaitReason::InProgress(Activity::Joining, message.to_owned()));
    if has_node {
        return joining(Stage::Ready, "the node has registered, but is not Ready");
    }
    let Some(Csr { name, state, .. }) = bootstrap_csr(status, csrs) else {
        return match status.provision_time {
            Some(_) => joining(Stage::TokenUse, "no kubelet has asked for a certificate"),
            None => joining(Stage::Provider, "the provider has not finished"),
        };
    };
    match state {
        CsrState::Issued => joining(Stage::Node, "the kubelet has its certificate, but has registered no Node"),
        CsrState::Pending => joining(Stage::Certificate, &format!("the request {name} is not approved")),
        CsrState::Approved => joining(Stage::Certificate, &format!("the cluster has not signed the request {name}")),
        CsrState::Denied(cause) => {
            (Stage::Certificate, WaitReason::CertificateDenied(format!("the kubelet's request was denied: {cause}")))
        }
    }
}

/// Returns the request for the kubelet's first client certificate: the one that was issued, or else the newest.
fn bootstrap_csr<'a>(status: &MachineStatus, csrs: &'a [Arc<Csr>]) -> Option<&'a Csr> {
    let requester = if status.token_id.is_some() { Requester::BootstrapToken } else { Requester::Other };
    let mut own =
        csrs.iter().filter(|csr| csr.signer == Signer::KubeletClient && csr.requester(status) == Some(requester));
    own.clone().find(|csr| csr.state == CsrState::Issued).or(own.next_back()).map(Arc::as_ref)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn the_furthest_evidence_names_the_stage() {
        let denied = || CsrState::Denied("no".into());
        for (is_provisioned, states, has_node, expected) in [
            (false, vec![], false, Stage::Provider),
            (true, vec![], false, Stage::TokenUse),
            (false, vec![CsrState::Pending], false, Stage::Certificate),
            (true, vec![denied()], false, Stage::Certificate),
            (true, vec![CsrState::Issued, denied()], false, Stage::Node),
            (false, vec![], true, Stage::Ready),
        ] {
            let status = MachineStatus {
                node_name: Some("a".into()),
                token_id: Some("aaaaaa".into()),
                provision_time: is_provisioned.then_some(Time(Timestamp::UNIX_EPOCH)),
                ..MachineStatus::default()
            };
            let csr = |state| Csr {
                name: "r".into(),
                resource_version: None,
                created: Timestamp::UNIX_EPOCH,
                user: "system:bootstrap:aaaaaa".into(),
                signer: Signer::KubeletClient,
                state,
                identity: Ok(Default::default()),
            };
            let csrs: Vec<_> = states.into_iter().map(csr).map(Arc::new).collect();
            assert_eq!(current(&status, has_node, &csrs).0, expected);
        }
    }
}
