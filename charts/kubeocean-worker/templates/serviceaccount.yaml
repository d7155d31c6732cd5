{{- if and .Values.features.serviceAccount .Values.serviceAccount.create }}
{{- $account := .Values.serviceAccount }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "worker.metadata" (list . $account.name $account.labels) | nindent 2 }}
  {{- with $account.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata: {{- include "worker.metadata" (list . $account.name $account.labels) | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ $account.name | quote }}
type: kubernetes.io/service-account-token
{{- end }}
