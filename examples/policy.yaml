# For the worker cluster: lends nights and weekends.
apiVersion: cloud.tencent.com/v1beta1
kind: ResourceLeasingPolicy
metadata:
  name: example-policy
spec:
  cluster: example-cluster
  forceReclaim: true
  timeZone: UTC
  timeWindows:
    - start: "18:00"
      end: "08:00"
      days: [Monday, Tuesday, Wednesday, Thursday, Friday]
    - start: "00:00"
      end: "23:59"
      days: [Saturday, Sunday]
  resourceLimits:
    - resource: cpu
      quantity: "4"
      percent: 80
    - resource: memory
      percent: 90
