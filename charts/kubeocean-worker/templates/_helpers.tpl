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
