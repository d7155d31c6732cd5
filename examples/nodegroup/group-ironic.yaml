apiVersion: kubeocean.io/v1alpha1
kind: NodeGroup
metadata:
  name: metal
spec:
  clusterRef:
    name: worker
  count: 1
  provider:
    ironic:
      endpoint: https://ironic.example:6385
      credentialSecretRef:
        name: ironic
      caSecretRef:
        name: ironic
      resourceClass: baremetal
  template:
    image:
      url: https://images.example/node.qcow2
      checksum: sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
    userDataSecretRef:
      name: base-user-data
  addressCIDRs: [192.0.2.0/24]
  joinTimeout: 1h
  # Every node is in use, so one goes before its replacement comes.
  rollout:
    maxSurge: 0
    maxUnavailable: 1
