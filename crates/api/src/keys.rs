//! Well-known keys. Users' scripts and stored objects depend on every one of them.

/// The prefix of every key below that is ours.
pub const PREFIX: &str = "kubeocean.io/";

pub mod label {
    pub const MANAGED_BY: &str = "kubeocean.io/managed-by";
    /// The value of [`MANAGED_BY`].
    pub const KUBEOCEAN: &str = "kubeocean";
    pub const CLUSTER_BINDING: &str = "kubeocean.io/cluster-binding";
    /// Which binding made an object. Names can be reused, and two computing clusters can use the same ones.
    pub const BINDING_UID: &str = "kubeocean.io/binding-uid";
    pub const CLUSTER_ID: &str = "kubeocean.io/physical-cluster-id";
    pub const NODE_NAME: &str = "kubeocean.io/physical-node-name";
    pub const NODE_UID: &str = "kubeocean.io/physical-node-uid";
    pub const NODE_IP: &str = "kubeocean.io/physical-node-innerip";
    pub const PROXIER_PORT: &str = "kubeocean.io/proxier_port";
    pub const HOURS_LEFT: &str = "kubeocean.io/lease-hours-left";
    pub const VIRTUAL_NAMESPACE: &str = "kubeocean.io/virtual-namespace";
    pub const WORKLOAD_TYPE: &str = "kubeocean.io/workload-type";
    pub const WORKLOAD_NAME: &str = "kubeocean.io/workload-name";
    pub const TOKEN: &str = "kubeocean.io/service-account-token";
    pub const HOST_PORTS: &str = "kubeocean.io/hostport-fake-pod";
    /// On the pod whose anti-affinity keeps the scheduler from placing on vnodes what would never run there.
    pub const GUARD: &str = "kubeocean.io/guard-pod";
    /// On a physical pod that a NetworkPolicy of the computing cluster selects for ingress. The worker chart closes it.
    pub const INGRESS_POLICY: &str = "kubeocean.io/ingress-policy";
    /// The same for egress. The value is `with-dns` if the pod may ask the owner's resolver, and otherwise `without-dns`.
    pub const EGRESS_POLICY: &str = "kubeocean.io/egress-policy";
    /// Followed by a hash of the key, this stands for a label that is held back from a physical pod, so that it can be selected.
    pub const ALIAS_PREFIX: &str = "kubeocean.io/label-";
    /// On the ConfigMap that holds the variables of one namespace's Services.
    pub const SERVICE_VARIABLES: &str = "kubeocean.io/service-variables";
    /// On a namespace, `"true"` opts in to the vnodes of each binding that has `namespaceOptIn`.
    pub const USE_VNODES: &str = "kubeocean.io/use-vnodes";
    pub const COMPONENT: &str = "app.kubernetes.io/component";
    pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
    pub const BETA_INSTANCE_TYPE: &str = "beta.kubernetes.io/instance-type";
}

pub mod annotation {
    /// On a binding, `"true"` lets its deletion finish although the worker cannot be cleaned up.
    pub const ABANDON_WORKER: &str = "kubeocean.io/abandon-worker";

    /// On a binding: the proxier's fallback certificate, a `kubernetes.io/tls` Secret in the manager's namespace.
    pub const PROXIER_SECRET: &str = "kubeocean.io/logs-proxy-secret-name";

    // On vnodes.
    pub const PROMETHEUS_URL: &str = "kubeocean.io/prometheus-url";
    pub const NODE_NAME: &str = "kubeocean.io/physical-node-name";
    pub const NODE_UID: &str = "kubeocean.io/physical-node-uid";
    pub const POLICIES_APPLIED: &str = "kubeocean.io/policies-applied";
    pub const POLICY_DETAILS: &str = "kubeocean.io/policy-details";
    /// The end of the present window. A syncer that was down at that time counts the reclaim period from here.
    pub const OPEN_UNTIL: &str = "kubeocean.io/open-until";
    pub const CLOSED_UNTIL: &str = "kubeocean.io/closed-until";
    pub const OVER_LEASE_SINCE: &str = "kubeocean.io/over-lease-since";
    /// When the lease next drops. A syncer that was down at that time counts the reclaim period from here.
    pub const LEASE_DROPS_AT: &str = "kubeocean.io/lease-drops-at";
    /// Stands for the limits that hold, so that a syncer can tell an edit from the owner's pods growing.
    pub const LIMITS_DIGEST: &str = "kubeocean.io/limits-digest";
    /// When all pods are next evicted. An edit that brings this forward leaves them the policy's notice.
    pub const NEXT_RECLAIM: &str = "kubeocean.io/next-reclaim";
    /// The worker's ResourceQuotas that make the vnode offer less than its policy lends, separated by commas.
    pub const LIMITED_BY_QUOTA: &str = "kubeocean.io/limited-by-quota";
    /// What the syncer put on a vnode or physical pod, so that it can change that and leave what others added.
    pub const MANAGED_KEYS: &str = "kubeocean.io/managed-keys";

