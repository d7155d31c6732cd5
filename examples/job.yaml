# For the computing cluster.
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
spec:
  template:
    spec:
      # The toleration allows vnodes. The selector insists on one.
      tolerations:
        - key: kubeocean.io/vnode
          operator: Exists
      nodeSelector:
        node.kubernetes.io/instance-type: vnode
      restartPolicy: Never
      containers:
        - name: hello
          image: busybox:1.37
          command: [sh, -c, 'echo "Hello from $(hostname) on $NODE"']
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources:
            requests: {cpu: 100m, memory: 16Mi}
