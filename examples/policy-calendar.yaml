# For the worker cluster: nights and weekends, more on holidays, and nothing during a sale.
apiVersion: cloud.tencent.com/v1beta1
kind: ResourceLeasingPolicy
metadata:
  name: example-policy
spec:
  cluster: example-cluster
  timeZone: Asia/Shanghai
  timeWindows:
    - {start: "18:00", end: "08:00", days: [mon, tue, wed, thu, fri]}
    - days: [sat, sun]
    - dates: ["2027-01-01", "2027-02-06..2027-02-12"]
      resourceLimits: [{resource: cpu, percent: 95}]
  blackouts:
    - {dates: ["2027-11-10..2027-11-12"], reason: sale}
  resourceLimits:
    - {resource: cpu, percent: 60}
    - {resource: memory, percent: 80}
  forceReclaim: true
  reclaimNoticeSeconds: 600
