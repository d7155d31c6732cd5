apiVersion: kubeocean.io/v1alpha1
kind: NodeGroup
metadata:
  name: night-pool
spec:
  clusterRef:
    name: worker
  count: 2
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
      node-role.kubernetes.io/worker: ""
  repair:
    enabled: true
