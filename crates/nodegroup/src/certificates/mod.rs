//! Approves or denies the client and serving certificate requests of a machine's kubelet, renewals included.

mod decision;

use std::net::IpAddr;

use kube::Resource;
use kubeocean_api::{
    condition::Conditions,
    nodegroup::{WorkerMachine, machine::MachineStatus},
};
use kubeocean_runtime::{Requeue, clock};

use self::decision::{Decision, decide};
use crate::{
    condition::truncate,
    error::{ErrorKind, Result},
    keys::{ClusterKey, GroupKey, MachineKey},
    object::{self, MachineExt, ObjectExt},
    settings,
    state::{Context, MachineIndex, require_current},
    worker::{
        Worker,
        csrs::{Csr, CsrState, Signer},
    },
};

const SERVING_CERTIFICATE: &str = "ServingCertificate";

/// Decides on the machine's oldest pending request. The write enqueues the machine again, for the next request.
pub async fn reconcile(context: &Context, key: MachineKey) -> anyhow::Result<Requeue> {
    let Some(machine) = context.machines.get(&key) else { return Ok(Requeue::ON_CHANGE) };
    let (Some(status), Some(Ok(worker))) = (&machine.status, context.connection(&ClusterKey::of_machine(&machine)))
    else {
        return Ok(Requeue::ON_CHANGE);
    };
    let group = context.groups.get(&GroupKey::of_machine(&machine));
    let cidrs = group.and_then(|group| settings::address_cidrs(&group.spec).ok()).unwrap_or_default();

    for csr in worker.csrs.of_machine(status).iter().filter(|csr| csr.state == CsrState::Pending) {
        let Some(mut decision) = decide(csr, &machine, &cidrs, |_| false) else { continue };
        // Only a request for a new address needs the lock and the calls that find out who else has that address.
        let mut identity_lock = None;
        if matches!(&decision, Decision::Approve { new_addresses } if !new_addresses.is_empty()) {
            let api_server = api_server_address(context, &worker, &machine).await?;
            identity_lock = Some(context.identity_lock.lock().await);
            require_current(worker.nodes.cache.health(), "Nodes")?;
            let is_taken = |address| Some(address) == api_server || is_in_use(context, &worker, &machine, address);
            decision = decide(csr, &machine, &cidrs, is_taken).unwrap_or(decision);
        }
        if csr.signer == Signer::KubeletServing {
            let (next, why) = (with_decision(status, &decision), format!("recording the decision on {}", csr.name));
            object::write_status(&context.machines, &*machine, Some(status), &next, &why).await?;
        }
        drop(identity_lock);
        write_decision(context, &worker, &machine, csr, &decision).await?;
        break;
    }
    Ok(Requeue::ON_CHANGE)
}

/// A certificate for the API server's address would let a node pose as that server. No Node need have the address.
async fn api_server_address(context: &Context, worker: &Worker, machine: &WorkerMachine) -> Result<Option<IpAddr>> {
    let cluster = context.cluster(&ClusterKey::of_machine(machine))?;
    let url = match worker.endpoint(&cluster).await {
        Err(error) if error.kind == ErrorKind::APIServerUnknown => return Ok(None),
        endpoint => endpoint?.url.parse::<http::Uri>().ok(),
    };
    Ok(url.and_then(|url| url.host()?.trim_matches(['[', ']']).parse().ok()))
}

/// Returns true if another machine or another Node has the address.
fn is_in_use(context: &Context, worker: &Worker, machine: &WorkerMachine, address: IpAddr) -> bool {
    let machines = context.machines.find(&MachineIndex::Cluster(ClusterKey::of_machine(machine)));
    let mut others =
        machines.iter().filter(|other| other.uid_str() != machine.uid_str()).flat_map(|other| &other.status);
    let nodes = worker.nodes.cache.all();
    let mut other_nodes = nodes.iter().filter(|node| Some(node.name.as_str()) != machine.node_name());
    others.any(|other| other.addresses.contains(&address.to_string()))
        || other_nodes.any(|node| node.addresses.contains(&address))
}

/// Returns the status with the new addresses and the `ServingCertificate` condition.
fn with_decision(status: &MachineStatus, decision: &Decision) -> MachineStatus {
    let mut status = status.clone();
    let mut conditions = Conditions::after(&status.conditions, None, clock::now());
    match decision {
        Decision::Approve { new_addresses } => {
            status.addresses.extend(new_addresses.iter().map(IpAddr::to_string));
            conditions.set(SERVING_CERTIFICATE, true, "Approved", "");
        }
        Decision::Deny(denial) => conditions.set(SERVING_CERTIFICATE, false, "Denied", truncate(&denial.to_string())),
    }
    MachineStatus { conditions: conditions.finish(), ..status }
}

async fn write_decision(
    context: &Context,
    worker: &Worker,
    machine: &WorkerMachine,
    csr: &Csr,
    decision: &Decision,
) -> anyhow::Result<()> {
    match decision {
        Decision::Approve { .. } => {
            worker.csrs.approve(csr, &format!("it matches the WorkerMachine {}", MachineKey::of(machine))).await?;
        }
        Decision::Deny(denial) => {
            let message = denial.to_string();
            worker.csrs.deny(csr, truncate(&message)).await?;
            context.events.warning(machine.object_ref(&()), "CertificateDenied", &message);
        }
    }
    Ok(())
}
