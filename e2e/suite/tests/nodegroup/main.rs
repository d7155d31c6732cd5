//! Node groups, end to end. The controller runs in the computing cluster, installed through its chart, and draws on
//! hosts that each test boots for itself. `e2e/suite/nodegroup.sh` runs these. Those marked `ignore` are the long ones.

#![cfg(test)]

mod alone;
mod certificates;
mod config_drive;
mod faults;
mod group;
mod host;
mod installation;
mod ironic;
mod lifecycle;
mod replacing;

mod prelude {
    pub use kubeocean_e2e::{namespace::template, prelude::*, wait};

    pub(crate) use crate::{
        group::{Group, MACHINES, by_kubeadm, by_script},
        host::Host,
        installation::{self, OWN},
    };

    #[track_caller]
    pub fn assert_contains(text: &str, expected: &str) {
        assert!(text.contains(expected), "{expected:?} is not in {text:?}");
    }

    pub fn example(name: &str) -> String {
        lab::read(&format!("examples/nodegroup/{name}"))
    }
}
