//! Reconciles a WorkerMachine, from claiming a host to releasing it.
//!
//! Each reconcile takes one step, in `join` or in `delete`, and then writes the status once.

mod delete;
mod join;
mod progress;
mod reconciler;
mod stage;

use kubeocean_api::nodegroup::machine::Phase;
use kubeocean_runtime::Requeue;

use self::{progress::Progress, reconciler::MachineReconciler};
use crate::{
    keys::{ClusterKey, MachineKey},
    object::{self, MachineExt, ObjectExt},
    state::Context,
};

pub async fn reconcile(context: &Context, key: MachineKey) -> anyhow::Result<Requeue> {
    let Some(machine) = context.machines.get(&key) else { return Ok(Requeue::ON_CHANGE) };
    if !machine.has_finalizer() {
        object::set_finalizer(context.machines.objects(), &*machine, !machine.is_deleting()).await?;
        return Ok(Requeue::ON_CHANGE);
    }
    let Some(connection) = context.connection(&ClusterKey::of_machine(&machine)) else {
        return Ok(Requeue::ON_CHANGE);
    };
    // A machine that has finished joining keeps its status during an outage. Its group reports the outage.
    if connection.is_err() && !machine.is_deleting() && matches!(machine.phase(), Phase::Running | Phase::Failed) {
        return Ok(Requeue::ON_CHANGE);
    }
    let mut reconciler = MachineReconciler::new(context, &machine, connection);
    let result = if machine.is_deleting() { reconciler.delete().await } else { reconciler.join().await };
    if machine.is_deleting() && result == Ok(Progress::Done) {
        object::set_finalizer(context.machines.objects(), &*machine, false).await?;
        return Ok(Requeue::ON_CHANGE);
    }
    reconciler.write_status(&result).await
}
