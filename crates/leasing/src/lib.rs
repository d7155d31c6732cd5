//! What a worker cluster lends, and when. Nothing here does I/O or reads a clock.
//!
//! [`evaluate`] decides what one node lends, and everything that needs to know calls it. It rests on [`policy`], which
//! reads and ranks the owner's policies, on [`limits`], which turns free capacity into a lease, and on [`state`], which
//! says whether the vnode is open. [`admission`] says whether a pod fits, and [`reclaim`] when pods must go, and which.
//! [`share`] divides a node among several borrowers, and [`report`] sums it all up for the policy's status.

pub mod admission;
pub mod decision;
pub mod interner;
pub mod limits;
pub mod pause;
pub mod policy;
pub mod quantity;
pub mod reclaim;
pub mod report;
pub mod requests;
pub mod resources;
pub mod schedule;
pub mod selector;
pub mod share;
pub mod state;

/// The former name of [`state`].
#[deprecated(note = "use `state`")]
pub mod standing {
    pub use crate::state::{ClosedSince, WITHDRAWAL_PERIOD, Withdrawal};

    #[deprecated(note = "use `state::LendingState`")]
    pub type Standing = crate::state::LendingState;
}

pub use decision::{Lender, LendingDecision, evaluate};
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
