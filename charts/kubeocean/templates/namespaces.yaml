{{- if and .Values.namespace.create (ne .Release.Namespace .Values.namespace.name) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Values.namespace.name | quote }}
  {{- include "kubeocean.keepNamespace" .Values.namespace.name }}
  labels: {{- merge (dict) .Values.namespace.labels (include "kubeocean.labels" . | fromYaml) | toYaml | nindent 4 }}
---
{{- end }}
# For the pods that stand for host ports which a worker's own pods hold. They never run.
apiVersion: v1
kind: Namespace
metadata:
  name: kubeocean-fake
  {{- include "kubeocean.keepNamespace" "kubeocean-fake" }}
  labels: {{- include "kubeocean.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: privileged
