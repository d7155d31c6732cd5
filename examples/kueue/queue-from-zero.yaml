# For the computing cluster: a queue for node groups that grow on demand. It has no topology, so it admits Jobs up to
# its quota although no vnode exists, and their pods wait where the syncer counts them.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: on-demand
spec:
  nodeLabels:
    node.kubernetes.io/instance-type: vnode
  tolerations:
    - {key: kubeocean.io/vnode, operator: Exists}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: on-demand
spec:
  namespaceSelector: {}
  resourceGroups:
    # Set these to what the owner lends you once the groups have grown as far as they may.
    - coveredResources: [cpu, memory]
      flavors:
        - name: on-demand
          resources:
            - {name: cpu, nominalQuota: 8}
            - {name: memory, nominalQuota: 32Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: on-demand
spec:
  clusterQueue: on-demand
