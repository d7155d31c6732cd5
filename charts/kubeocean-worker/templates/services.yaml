# The syncer points these at the computing cluster's API server and DNS, for the leased pods.
apiVersion: v1
kind: Service
metadata: {{- include "worker.metadata" (list . "kubeocean-api" dict) | nindent 2 }}
spec:
  ports:
    - {name: https, port: 443, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata: {{- include "worker.metadata" (list . "kubeocean-dns" dict) | nindent 2 }}
spec:
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53, protocol: TCP}
