apiVersion: kubeocean.io/v1alpha1
kind: NodeGroup
metadata:
  name: openstack
spec:
  clusterRef:
    name: worker
  count: 1
  provider:
    ironic:
      endpoint: https://ironic.example:6385
      keystone:
        # See clouds.yaml.
        secretRef:
          name: openstack
      caSecretRef:
        name: openstack
      resourceClass: baremetal
  template:
    image:
      url: https://images.example/node.qcow2
      checksum: sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
  addressCIDRs: [192.0.2.0/24]
  joinTimeout: 1h
