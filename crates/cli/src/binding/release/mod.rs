//! Installing, upgrading and removing the two charts as Helm releases.
//!
//! This module is the only installer, whether or not Helm is on PATH. It applies a chart's objects as Helm 4 does, and
//! writes Helm's release records. The `helm` program is run only to read values and to render a chart with them.
//!
//! [`Installation`] is what a cluster has, [`Plan`] is what will change, and [`Plan::apply`] changes it.

mod anchor;
mod chart;
mod consent;
mod helm;
mod injectors;
mod installation;
mod manifest;
pub mod object;
mod plan;
mod record;
mod values;

pub use chart::Chart;
pub use installation::{Installation, Installer};
pub use manifest::minor_version;
pub use plan::Plan;
pub use values::{Image, Names, Overrides, Wishes};

/// Where the release records are kept. It is Helm's default, so `helm list` needs no `--namespace`.
const RELEASE_NAMESPACE: &str = "default";
