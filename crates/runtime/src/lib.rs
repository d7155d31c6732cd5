//! What kubeocean's servers share.
//!
//! A [`Cache`] follows one kind of object, keeps a trimmed value for each, and reports changes. Those put keys on a
//! [`Queue`], whose workers compare and write through [`Objects`]. [`server`] and [`leader`] run all that.

mod api;
pub mod binding;
pub mod cache;
pub mod clock;
mod priority;
mod process;
pub mod queue;
pub mod together;

pub use api::{client, credential, objects};
pub use binding::Binding;
pub use cache::Cache;
pub use kube::api::DeleteParams;
pub use objects::{ApiError, Object, Objects};
pub use priority::Priority;
pub use process::{events, leader, metrics, server};
pub use queue::{Queue, Requeue};

/// A fingerprint for telling whether content has changed, without keeping or revealing it.
pub fn fingerprint(content: impl AsRef<[u8]>) -> String {
    use sha2::Digest;
    hex::encode(sha2::Sha256::digest(content))
}
