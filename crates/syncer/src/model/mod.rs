//! The plain values that stores hold and plans read. Nothing here does I/O or reads a clock.

pub mod additions;
pub mod budget;
pub mod demand;
#[cfg(test)]
pub mod fixtures;
pub mod health;
pub mod keys;
pub mod lending;
pub mod mirrored;
pub mod network_policies;
pub mod node_state;
pub mod objects;
pub mod quota;
pub mod services;
pub mod settings;
