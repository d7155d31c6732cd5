//! What physical pods need in the mount namespace.

pub mod copies;
pub mod endpoints;
pub mod held;
pub mod sources;
mod storage;
