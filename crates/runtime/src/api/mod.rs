//! Talking to an API server: connections, credentials and calls.

pub(crate) mod answer;
pub mod batching;
pub mod client;
pub mod credential;
pub(crate) mod decode;
pub(crate) mod give_way;
pub(crate) mod multiplex;
pub mod objects;
mod pace;
pub mod proxy;
pub(crate) mod urgency;
