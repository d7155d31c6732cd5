# Made-up nodes and pods for trying `kubeocean policy preview`. Yours come from `kubectl get nodes,pods -A -o yaml`.
apiVersion: v1
kind: List
items:
  - kind: Node
    metadata: {name: node1}
    status:
      allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  - kind: Node
    metadata: {name: node2}
    status:
      allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
  - kind: Pod
    metadata: {name: database, namespace: shop}
    spec:
      nodeName: node1
      containers: [{name: main, resources: {requests: {cpu: "2", memory: 6Gi}}}]
  - kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      nodeName: node2
      containers: [{name: main, resources: {requests: {cpu: 500m, memory: 4Gi}}}]
