//! The names by which stores and queues find things. Each has its own type, so that one cannot pass for another.

use std::{fmt, sync::Arc};

use kubeocean_translate::pod::PodId;

macro_rules! key {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn new(text: impl AsRef<str>) -> Self {
                Self(text.as_ref().into())
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str(&self.0)
            }
        }
    };
}

key! {
    /// The name of a node in the worker cluster.
    NodeName
}
key! {
    /// The name of a vnode in the computing cluster.
    VnodeName
}
key! {
    /// The `namespace/name` of a virtual pod.
    PodKey
}

key! {
    /// The name of a namespace in the computing cluster.
    NamespaceName
}

impl PodKey {
    pub fn of(pod: &PodId) -> Self {
        Self::new(pod.key())
    }

    pub fn namespace(&self) -> NamespaceName {
        NamespaceName::new(self.0.split('/').next().unwrap_or_default())
    }

    pub fn shared(&self) -> Arc<str> {
        self.0.clone()
    }
}

/// The key of a controller that has only one thing to reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Singleton;

impl fmt::Display for Singleton {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("all")
    }
}
