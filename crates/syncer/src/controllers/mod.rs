//! The controllers. Each observes the stores that it holds, plans in a pure function, and applies the plan.
//!
//! None imports another, and none enqueues: they write to stores, and [`triggers`](crate::triggers) does the rest.

pub mod binding;
pub mod budget;
pub mod cache_health;
pub mod csi_node;
pub mod daemon_pod;
pub mod demand;
pub mod endpoint_slice;
pub mod events;
pub mod eviction;
pub mod guard;
pub mod heartbeat;
pub mod host_ports;
pub mod mirror;
pub mod network_policy;
pub mod node;
pub mod opt_in;
pub mod pod;
pub mod policy_status;
pub mod probe;
pub mod quota;
pub mod service;
pub mod service_variables;
