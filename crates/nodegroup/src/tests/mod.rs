//! Runs the real reconcilers on an in-memory API server, with a paused clock and an in-memory provider.

mod autoscaling;
mod certificates;
mod fixture;
mod lifecycle;
mod provider;
mod stale_caches;
mod timeouts;
