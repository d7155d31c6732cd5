{{- define "nodegroup.labels" -}}
app.kubernetes.io/name: kubeocean-nodegroup
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/part-of: kubeocean
{{- end -}}

{{/* A role and its binding. Takes root, name and rules, and optionally a namespace and a subject other than our account. */}}
{{- define "nodegroup.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- $account := dict "kind" "ServiceAccount" "name" "kubeocean-nodegroup" "namespace" .root.Release.Namespace -}}
{{- $metadata := dict "name" .name "labels" (include "nodegroup.labels" .root | fromYaml) -}}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects: [{{ default $account .subject | toJson }}]
{{ end -}}
