//! What a worker cluster lends, and when. Nothing here does I/O or reads a clock.
//!
//! [`policy`] reads the owner's policies and picks the one that governs a node. [`limits`] turns that node's free
//! capacity into a lease, [`standing`] says whether its vnode is open, and [`admission`] whether a pod fits.
//! [`reclaim`] says when pods must go, and which. [`report`] sums it all up for the policy's status.

pub mod admission;
pub mod limits;
pub mod policy;
pub mod quantity;
pub mod reclaim;
pub mod report;
pub mod requests;
pub mod resources;
pub mod schedule;
pub mod selector;
pub mod standing;

pub use quantity::Quantity;
pub use resources::Resources;

/// A field that cannot be read, with its value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {value:?} {complaint}")]
pub struct Invalid {
    pub field: String,
    pub value: String,
    pub complaint: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, value: impl ToString, complaint: impl Into<String>) -> Self {
        Self { field: field.into(), value: value.to_string(), complaint: complaint.into() }
    }
}

#[cfg(test)]
mod fixtures;
