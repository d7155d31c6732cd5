{{- $own := .Values.namespace.name }}
{{- range $component, $permissions := .Files.Get "permissions.yaml" | fromYaml }}
{{- $values := index $.Values $component }}
{{- if or (eq $component "proxier") $values.enabled }}
{{- if $values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "kubeocean.metadata" (list $ $values.serviceAccount.name) | nindent 2 }}
  {{- with $values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{- if $values.rbac.create }}
{{- $rules := merge (dict "" $permissions.cluster) $permissions.namespaces }}
{{- with $permissions.own }}{{ $_ := set $rules $own (concat . (get $rules $own | default list)) }}{{ end }}
{{- range $namespace, $granted := $rules }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $role := $values.rbac.clusterRoleName }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ quote $role }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "kubeocean.labels" $ | nindent 4 }}
rules: {{- toYaml $granted | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ quote $values.rbac.clusterRoleBindingName }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "kubeocean.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $values.serviceAccount.name | quote }}, namespace: {{ quote $own }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
