//! End-to-end tests of node groups. The controller is installed in the computing cluster through its chart, and each
//! test boots its own hosts. `e2e/suite/nodegroup.sh` runs these tests, and with `--long` also those marked `ignore`.

#![cfg(test)]

mod alone;
mod certificates;
mod config_drive;
mod faults;
mod group;
mod host;
mod installation;
mod ironic;
mod keystone;
mod lifecycle;
mod metal3;
mod replacing;

mod prelude {
    pub use kubeocean_e2e::{namespace::template, prelude::*, wait};

    pub(crate) use crate::{
        group::{Group, MACHINES, by_kubeadm, by_script},
        host::Host,
        installation::{self, OWN},
    };

    pub fn example(name: &str) -> String {
        lab::read(&format!("examples/nodegroup/{name}"))
    }
}
