{{/* The guard's values as JSON, with the defaults that `helm upgrade --reuse-values` of an earlier chart leaves out. */}}
{{- define "worker.guard" -}}
{{- $image := dict "registry" "localhost" "repository" "kubeocean" "tag" "" "pullPolicy" "IfNotPresent" -}}
{{- $resources := dict "requests" (dict "cpu" "20m" "memory" "64Mi") -}}
{{- $guard := dict "enabled" false "replicas" 1 "image" $image "resources" $resources "monitoring" dict -}}
{{- $guard = mergeOverwrite $guard (deepCopy (default dict .Values.guard)) -}}
{{- toJson (set $guard "name" (print "kubeocean-guard" (include "worker.suffix" .))) -}}
{{- end -}}

{{/* Metadata for one of the guard's objects, which are in the release's namespace, where the borrower has no rights. */}}
{{- define "worker.guardMetadata" -}}
name: {{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "worker.labels" (list (first .) (dict "app.kubernetes.io/component" "guard")) | nindent 2 }}
{{- end -}}

{{/* What each of the guard's admission policies matches: takes the root and an operation on pods. */}}
{{- define "worker.guardMatch" -}}
matchConstraints:
  matchPolicy: Equivalent
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ (first .).Values.namespace.name | quote }}}}
  objectSelector: {}
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [{{ last . }}], scope: Namespaced}
matchConditions:
  - name: by-the-borrower
    expression: {{ include "worker.isBorrower" (first .) }}
{{- end -}}
