{{- if eq .Release.Namespace .Values.namespace.name }}
{{- fail (printf "Install this chart in another namespace than %s, for example without --namespace. That is the mount namespace, where the borrower could read and change Helm's records." .Values.namespace.name) }}
{{- end }}
{{- if .Values.features.namespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Values.namespace.name | quote }}
  {{- include "worker.keepNamespace" .Values.namespace.name }}
  {{- $labels := merge (dict) .Values.namespace.labels (dict "pod-security.kubernetes.io/enforce" .Values.namespace.podSecurity) }}
  labels: {{- include "worker.labels" (list . $labels) | nindent 4 }}
{{- end }}
