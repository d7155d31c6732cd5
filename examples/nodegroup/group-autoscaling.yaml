apiVersion: kubeocean.io/v1alpha1
kind: NodeGroup
metadata:
  name: elastic-pool
spec:
  clusterRef:
    name: worker
  autoscaling:
    max: 10
    # What a node has for pods. It is needed only until the group has measured one.
    capacity: {cpu: 16, memory: 60Gi}
    # Up to four machines may be added for pods that wait in a borrower's cluster.
    borrowed:
      max: 4
  provider:
    ssh:
      credentialSecretRef:
        name: ssh-key
      # Replace these. `ssh-keyscan -t ed25519 HOST` prints a host's key.
      hosts:
        - address: 192.0.2.11
          hostKey: ssh-ed25519 AAAA...
        - address: 192.0.2.12
          hostKey: ssh-ed25519 AAAA...
  template:
    labels:
      kubeocean.io/role: worker
