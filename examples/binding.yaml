# For the computing cluster.
apiVersion: cloud.tencent.com/v1beta1
kind: ClusterBinding
metadata:
  name: example-cluster
spec:
  clusterID: cls-example
  mountNamespace: kubeocean-worker
  secretRef:
    name: example-cluster-kubeconfig
    namespace: kubeocean-system
  nodeSelector:
    nodeSelectorTerms:
      - matchExpressions:
          - key: kubeocean.io/role
            operator: In
            values: [worker]
