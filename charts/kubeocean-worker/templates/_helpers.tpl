{{/* Labels for an object: takes the root, then the user's own. */}}
{{- define "worker.labels" -}}
{{- $root := first . -}}
{{- $ours := dict "app.kubernetes.io/name" $root.Chart.Name "app.kubernetes.io/instance" $root.Release.Name "app.kubernetes.io/part-of" "kubeocean" -}}
{{- toYaml (merge $ours (last .)) -}}
{{- end -}}

{{/* Metadata for an object in the mount namespace: takes the root, its name, and further labels. */}}
{{- define "worker.metadata" -}}
name: {{ index . 1 | quote }}
namespace: {{ (first .).Values.namespace.name | quote }}
labels: {{- include "worker.labels" . | nindent 2 }}
{{- end -}}

{{/* Takes a namespace's name. One that is marked to be kept stays so: `kubeocean bind` marks those that it did not make. */}}
{{- define "worker.keepNamespace" -}}
{{- if eq (dig "metadata" "annotations" "helm.sh/resource-policy" "" (lookup "v1" "Namespace" "" .)) "keep" }}
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
{{- end -}}
