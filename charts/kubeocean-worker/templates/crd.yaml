{{- /* All releases share the CRDs. One that is newer, or as new and another release's, is left as it is. */}}
{{- if dig "crds" "enabled" true .Values.AsMap }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $text := $.Files.Get $path }}
{{- $ours := (fromYaml $text).metadata }}
{{- $live := dig "metadata" "annotations" dict (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $ours.name) }}
{{- $ahead := sub (get $live "kubeocean.io/schema-revision" | atoi) (get $ours.annotations "kubeocean.io/schema-revision" | atoi) }}
{{- $isOurs := and (eq (get $live "meta.helm.sh/release-name") $.Release.Name) (eq (get $live "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if or (lt $ahead 0) (and (eq $ahead 0) $isOurs) }}
---
{{ $text }}
{{- end }}
{{- end }}
{{- end }}
