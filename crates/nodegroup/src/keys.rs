//! The keys of our three kinds in caches and queues. Each is `namespace/name`, and has a type of its own.

use std::fmt;

use kube::api::ObjectMeta;
use kubeocean_api::nodegroup::{NodeGroup, WorkerCluster, WorkerMachine};

macro_rules! key_type {
    ($key:ident, $kind:ty) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $key(String);

        impl $key {
            pub fn of(object: &$kind) -> Self {
                Self(kubeocean_runtime::cache::key(&object.metadata))
            }
        }

        impl AsRef<str> for $key {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $key {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str(&self.0)
            }
        }
    };
}

key_type!(ClusterKey, WorkerCluster);
key_type!(GroupKey, NodeGroup);
key_type!(MachineKey, WorkerMachine);

impl ClusterKey {
    pub fn of_group(group: &NodeGroup) -> Self {
        Self(in_namespace_of(&group.metadata, &group.spec.cluster_ref.name))
    }

    pub fn of_machine(machine: &WorkerMachine) -> Self {
        Self(in_namespace_of(&machine.metadata, &machine.spec.cluster_ref.name))
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

impl GroupKey {
    pub fn of_machine(machine: &WorkerMachine) -> Self {
        Self(in_namespace_of(&machine.metadata, &machine.spec.group_ref.name))
    }
}

fn in_namespace_of(referrer: &ObjectMeta, name: &str) -> String {
    format!("{}/{name}", referrer.namespace.as_deref().unwrap_or_default())
}
