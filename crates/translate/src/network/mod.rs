//! The computing cluster's Services and NetworkPolicies, as objects of the mount namespace.
//!
//! In both kinds, pods that are leased in this worker are named by selectors, which cannot leave the mount namespace. All
//! other pods are named by address, and never within the ranges that the owner denies.

mod origin;
pub mod policy;
mod selector;
pub mod service;
pub mod service_variables;
pub mod slice;
mod terms;

pub use origin::Origin;
pub use selector::Selector;
pub use terms::NetworkTerms;
