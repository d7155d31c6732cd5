//! Names of objects that the charts make and the servers look for.

/// The ConfigMap in the mount namespace that records the binding and owns every physical pod.
pub const ANCHOR: &str = "kubeocean-anchor";

/// The default mount namespace.
pub const MOUNT_NAMESPACE: &str = "kubeocean-worker";

/// The default PriorityClass of physical pods.
pub const PRIORITY_CLASS: &str = "kubeocean-leased";

/// The label by which the worker chart's objects are found, whatever installed them.
pub const WORKER_CHART_SELECTOR: &str = "app.kubernetes.io/name=kubeocean-worker";

/// The Service and EndpointSlice in the mount namespace that lead to the computing cluster's API server.
pub const API_MIRROR: &str = "kubeocean-api";

/// The Service and EndpointSlice in the mount namespace that lead to the computing cluster's DNS.
pub const DNS_MIRROR: &str = "kubeocean-dns";

/// The key of the worker's kubeconfig in a binding's Secret.
pub const KUBECONFIG_KEY: &str = "kubeconfig";

/// The key of the anchor's data that is `"true"` when the owner allows storage.
pub const STORAGE_CONSENT_KEY: &str = "persistentVolumes";

/// The key of the anchor's data that lists, one on each line, more prefixes of keys that no physical pod may have.
pub const HELD_BACK_KEY: &str = "heldBackPodKeys";

/// The keys of the anchor's data that are `"true"` when the owner allows Services, and NetworkPolicies.
pub const SERVICES_CONSENT_KEY: &str = "services";
pub const POLICIES_CONSENT_KEY: &str = "networkPolicies";

/// The key of the anchor's data that says how long the worker's nodes may take to apply a new Service.
pub const SETTLE_SECONDS_KEY: &str = "serviceSettleSeconds";

/// The key of the anchor's data that lists, one on each line, the ranges that no endpoint or rule may name.
pub const DENIED_RANGES_KEY: &str = "deniedCIDRs";

/// The key of the anchor's data that lists, one on each line, the DNS servers for an isolated binding's pods.
pub const RESOLVERS_KEY: &str = "resolvers";

/// The key of the anchor's data that names the only ClusterBinding that may claim it.
pub const BORROWER_KEY: &str = "borrower";

/// The key of the anchor's data that names the release's own PriorityClass, if that is not [`PRIORITY_CLASS`].
pub const PRIORITY_CLASS_KEY: &str = "priorityClass";

/// The key of the anchor's data that is `"true"` when the worker has LeasePauses, and room in a policy's status for a
/// syncer's mount namespace and features.
pub const CALENDAR_KEY: &str = "calendar";

/// The key of the anchor's data that is `"true"` when the syncer may read and answer CapacityOffers.
pub const OFFERS_KEY: &str = "capacityOffers";

/// The proxier's port for the lookups of leased pods.
pub const DNS_RESPONDER_PORT: u16 = 10053;

/// The computing cluster's namespace for the pods that stand for the owner's host ports.
pub const PLACEHOLDER_NAMESPACE: &str = "kubeocean-fake";

/// The signer of the proxiers' certificates: the one whose kubelets an API server trusts.
pub const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";
