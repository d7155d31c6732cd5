# Where the controller runs.
controller:
  cluster:
    - {apiGroups: [kubeocean.io], resources: [workerclusters, nodegroups], verbs: [list, watch, patch]}
    - {apiGroups: [kubeocean.io], resources: [workermachines], verbs: [list, watch, create, patch, delete]}
    - {apiGroups: [kubeocean.io], resources: [workerclusters/status, nodegroups/status, workermachines/status], verbs: [patch]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
  leases:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch]}
  secrets:
    - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  # Only in `metal3.namespaces`. A host reads its user data from a Secret beside it.
  metal3:
    - {apiGroups: [metal3.io], resources: [baremetalhosts], verbs: [get, list, patch]}
    - {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}

# The controller's, in a cluster that machines join.
worker:
  cluster:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
    - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch]}
    - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [patch]}
    - apiGroups: [certificates.k8s.io]
      resources: [signers]
      resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving]
      verbs: [approve]
    # Autoscaling tells leased pods by their namespace, and checks for itself what a new node would lend.
    - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeocean-anchor], verbs: [list, watch]}
    - {apiGroups: [cloud.tencent.com], resources: [resourceleasingpolicies], verbs: [list, watch]}
    - {apiGroups: [kubeocean.io], resources: [leasepauses], verbs: [list, watch]}
    - {apiGroups: [kubeocean.io], resources: [capacityoffers], verbs: [list, watch, create, patch, delete]}
  # Bootstrap tokens have random names, so RBAC cannot narrow this.
  kube-system:
    - {apiGroups: [""], resources: [secrets], verbs: [get, create, delete]}
  kube-public:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info, kube-root-ca.crt], verbs: [get]}

# A bootstrap token's. Without `nodeclient`, so that only the controller approves its requests.
token:
  cluster:
    - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, list, watch, create]}
    # `kubeadm join` checks that its name is free.
    - {apiGroups: [""], resources: [nodes], verbs: [get]}
  kube-system:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config, kubelet-config], verbs: [get]}
