//! What the tests of node groups share.

pub mod group;
pub mod host;
pub mod installation;
pub mod ironic;

pub mod prelude {
    pub use super::{
        group::{Group, MACHINES, by_kubeadm, by_script, says},
        host::Host,
        installation::{self, OWN, TEAM},
        ironic::Ironic,
    };
    pub use crate::{namespace::template, prelude::*, wait};

    pub fn example(name: &str) -> String {
        lab::read(&format!("examples/nodegroup/{name}"))
    }
}
