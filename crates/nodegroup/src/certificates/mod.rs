//! The standing approver of our machines' client and serving certificates.

pub mod request;
pub mod verdict;

use std::{net::IpAddr, sync::Arc};

use kube::Resource;
use kubeocean_api::{
    condition::Conditions,
    nodegroup::{WorkerMachine, machine::MachineStatus},
};
use kubeocean_runtime::Requeue;
use kubeocean_runtime::clock;
use serde_json::json;

use self::{
    request::{Purpose, Request, State},
    verdict::{Verdict, judge},
};
use crate::{
    problem::Problem,
    record::{self, Record},
    settings,
    state::{By, Controller},
    worker::{Worker, tokens},
};

const SERVING_CERTIFICATE: &str = "ServingCertificate";

/// The requests that may concern a machine, oldest first.
pub fn requests_of(worker: &Worker, status: &MachineStatus) -> Vec<Arc<Request>> {
    let keys = status.node_name.clone().into_iter().chain(status.token_id.as_deref().map(tokens::user));
    let mut requests: Vec<_> = keys.flat_map(|key| worker.requests.find(&key)).collect();
    requests.sort_by(|one, other| (one.created, &one.name).cmp(&(other.created, &other.name)));
    requests.dedup();
    requests
}

/// Answers one request. Doing so wakes the machine again, for the next.
pub async fn reconcile(controller: &Controller, key: String) -> anyhow::Result<Requeue> {
    let Some(machine) = controller.machines.get(&key) else { return Ok(Requeue::ON_CHANGE) };
    let (Some(status), Some(Ok(worker))) = (&machine.status, controller.link_of(&*machine, &machine.spec.cluster_ref))
    else {
        return Ok(Requeue::ON_CHANGE);
    };
    let group = controller.groups.get(&machine.sibling(&machine.spec.group_ref.name));
    let ranges = group.and_then(|group| settings::address_ranges(&group.spec).ok()).unwrap_or_default();

    for request in requests_of(&worker, status).iter().filter(|request| request.state == State::Pending) {
        let Some(mut verdict) = judge(request, &machine, &ranges, |_| false) else { continue };
        let mut turn = None;
        if verdict.as_ref().is_ok_and(|pins| !pins.is_empty()) {
            let api_server = api_server_address(controller, &worker, &machine).await?;
            turn = Some(controller.identities.lock().await);
            let is_taken = |address| Some(address) == api_server || is_anothers(controller, &worker, &machine, address);
            verdict = judge(request, &machine, &ranges, is_taken).unwrap_or(verdict);
        }
        if request.purpose == Purpose::Serving {
            record::write_status(&controller.machines, &*machine, Some(status), &noted(status, &verdict)).await?;
        }
        drop(turn);
        answer(controller, &worker, &machine, request, &verdict).await?;
        break;
    }
    Ok(Requeue::ON_CHANGE)
}

/// A certificate for it would let a node pose as the API server, and it need not be any Node's.
async fn api_server_address(
    controller: &Controller,
    worker: &Worker,
    machine: &WorkerMachine,
) -> Result<Option<IpAddr>, Problem> {
    let Some(cluster) = controller.clusters.get(&machine.sibling(&machine.spec.cluster_ref.name)) else {
        return Ok(None);
    };
    let url = match worker.endpoint(&cluster).await {
        Err(problem) if problem.reason == "APIServerUnknown" => return Ok(None),
        endpoint => endpoint?.url.parse::<http::Uri>().ok(),
    };
    Ok(url.and_then(|url| url.host()?.trim_matches(['[', ']']).parse().ok()))
}

fn is_anothers(controller: &Controller, worker: &Worker, machine: &WorkerMachine, address: IpAddr) -> bool {
    let own_node = machine.status.as_ref().and_then(|status| status.node_name.as_ref());
    let machines = controller.machines_by(&By::Cluster(&machine.sibling(&machine.spec.cluster_ref.name)));
    let mut others = machines.iter().filter(|other| other.id() != machine.id()).flat_map(|other| &other.status);
    others.any(|other| other.addresses.contains(&address.to_string()))
        || worker.nodes.all().iter().any(|node| Some(&node.name) != own_node && node.addresses.contains(&address))
}

fn noted(status: &MachineStatus, verdict: &Verdict) -> MachineStatus {
    let mut status = status.clone();
    let mut conditions = Conditions::after(&status.conditions, None, clock::now());
    match verdict {
        Ok(pins) => {
            status.addresses.extend(pins.iter().map(IpAddr::to_string));
            conditions.set(SERVING_CERTIFICATE, true, "Approved", "");
        }
        Err(why) => conditions.set(SERVING_CERTIFICATE, false, "Denied", &Problem::new("Denied", why).message),
    }
    MachineStatus { conditions: conditions.finish(), ..status }
}

async fn answer(
    controller: &Controller,
    worker: &Worker,
    machine: &WorkerMachine,
    request: &Request,
    verdict: &Verdict,
) -> anyhow::Result<()> {
    let (type_, message) = match verdict {
        Ok(_) => ("Approved", format!("it matches the WorkerMachine {}", machine.key())),
        Err(why) => ("Denied", Problem::new("Denied", why).message),
    };
    let condition = json!({ "type": type_, "status": "True", "reason": "KubeoceanNodeGroup", "message": message });
    let patch = json!({ "metadata": { "resourceVersion": request.version }, "status": { "conditions": [condition] } });
    worker
        .requests
        .write_through(worker.requests.objects().patch_by_key(&request.name, Some("approval"), &patch))
        .await?;
    match verdict {
        Ok(_) => tracing::info!(machine = machine.key(), request = request.name, "approved a certificate"),
        Err(_) => controller.events.warning(machine.object_ref(&()), "CertificateDenied", &message),
    }
    Ok(())
}
