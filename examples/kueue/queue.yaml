# For the computing cluster: a queue that admits a Job when open vnodes have room for all its pods.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: vnodes
spec:
  # With this level, Kueue reads each vnode's room and taints.
  levels:
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: leased
spec:
  topologyName: vnodes
  # The toleration for vnodes belongs in each Job. With it only here, Kueue 0.17.0 takes open vnodes for failed ones.
  nodeLabels:
    node.kubernetes.io/instance-type: vnode
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: leased
spec:
  namespaceSelector: {}
  resourceGroups:
    # List every resource that your Jobs request. The leases are the limit, so these quotas are out of reach.
    - coveredResources: [cpu, memory]
      flavors:
        - name: leased
          resources:
            - {name: cpu, nominalQuota: 1M}
            - {name: memory, nominalQuota: 1Pi}
---
# One for each namespace that submits Jobs.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: leased
spec:
  clusterQueue: leased
