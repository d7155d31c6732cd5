//! Providers, which supply hosts. `interface` has the traits, and only this file knows which providers exist.

mod interface;
mod ironic;
mod ssh;

pub use interface::*;
use kubeocean_api::nodegroup::{WorkerMachine, provider::ProviderSpec};

use self::{
    ironic::IronicProvider,
    ssh::{Reservations, SshProvider},
};
use crate::{
    error::{Error, Result},
    secrets::Secrets,
};

#[derive(Default)]
pub struct BuiltInProviders {
    ssh_reservations: Reservations,
}

impl ProviderFactory for BuiltInProviders {
    fn provider<'a>(
        &'a self,
        spec: &'a ProviderSpec,
        secrets: Secrets,
        machines: AllMachines<'a>,
    ) -> Result<Box<dyn Provider + 'a>> {
        match (&spec.ssh, &spec.ironic) {
            (Some(pool), None) => Ok(Box::new(SshProvider::new(pool, secrets, machines, &self.ssh_reservations))),
            (None, Some(pool)) => Ok(Box::new(IronicProvider::new(pool, secrets))),
            _ => Err(Error::invalid_spec("provider", "set exactly one of ssh and ironic")),
        }
    }

    fn forget(&self, machine: &WorkerMachine) {
        self.ssh_reservations.cancel(machine);
    }
}
