//! Where a joining machine waits.

use std::sync::Arc;

use kubeocean_api::nodegroup::machine::{MachineStatus, Stage};

use crate::{
    certificates::{
        request::{Purpose, Request, State},
        verdict::{Asker, asker},
    },
    problem::Problem,
};

/// The first step that has not happened, and what to look at. `requests` are oldest first.
pub fn of(status: &MachineStatus, has_node: bool, requests: &[Arc<Request>]) -> (Stage, Problem) {
    let own = if status.token_id.is_some() { Asker::Token } else { Asker::Other };
    let mut first =
        requests.iter().filter(|request| request.purpose == Purpose::Client && asker(request, status) == Some(own));
    let request = first.clone().find(|request| request.state == State::Issued).or(first.next_back());
    let joining = |stage, message: String| (stage, Problem::new("Joining", message));
    match request.map(|request| (&request.name, &request.state)) {
        _ if has_node => joining(Stage::Ready, "the node has registered, but is not Ready".into()),
        Some((_, State::Issued)) => {
            joining(Stage::Node, "the kubelet has its certificate, but has registered no Node".into())
        }
        Some((name, State::Pending)) => joining(Stage::Certificate, format!("the request {name} is not approved")),
        Some((name, State::Approved)) => {
            joining(Stage::Certificate, format!("the cluster has not signed the request {name}"))
        }
        Some((_, State::Refused(why))) => {
            (Stage::Certificate, Problem::new("CertificateDenied", format!("the kubelet's request was denied: {why}")))
        }
        None if status.provision_time.is_some() => {
            joining(Stage::TokenUse, "no kubelet has asked for a certificate".into())
        }
        None => joining(Stage::Provider, "the provider has not finished".into()),
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn the_furthest_evidence_names_the_stage() {
        let denied = || State::Refused("no".into());
        for (is_provisioned, states, has_node, expected) in [
            (false, vec![], false, Stage::Provider),
            (true, vec![], false, Stage::TokenUse),
            (false, vec![State::Pending], false, Stage::Certificate),
            (true, vec![denied()], false, Stage::Certificate),
            (true, vec![State::Issued, denied()], false, Stage::Node),
            (false, vec![], true, Stage::Ready),
        ] {
            let status = MachineStatus {
                node_name: Some("a".into()),
                token_id: Some("aaaaaa".into()),
                provision_time: is_provisioned.then_some(Time(Timestamp::UNIX_EPOCH)),
                ..MachineStatus::default()
            };
            let request = |state| Request {
                name: "r".into(),
                version: None,
                created: Timestamp::UNIX_EPOCH,
                user: "system:bootstrap:aaaaaa".into(),
                purpose: Purpose::Client,
                state,
                asked: Err("unread"),
            };
            let requests: Vec<_> = states.into_iter().map(request).map(Arc::new).collect();
            assert_eq!(of(&status, has_node, &requests).0, expected);
        }
    }
}