    // On virtual pods. Their authors can edit these, so they inform and are never trusted.
    pub const PHYSICAL_POD_NAMESPACE: &str = "kubeocean.io/physical-pod-namespace";
    pub const PHYSICAL_POD_NAME: &str = "kubeocean.io/physical-pod-name";
    pub const PHYSICAL_POD_UID: &str = "kubeocean.io/physical-pod-uid";
    pub const RECLAIM_AT: &str = "kubeocean.io/reclaim-at";
    pub const RUNNING_DAEMONSET: &str = "kubeocean.io/running-daemonset";
    /// On a pod that was given a toleration because its namespace had opted in.
    pub const OPTED_IN: &str = "kubeocean.io/opted-in";

    // On physical pods and their token Secrets.
    pub const VIRTUAL_POD_NAMESPACE: &str = "kubeocean.io/virtual-pod-namespace";
    pub const VIRTUAL_POD_NAME: &str = "kubeocean.io/virtual-pod-name";
    pub const VIRTUAL_POD_UID: &str = "kubeocean.io/virtual-pod-uid";
    pub const VIRTUAL_NODE_NAME: &str = "kubeocean.io/virtual-node-name";
    /// The virtual pod's priority unless it is 0, so that the owner's guard picks the same victims as the syncer.
    pub const VIRTUAL_PRIORITY: &str = "kubeocean.io/virtual-priority";
    pub const SERVICE_ACCOUNT: &str = "kubeocean.io/service-account";
    pub const RENEW_AT: &str = "kubeocean.io/renew-at";

    // On copies of ConfigMaps, Secrets, claims and volumes, on mirrored Services, and on translated NetworkPolicies.
    pub const VIRTUAL_NAMESPACE: &str = "kubeocean.io/virtual-namespace";
    pub const VIRTUAL_NAME: &str = "kubeocean.io/virtual-name";
    /// The Secrets that a copied volume names, as `namespace/name,...` in the computing cluster.
    pub const VOLUME_SECRETS: &str = "kubeocean.io/volume-secrets";
    /// The other namespaces whose pods have looked a mirrored Service up, with commas between them, or `*` for any.
    pub const KNOWN_IN: &str = "kubeocean.io/known-in";
    /// A mirrored Service stays while a pod of those namespaces or of its own lives that was created by this time.
    pub const KNOWN_UNTIL: &str = "kubeocean.io/known-until";

    // On the anchor, the binding that the worker serves. The name is also on what the manager makes.
    pub const BINDING_NAME: &str = "kubeocean.io/binding-name";
    pub const BINDING_UID: &str = "kubeocean.io/binding-uid";

    /// On the worker's CRDs, a number that rises with each change of the schema.
    pub const SCHEMA_REVISION: &str = "kubeocean.io/schema-revision";

    /// On the pods of a syncer or proxier, so that a new credential rolls them.
    pub const CREDENTIAL_HASH: &str = "kubeocean.io/credential-hash";
}

pub mod taint {
    pub const VNODE: &str = "kubeocean.io/vnode";
    pub const OUT_OF_WINDOWS: &str = "kubeocean.io/out-of-time-windows";
    pub const RECLAIM_NOTICE: &str = "kubeocean.io/reclaim-notice";
    pub const CORDONED: &str = "kubeocean.io/physical-node-unschedulable";
    pub const DELETING: &str = "kubeocean.io/vnode-deleting";
    pub const POLICY_FAILED: &str = "kubeocean.io/policy-failed";
    pub const PLACEMENT_FAILED: &str = "kubeocean.io/placement-failed";
    /// One of the syncer's watches keeps failing, so it might not see a new pod.
    pub const SYNCER_DEGRADED: &str = "kubeocean.io/syncer-degraded";
}

pub mod pod_condition {
    /// On a virtual pod with `restartPolicy: Never`, from just before its physical pod is created until that starts.
    pub const PHYSICAL_POD_CREATED: &str = "kubeocean.io/PhysicalPodCreated";
}

pub mod finalizer {
    pub const MANAGER: &str = "kubeocean.io/clusterbinding-manager";
    pub const SYNCER: &str = "kubeocean.io/clusterbinding-syncer";
    pub const VNODE: &str = "kubeocean.io/vnode";
}
