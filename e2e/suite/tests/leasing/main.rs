//! Leasing, end to end: kubeocean is installed through its charts into a busy lab with real kubelets and two workers.
//!
//! Tests take [`turns`], so give them more threads than there are tests. Those marked `ignore` are the long ones.

#![cfg(test)]

mod autoscaling;
mod bindings;
mod closing;
mod commands;
mod idling;
mod in_use;
mod installation;
mod lending;
mod monitoring;
mod outages;
mod parity;
mod proxier;
mod reclaiming;
mod schema;
mod turns;

mod prelude {
    pub use kubeocean_e2e::{
        busy,
        calendar::{assert_on_time, window_ending},
        install::{self, FIRST, Lender, MOUNT, POLICY, SECOND, SYSTEM},
        namespace::{IDLE, IMAGE, requesting, script, template},
        nodes::*,
        prelude::*,
        wait, web,
    };

    pub(crate) use crate::turns;

    pub const BINDINGS: &str = "clusterbindings";
    pub const POLICIES: &str = "resourceleasingpolicies";
}
