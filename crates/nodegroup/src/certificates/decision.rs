//! Decides on a certificate request from the machine's status, and trusts nothing that its node reports. No I/O.

use std::net::IpAddr;

use ipnet::IpNet;
use kubeocean_api::nodegroup::{
    WorkerMachine,
    machine::{MachineStatus, Phase},
};
use kubeocean_runtime::csr::NodeIdentity;

use crate::worker::csrs::{Csr, InvalidCsr, Requester, Signer};

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// `new_addresses` must be written to the machine's status before the request is approved.
    Approve {
        new_addresses: Vec<IpAddr>,
    },
    Deny(Denial),
}

/// The text is written into the request's `Denied` condition.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error(transparent)]
    Invalid(#[from] InvalidCsr),
    #[error("it is for the node {requested:?}, but this machine is {own}")]
    WrongNodeName { requested: String, own: String },
    #[error("the machine is {0:?}")]
    WrongPhase(Phase),
    #[error("only the node itself gets a serving certificate")]
    NotFromNode,
    #[error("the machine is no longer joining")]
    AlreadyJoined,
    #[error("the name {0:?} is not this machine's")]
    UnknownDnsName(String),
    #[error("the address {0} is not this machine's: see nodeAddresses and addressCIDRs")]
    UnknownAddress(IpAddr),
    #[error("the address {0} is another's")]
    AddressInUse(IpAddr),
}

/// Returns `None` for a request that is left to other approvers. `is_taken` says if something else has an address.
pub fn decide(
    csr: &Csr,
    machine: &WorkerMachine,
    cidrs: &[IpNet],
    is_taken: impl Fn(IpAddr) -> bool,
) -> Option<Decision> {
    let status = machine.status.as_ref()?;
    let requester = csr.requester(status)?;
    let bootstrap_user = machine.spec.join.user_data.as_ref().and_then(|join| join.bootstrap_user.as_ref());
    if requester == Requester::Other && bootstrap_user != Some(&csr.user) {
        return None;
    }
    let checked = check_requester(csr, requester, status)
        .and_then(|identity| check_alternative_names(identity, status, cidrs, is_taken));
    Some(checked.map_or_else(Decision::Deny, |new_addresses| Decision::Approve { new_addresses }))
}

fn check_requester<'a>(csr: &'a Csr, requester: Requester, status: &MachineStatus) -> Result<&'a NodeIdentity, Denial> {
    let identity = csr.identity.as_ref().map_err(|invalid| *invalid)?;
    let (node_name, phase) = (status.node_name.as_deref().unwrap_or_default(), status.phase.unwrap_or_default());
    if identity.node_name != node_name {
        Err(Denial::WrongNodeName { requested: identity.node_name.clone(), own: node_name.to_owned() })
    } else if !matches!(phase, Phase::Provisioning | Phase::Running | Phase::Draining) {
        Err(Denial::WrongPhase(phase))
    } else if requester != Requester::Node && csr.signer == Signer::KubeletServing {
        Err(Denial::NotFromNode)
    } else if requester != Requester::Node && (status.join_time.is_some() || phase != Phase::Provisioning) {
        Err(Denial::AlreadyJoined)
    } else {
        Ok(identity)
    }
}

