//! Deciding on a request, by our own record of the machine and nothing that its node says.

use std::net::IpAddr;

use ipnet::IpNet;
use jiff::SignedDuration;
use kubeocean_api::nodegroup::{
    WorkerMachine,
    machine::{MachineStatus, Phase},
};

use super::request::{Asked, NODE_USER, Purpose, Request};
use crate::worker::tokens;

/// The worker's clock dates a request, and ours the claim.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Asker {
    Token,
    Node,
    /// Somebody else, for this machine's node: how user data that joins by itself begins.
    Other,
}

/// Who made a request, if it concerns this machine.
pub fn asker(request: &Request, status: &MachineStatus) -> Option<Asker> {
    let node_name = status.node_name.as_deref()?;
    let is_recent =
        status.claim_time.as_ref().is_some_and(|claim| claim.0.duration_since(request.created) <= CLOCK_SKEW);
    if status.token_id.as_ref().is_some_and(|id| request.user == tokens::user(id)) {
        Some(Asker::Token)
    } else if request.user.strip_prefix(NODE_USER) == Some(node_name) {
        Some(Asker::Node)
    } else {
        (is_recent && request.asked.as_ref().is_ok_and(|asked| asked.node_name == node_name)).then_some(Asker::Other)
    }
}

/// The addresses to pin before approving, or why to deny.
pub type Verdict = Result<Vec<IpAddr>, String>;

/// `None` leaves the request to others. `is_taken` says whether an address is known to be somebody else's.
pub fn judge(
    request: &Request,
    machine: &WorkerMachine,
    ranges: &[IpNet],
    is_taken: impl Fn(IpAddr) -> bool,
) -> Option<Verdict> {
    let status = machine.status.as_ref()?;
    let asker = asker(request, status)?;
    let bootstrap_user = machine.spec.join.user_data.as_ref().and_then(|join| join.bootstrap_user.as_ref());
    if asker == Asker::Other && bootstrap_user != Some(&request.user) {
        return None;
    }
    Some(check(request, asker, status).and_then(|asked| pins(asked, status, ranges, is_taken)))
}

fn check<'a>(request: &'a Request, asker: Asker, status: &MachineStatus) -> Result<&'a Asked, String> {
    let asked = request.asked.as_ref().map_err(|why| (*why).to_owned())?;
    let (node_name, phase) = (status.node_name.as_deref().unwrap_or_default(), status.phase.unwrap_or_default());
    if asked.node_name != node_name {
        Err(format!("it is for the node {:?}, but this machine is {node_name}", asked.node_name))
    } else if !matches!(phase, Phase::Provisioning | Phase::Running | Phase::Draining) {
        Err(format!("the machine is {phase:?}"))
    } else if asker != Asker::Node && request.purpose == Purpose::Serving {
        Err("only the node itself gets a serving certificate".to_owned())
    } else if asker != Asker::Node && (status.join_time.is_some() || phase != Phase::Provisioning) {
        Err("the machine is no longer joining".to_owned())
    } else {
        Ok(asked)
    }
}

