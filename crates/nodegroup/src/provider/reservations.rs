//! Keeps two machines from choosing one host, until the first one's status names it.

use std::{collections::HashMap, hash::Hash};

use kubeocean_api::nodegroup::WorkerMachine;
use parking_lot::Mutex;

use crate::object::ObjectExt;

/// The UID of the machine that has chosen each host.
pub struct Reservations<H>(Mutex<HashMap<H, String>>);

impl<H> Default for Reservations<H> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<H: Eq + Hash> Reservations<H> {
    /// Returns false if another machine has reserved the host.
    pub fn reserve(&self, host: H, machine: &WorkerMachine) -> bool {
        self.0.lock().entry(host).or_insert_with(|| machine.uid_str().to_owned()) == machine.uid_str()
    }

    pub fn cancel(&self, machine: &WorkerMachine) {
        self.0.lock().retain(|_, holder| holder != machine.uid_str());
    }
}
