//! The kinds that supply a worker cluster's machines. All are namespaced, and name objects in their own namespace only.

pub mod autoscaling;
pub mod cluster;
pub mod group;
pub mod machine;
pub mod provider;

pub use cluster::WorkerCluster;
pub use group::NodeGroup;
pub use machine::WorkerMachine;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// On a WorkerMachine and on its Node: the group's name.
pub const GROUP_LABEL: &str = "kubeocean.io/node-group";
/// On a Node: its WorkerMachine, as `namespace/name`.
pub const MACHINE_ANNOTATION: &str = "kubeocean.io/worker-machine";
/// On a Node: when autoscaling cordoned it. Autoscaling lifts no other cordon.
pub const SCALE_DOWN_ANNOTATION: &str = "kubeocean.io/cordoned-for-scale-down";
/// On a WorkerMachine, `"true"` makes it the first to go when its group shrinks.
pub const REMOVE_FIRST_ANNOTATION: &str = "kubeocean.io/remove-first";
/// On a WorkerMachine, `"true"` keeps it out of shrinking, repairs and rollouts.
pub const HOLD_ANNOTATION: &str = "kubeocean.io/hold";
/// On a WorkerMachine, `"true"` lets its deletion finish without draining or releasing it.
pub const ABANDON_ANNOTATION: &str = "kubeocean.io/abandon";
/// The finalizer on WorkerClusters, NodeGroups and WorkerMachines.
pub const FINALIZER: &str = "kubeocean.io/nodegroup";
/// The group of our bootstrap tokens, which may ask for certificates but gets none approved automatically.
pub const BOOTSTRAP_GROUP: &str = "system:bootstrappers:kubeocean";

/// Another object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LocalRef {
    /// The object's name.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
}

/// A length of time with its unit, such as `90s`, `15m`, `1h30m` or `2d`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Period(#[schemars(length(max = 32), pattern(r"^ *([0-9]+(\.[0-9]+)? *[a-zA-Z]+ *)+$"))] pub String);
