# Another cluster, whose nodes join with the files in scripts/.
apiVersion: kubeocean.io/v1alpha1
kind: WorkerCluster
metadata:
  name: worker
spec:
  kubeconfigSecretRef:
    name: worker-kubeconfig
  join:
    script:
      secretRef:
        name: join-scripts
