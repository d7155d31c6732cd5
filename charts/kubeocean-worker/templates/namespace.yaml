{{- if eq .Release.Namespace .Values.namespace.name }}
{{- fail (printf "Install this chart in another namespace than %s, for example without --namespace. That is the mount namespace, where the borrower could read and change Helm's records." .Values.namespace.name) }}
{{- end }}
{{- if .Values.features.namespace }}
{{- $namespace := .Values.namespace }}
{{- $live := dig "metadata" dict (lookup "v1" "Namespace" "" $namespace.name) }}
{{- $labels := merge (dict) (default dict $namespace.labels) (dict "pod-security.kubernetes.io/enforce" $namespace.podSecurity) }}
{{- $metadata := dict "labels" $labels "annotations" (merge (dict) (default dict $namespace.annotations)) }}
{{- /* A namespace that is marked to be kept stays so: `kubeocean bind` marks those that it did not make. */}}
{{- if eq (dig "annotations" "helm.sh/resource-policy" "" $live) "keep" }}
{{- $_ := set $metadata.annotations "helm.sh/resource-policy" "keep" }}
{{- end }}
{{- /* The owner's word wins over an opt-out, whether it is in the values or on the namespace already. */}}
{{- if not $namespace.allowInjection }}
{{- range .Files.Get "injectors.yaml" | fromYamlArray }}
{{- $said := merge (dict) (get $metadata .field) (dig .field dict $live) }}
{{- if not (hasKey $said (default "" .unless)) }}
{{- $_ := set (get $metadata .field) .key (dig .key .value $said) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace.name | quote }}
  {{- with $metadata.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
  labels: {{- include "worker.labels" (list . $labels) | nindent 4 }}
{{- end }}
