//! An in-memory provider. It records what happens to each host, and never runs any user data.

use std::sync::Arc;

use async_trait::async_trait;
use kubeocean_api::nodegroup::{WorkerMachine, group::Template, machine::Host, provider::ProviderSpec};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    error::{Error, Result},
    object::ObjectExt,
    provider::{AllMachines, Claim, ClaimState, NoCapacity, Provider, ProviderFactory, ProvisionState, ReleaseState},
    secrets::Secrets,
};

#[derive(Default)]
pub struct Pool {
    /// The name of the machine that holds each host. Host `n` has the address `192.0.2.n`.
    pub holders: Vec<Option<String>>,
    /// The name of the machine and its user data, for each call of `start`.
    pub starts: Vec<(String, String)>,
    pub release_error: Option<Error>,
}

#[derive(Clone)]
pub struct FakeProvider(pub Arc<Mutex<Pool>>);

impl ProviderFactory for FakeProvider {
    fn provider<'a>(&'a self, _: &'a ProviderSpec, _: Secrets, _: AllMachines<'a>) -> Result<Box<dyn Provider + 'a>> {
        Ok(Box::new(self.clone()))
    }

    fn forget(&self, _: &WorkerMachine) {}
}

#[async_trait]
impl Provider for FakeProvider {
    async fn validate(&self, _: &Template, _: Option<&str>) -> Result<()> {
        Ok(())
    }

    async fn claim(&self, machine: &WorkerMachine, _: Option<&Value>) -> Result<ClaimState> {
        let holders = &mut self.0.lock().holders;
        let own = holders.iter().position(|holder| holder.as_deref() == Some(machine.name()));
        let Some(number) = own.or_else(|| holders.iter().position(Option::is_none)) else {
            return Ok(ClaimState::NoCapacity(NoCapacity::PoolExhausted("no host is free".to_owned())));
        };
        holders[number] = Some(machine.name().to_owned());
        let host = Host { name: format!("host{number}"), ..Host::default() };
        Ok(ClaimState::Claimed(Claim { host, addresses: vec![format!("192.0.2.{number}")] }))
    }

    async fn provision_state(&self, machine: &WorkerMachine) -> Result<ProvisionState> {
        let is_started = self.0.lock().starts.iter().any(|(name, _)| name == machine.name());
        Ok(if is_started { ProvisionState::Done } else { ProvisionState::NotStarted })
    }

    async fn start(&self, machine: &WorkerMachine, user_data: &str, _: Option<&Value>) -> Result<()> {
        self.0.lock().starts.push((machine.name().to_owned(), user_data.to_owned()));
        Ok(())
    }

    async fn release(&self, machine: &WorkerMachine, _: &str) -> Result<ReleaseState> {
        let mut pool = self.0.lock();
        if let Some(error) = &pool.release_error {
            return Err(error.clone());
        }
        for holder in &mut pool.holders {
            holder.take_if(|holder| holder == machine.name());
        }
        Ok(ReleaseState::Done)
    }

    fn needs_reset_script(&self) -> bool {
        false
    }

    fn claims_before_recording(&self) -> bool {
        true
    }

    fn is_withdrawn(&self, _: &Host) -> bool {
        false
    }
}
