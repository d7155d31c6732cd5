# For the computing cluster. The queue adds a node selector for vnodes.
apiVersion: batch/v1
kind: Job
metadata:
  name: queued
  labels:
    kueue.x-k8s.io/queue-name: leased
spec:
  # Without this, each reclaim counts against the Job's backoffLimit.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
          # Kueue fails a replacement pod that it has already sent to the vnode that closed.
          - type: TerminatedByKueue
  template:
    spec:
      tolerations:
        - {key: kubeocean.io/vnode, operator: Exists}
      restartPolicy: Never
      containers:
        - name: hello
          image: busybox:1.37
          command: [sh, -c, 'echo "Hello from $(hostname)"']
          resources:
            requests: {cpu: 100m, memory: 16Mi}
