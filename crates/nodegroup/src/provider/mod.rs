//! Providers, which supply hosts. `interface` has the traits, and only this file knows which providers exist.

mod checksum;
mod interface;
mod ironic;
mod metal3;
mod redact;
mod reservations;
mod ssh;

pub use interface::*;
use kubeocean_api::nodegroup::{WorkerMachine, provider::ProviderSpec};

use self::{
    ironic::{IronicProvider, TokenCache},
    metal3::Metal3Provider,
    reservations::Reservations,
    ssh::{SshProvider, SshReservations},
};
use crate::{
    error::{Error, Result},
    secrets::Secrets,
};

#[derive(Default)]
pub struct BuiltInProviders {
    ssh_reservations: SshReservations,
    metal3_reservations: Reservations<String>,
    keystone_tokens: TokenCache,
}

impl ProviderFactory for BuiltInProviders {
    fn provider<'a>(
        &'a self,
        spec: &'a ProviderSpec,
        secrets: Secrets,
        machines: AllMachines<'a>,
    ) -> Result<Box<dyn Provider + 'a>> {
        Ok(match (&spec.ssh, &spec.ironic, &spec.metal3) {
            (Some(pool), None, None) => Box::new(SshProvider::new(pool, secrets, machines, &self.ssh_reservations)),
            (None, Some(pool), None) => Box::new(IronicProvider::new(pool, secrets, &self.keystone_tokens)),
            (None, None, Some(pool)) => {
                Box::new(Metal3Provider::new(pool, secrets, machines, &self.metal3_reservations))
            }
            _ => return Err(Error::invalid_spec("provider", "set exactly one of ssh, ironic and metal3")),
        })
    }

    fn forget(&self, machine: &WorkerMachine) {
        self.ssh_reservations.cancel(machine);
        self.metal3_reservations.cancel(machine);
    }
}
