# For the worker cluster: the same policy, open at all hours.
apiVersion: cloud.tencent.com/v1beta1
kind: ResourceLeasingPolicy
metadata:
  name: example-policy
spec:
  cluster: example-cluster
  forceReclaim: true
  resourceLimits:
    - resource: cpu
      quantity: "4"
      percent: 80
    - resource: memory
      percent: 90