/// Returns the requested addresses that are not in the status yet. A machine may have one address in each CIDR.
fn check_alternative_names(
    identity: &NodeIdentity,
    status: &MachineStatus,
    cidrs: &[IpNet],
    is_taken: impl Fn(IpAddr) -> bool,
) -> Result<Vec<IpAddr>, Denial> {
    let is_own =
        |name: &String| status.addresses.iter().chain(&status.node_name).any(|own| own.eq_ignore_ascii_case(name));
    // `status.addresses` mixes names and addresses, so a DNS name that spells an address would otherwise match.
    if let Some(name) = identity.dns_names.iter().find(|name| !is_own(name) || name.parse::<IpAddr>().is_ok()) {
        return Err(Denial::UnknownDnsName(name.clone()));
    }
    let mut own: Vec<IpAddr> = status.addresses.iter().filter_map(|address| address.parse().ok()).collect();
    let recorded = own.len();
    for address in &identity.addresses {
        if own.contains(address) {
            continue;
        }
        let is_first_in = |cidr: &IpNet| cidr.contains(address) && !own.iter().any(|own| cidr.contains(own));
        if !cidrs.iter().any(is_first_in) {
            return Err(Denial::UnknownAddress(*address));
        }
        if is_taken(*address) {
            return Err(Denial::AddressInUse(*address));
        }
        own.push(*address);
    }
    Ok(own.split_off(recorded))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::{Denial::*, *};
    use crate::worker::csrs::{CsrState, Signer::*};

    const TOKEN: &str = "system:bootstrap:aaaaaa";
    const NODE: &str = "system:node:a";
    const SHARED: &str = "system:serviceaccount:a:bootstrapper";

    fn machine(phase: &str) -> WorkerMachine {
        let joined = (phase != "Provisioning").then_some("1970-01-01T00:02:00Z");
        serde_json::from_value(json!({
            "metadata": {},
            "spec": {
                "groupRef": { "name": "g" }, "clusterRef": { "name": "c" },
                "join": { "userData": { "secretRef": { "name": "s" }, "bootstrapUser": SHARED } },
            },
            "status": {
                "phase": phase, "nodeName": "a", "tokenID": "aaaaaa", "addresses": ["192.0.2.1", "a.example"],
                "claimTime": "1970-01-01T00:01:00Z", "joinTime": joined,
            },
        }))
        .unwrap()
    }

    fn csr(user: &str, signer: Signer, node_name: &str, names: &str) -> Csr {
        let (addresses, dns_names): (Vec<_>, Vec<_>) =
            names.split_whitespace().map(str::to_owned).partition(|name| name.parse::<IpAddr>().is_ok());
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        Csr {
            name: "r".into(),
            resource_version: None,
            created: Timestamp::from_second(60).unwrap(),
            user: user.into(),
            signer,
            state: CsrState::Pending,
            identity: Ok(NodeIdentity { node_name: node_name.into(), dns_names, addresses }),
        }
    }

    fn decision(csr: &Csr, phase: &str) -> Option<Decision> {
        let cidrs = ["192.0.2.0/24", "198.51.100.0/24", "2001:db8::/64"].map(|cidr| cidr.parse().unwrap());
        decide(csr, &machine(phase), &cidrs, |address| address == IpAddr::from([198, 51, 100, 9]))
    }

    #[test]
    fn a_machine_gets_its_own_name_and_addresses_and_no_others() {
        let ip = |text: &str| text.parse::<IpAddr>().unwrap();
        let approve = |new: &str| Some(Decision::Approve { new_addresses: new.split_whitespace().map(ip).collect() });
        let deny = |denial| Some(Decision::Deny(denial));
        let wrong_name = || deny(WrongNodeName { requested: "b".into(), own: "a".into() });
        let (client, serving) = (KubeletClient, KubeletServing);
        for (user, signer, node, names, phase, expected) in [
            (TOKEN, client, "a", "", "Provisioning", approve("")),
            (TOKEN, client, "b", "", "Provisioning", wrong_name()),
            (TOKEN, client, "a", "", "Running", deny(AlreadyJoined)),
            (TOKEN, client, "a", "", "Failed", deny(WrongPhase(Phase::Failed))),
            (TOKEN, serving, "a", "a", "Provisioning", deny(NotFromNode)),
            (SHARED, client, "a", "", "Provisioning", approve("")),
            (SHARED, client, "a", "", "Running", deny(AlreadyJoined)),
            (SHARED, client, "b", "", "Provisioning", None),
            ("system:bootstrap:bbbbbb", client, "a", "", "Provisioning", None),
            ("system:node:b", serving, "a", "a", "Running", None),
            (NODE, client, "a", "", "Running", approve("")),
            (NODE, client, "b", "", "Running", wrong_name()),
            (NODE, client, "a", "", "Quarantined", deny(WrongPhase(Phase::Quarantined))),
            (NODE, serving, "a", "a A.example 192.0.2.1", "Draining", approve("")),
            (NODE, serving, "a", "a.other", "Running", deny(UnknownDnsName("a.other".into()))),
            (NODE, serving, "a", "192.0.2.2", "Running", deny(UnknownAddress(ip("192.0.2.2")))),
            (NODE, serving, "a", "203.0.113.1", "Running", deny(UnknownAddress(ip("203.0.113.1")))),
            (NODE, serving, "a", "198.51.100.1 2001:db8::1", "Running", approve("198.51.100.1 2001:db8::1")),
            (NODE, serving, "a", "198.51.100.1 198.51.100.2", "Running", deny(UnknownAddress(ip("198.51.100.2")))),
            (NODE, serving, "a", "198.51.100.9", "Running", deny(AddressInUse(ip("198.51.100.9")))),
        ] {
            assert_eq!(decision(&csr(user, signer, node, names), phase), expected, "{user} {node} {names} {phase}");
        }
    }

    #[test]
    fn a_shared_users_request_from_before_the_claim_is_left_alone() {
        let old = Csr { created: Timestamp::UNIX_EPOCH, ..csr(SHARED, KubeletClient, "a", "") };
        assert_eq!(decision(&old, "Provisioning"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_mix_of_addresses_wins_a_taken_one_or_two_of_a_range(names in "((192\\.0\\.2|198\\.51\\.100)\\.[129] ){1,4}") {
            if let Some(Decision::Approve { new_addresses }) = decision(&csr(NODE, KubeletServing, "a", &names), "Running") {
                prop_assert!(new_addresses.len() <= 1 && !names.contains("100.9"));
                let is_recorded = |name: &str| name == "192.0.2.1" || new_addresses.contains(&name.parse().unwrap());
                prop_assert!(names.split_whitespace().all(is_recorded));
            }
        }
    }
}
