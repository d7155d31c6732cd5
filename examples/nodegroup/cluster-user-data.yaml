# A cluster whose user data joins by itself, with OpenShift's names.
apiVersion: kubeocean.io/v1alpha1
kind: WorkerCluster
metadata:
  name: worker
spec:
  kubeconfigSecretRef:
    name: worker-kubeconfig
  join:
    userData:
      secretRef:
        name: worker-user-data
      bootstrapUser: system:serviceaccount:openshift-machine-config-operator:node-bootstrapper
      nodeNameFrom: Host
