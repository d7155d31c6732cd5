{{- if and .Values.namespace.create (ne .Release.Namespace .Values.namespace.name) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Values.namespace.name | quote }}
  {{- include "kubeocean.keepNamespace" .Values.namespace.name }}
  labels: {{- merge (dict) (default dict .Values.namespace.labels) (include "kubeocean.labels" . | fromYaml) | toYaml | nindent 4 }}
---
{{- end }}
# For pods that only inform the scheduler and never run: placeholders for the host ports that a worker's own pods hold,
# and each binding's guard pod.
apiVersion: v1
kind: Namespace
metadata:
  name: kubeocean-fake
  {{- include "kubeocean.keepNamespace" "kubeocean-fake" }}
  labels: {{- include "kubeocean.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: privileged
---
# GKE admits pods of these classes only in a namespace that has a quota for them. The number is not meant as a limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: kubeocean-critical-pods
  namespace: kubeocean-fake
  labels: {{- include "kubeocean.labels" . | nindent 4 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
