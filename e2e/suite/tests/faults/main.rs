//! The promises under faults. The manager and the syncer run as local processes with the charts' permissions, behind
//! relays that damage their calls. Control planes are real, and kubelets simulated.
//!
//! Tests take the lab one at a time. Those marked `ignore` are the long ones.

#![cfg(test)]

mod calls;
mod contract;
mod crashes;
mod damage;
mod invariants;
mod leaders;
mod life;
mod snapshot;
mod world;

mod prelude {
    pub use kubeocean_e2e::{
        install::{FIRST, MOUNT, POLICY, SYSTEM},
        namespace::template,
        prelude::*,
        relay::{Call, Fault},
        wait,
    };

    pub(crate) use crate::world::{MANAGER, SYNCER, World};

    pub const VNODE: &str = "vnode-cls-example-node1";
    pub const POLICIES: &str = "resourceleasingpolicies";
}
