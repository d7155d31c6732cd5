//! Boots virtual machines from what the node group controller renders. `e2e/suite/boot.sh` runs these tests, one at a time.

#![cfg(test)]

mod cloud_init;
#[expect(dead_code, reason = "shared with the node group tests")]
#[path = "../nodegroup/group.rs"]
mod group;
mod guest;
#[expect(dead_code, reason = "shared with the node group tests")]
#[path = "../nodegroup/host.rs"]
mod host;
mod ignition;
#[expect(dead_code, reason = "shared with the node group tests")]
#[path = "../nodegroup/installation.rs"]
mod installation;
// Its own tests are marked `ignore`, and do not run here.
#[path = "../nodegroup/ironic.rs"]
mod ironic;
mod isolation;
mod life;
mod redfish;

mod prelude {
    pub use kubeocean_e2e::{prelude::*, wait};

    pub(crate) use crate::{
        group::{Group, MACHINES, by_kubeadm},
        host::Host,
        installation::{self, OWN},
    };

    pub fn example(name: &str) -> String {
        lab::read(&format!("examples/nodegroup/{name}"))
    }
}
