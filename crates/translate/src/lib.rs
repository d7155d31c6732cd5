//! Translates between the two clusters' objects. Nothing here does I/O or reads a clock.
//!
//! [`node`] turns a worker node into a vnode. [`pod`] turns a virtual pod into a physical pod, and its status back.
//! [`copies`], [`storage`], [`endpoints`] and [`network`] make what those pods need in the mount namespace.

pub mod anchor;
pub mod compact;
pub mod copies;
pub mod endpoints;
pub mod json;
pub mod names;
pub mod network;
pub mod node;
pub mod pod;
pub mod storage;

pub type Labels = std::collections::BTreeMap<String, String>;

#[cfg(test)]
mod fixtures;
