# Create this in the BareMetalHosts' namespace, which the chart's `namespaces` and `metal3.namespaces` must list.
apiVersion: kubeocean.io/v1alpha1
kind: NodeGroup
metadata:
  name: racks
spec:
  clusterRef:
    name: worker
  count: 1
  provider:
    metal3:
      hostSelector:
        matchLabels:
          pool: kubeocean
  template:
    image:
      url: https://images.example/node.qcow2
      checksum: sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
      format: qcow2
    userDataSecretRef:
      name: base-user-data
  addressCIDRs: [192.0.2.0/24]
  joinTimeout: 1h
