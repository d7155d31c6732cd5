//! `kubeocean bind` and `kubeocean unbind`.

pub mod bind;
mod chart;
pub mod unbind;
