# The cluster that the controller runs in. Create it in the controller's own namespace.
apiVersion: kubeocean.io/v1alpha1
kind: WorkerCluster
metadata:
  name: worker
spec:
  join:
    kubeadm: {}
