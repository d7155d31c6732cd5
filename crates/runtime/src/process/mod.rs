//! What a server process does around its controllers: probes, metrics, Events and leader election.

pub mod events;
pub mod leader;
pub mod liveness;
pub mod metrics;
pub mod server;
