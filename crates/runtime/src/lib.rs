//! What kubeocean's servers share.
//!
//! A [`Cache`] follows one kind of object, keeps a trimmed value for each, and reports changes. Those put keys on a
//! [`Queue`], whose workers compare and write through [`Objects`]. [`server`] and [`leader`] run all that.

pub mod binding;
pub mod cache;
pub mod client;
pub mod credential;
mod decode;
pub mod events;
pub mod leader;
pub mod metrics;
pub mod objects;
pub mod queue;
pub mod server;
mod store;
pub mod together;
mod waiting;
mod watch;

pub use binding::Binding;
pub use cache::Cache;
pub use kube::api::DeleteParams;
pub use objects::{ApiError, Object, Objects};
pub use queue::{Next, Queue};
pub use waiting::Lane;

/// A fingerprint for telling whether content has changed, without keeping or revealing it.
pub fn fingerprint(content: impl AsRef<[u8]>) -> String {
    use sha2::Digest;
    hex::encode(sha2::Sha256::digest(content))
}