fn pins(asked: &Asked, status: &MachineStatus, ranges: &[IpNet], is_taken: impl Fn(IpAddr) -> bool) -> Verdict {
    let is_own =
        |name: &String| status.addresses.iter().chain(&status.node_name).any(|own| own.eq_ignore_ascii_case(name));
    // A DNS name must not pass for the address that it spells.
    if let Some(name) = asked.dns_names.iter().find(|name| !is_own(name) || name.parse::<IpAddr>().is_ok()) {
        return Err(format!("the name {name:?} is not this machine's"));
    }
    let mut own: Vec<IpAddr> = status.addresses.iter().filter_map(|address| address.parse().ok()).collect();
    let recorded = own.len();
    for address in &asked.addresses {
        if own.contains(address) {
            continue;
        }
        let is_open = |range: &IpNet| range.contains(address) && !own.iter().any(|own| range.contains(own));
        if !ranges.iter().any(is_open) {
            return Err(format!("the address {address} is not this machine's: see nodeAddresses and addressCIDRs"));
        }
        if is_taken(*address) {
            return Err(format!("the address {address} is another's"));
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

    use super::{Purpose::*, *};
    use crate::certificates::request::State;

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

    fn request(user: &str, purpose: Purpose, node_name: &str, names: &str) -> Request {
        let (addresses, dns_names): (Vec<_>, Vec<_>) =
            names.split_whitespace().map(str::to_owned).partition(|name| name.parse::<IpAddr>().is_ok());
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        Request {
            name: "r".into(),
            version: None,
            created: Timestamp::from_second(60).unwrap(),
            user: user.into(),
            purpose,
            state: State::Pending,
            asked: Ok(Asked { node_name: node_name.into(), dns_names, addresses }),
        }
    }

    fn verdict(request: &Request, phase: &str) -> Option<Verdict> {
        let ranges = ["192.0.2.0/24", "198.51.100.0/24", "2001:db8::/64"].map(|range| range.parse().unwrap());
        judge(request, &machine(phase), &ranges, |address| address == IpAddr::from([198, 51, 100, 9]))
    }

    #[test]
    fn a_machine_gets_its_own_name_and_addresses_and_no_others() {
        for (user, purpose, node, names, phase, expected) in [
            (TOKEN, Client, "a", "", "Provisioning", "Some(Ok([]))"),
            (TOKEN, Client, "b", "", "Provisioning", "this machine is a"),
            (TOKEN, Client, "a", "", "Running", "no longer joining"),
            (TOKEN, Client, "a", "", "Failed", "is Failed"),
            (TOKEN, Serving, "a", "a", "Provisioning", "only the node itself"),
            (SHARED, Client, "a", "", "Provisioning", "Some(Ok([]))"),
            (SHARED, Client, "a", "", "Running", "no longer joining"),
            (SHARED, Client, "b", "", "Provisioning", "None"),
            ("system:bootstrap:bbbbbb", Client, "a", "", "Provisioning", "None"),
            ("system:node:b", Serving, "a", "a", "Running", "None"),
            (NODE, Client, "a", "", "Running", "Some(Ok([]))"),
            (NODE, Client, "b", "", "Running", "this machine is a"),
            (NODE, Client, "a", "", "Quarantined", "is Quarantined"),
            (NODE, Serving, "a", "a A.example 192.0.2.1", "Draining", "Some(Ok([]))"),
            (NODE, Serving, "a", "a.other", "Running", "not this machine's"),
            (NODE, Serving, "a", "192.0.2.2", "Running", "not this machine's"),
            (NODE, Serving, "a", "203.0.113.1", "Running", "not this machine's"),
            (NODE, Serving, "a", "198.51.100.1 2001:db8::1", "Running", "Some(Ok([198.51.100.1, 2001:db8::1]))"),
            (NODE, Serving, "a", "198.51.100.1 198.51.100.2", "Running", "198.51.100.2 is not this machine's"),
            (NODE, Serving, "a", "198.51.100.9", "Running", "is another's"),
        ] {
            let found = format!("{:?}", verdict(&request(user, purpose, node, names), phase));
            assert!(found.contains(expected), "{user} {node} {names} {phase}: {found}");
        }
    }

    #[test]
    fn a_shared_users_request_from_before_the_claim_is_left_alone() {
        let old = Request { created: Timestamp::UNIX_EPOCH, ..request(SHARED, Client, "a", "") };
        assert_eq!(verdict(&old, "Provisioning"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_mix_of_addresses_wins_a_taken_one_or_two_of_a_range(names in "((192\\.0\\.2|198\\.51\\.100)\\.[129] ){1,4}") {
            if let Some(Ok(pinned)) = verdict(&request(NODE, Serving, "a", &names), "Running") {
                prop_assert!(pinned.len() <= 1 && !names.contains("100.9"));
                let is_recorded = |name: &str| name == "192.0.2.1" || pinned.contains(&name.parse().unwrap());
                prop_assert!(names.split_whitespace().all(is_recorded));
            }
        }
    }
}
