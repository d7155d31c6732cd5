{{- $guard := include "worker.guard" . | fromJson }}
{{- $labels := dict }}
{{- range $key, $value := $guard.monitoring.labels }}{{ $_ := set $labels $key (toString $value) }}{{ end }}
{{- if and $guard.enabled $guard.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "worker.guardMetadata" (list . $guard.name) | nindent 2 }}
    {{- with $labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: guard, kubeocean.io/mount-namespace: {{ .Values.namespace.name | quote }}}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if and $guard.enabled $guard.monitoring.dashboard }}
{{- $source := dict "type" "prometheus" "uid" "${source}" }}
{{- $panels := list }}
{{- range $index, $panel := .Files.Get "panels.yaml" | fromYamlArray }}
{{- $targets := list }}
{{- range $legend, $query := $panel.queries }}
{{- $targets = append $targets (dict "refId" (toString (len $targets)) "legendFormat" $legend "expr" $query) }}
{{- end }}
{{- $panels = append $panels (dict
  "id" (add1 $index) "type" "timeseries" "title" $panel.title "datasource" $source "targets" $targets
  "gridPos" (dict "w" 12 "h" 8 "x" (mul 12 (mod $index 2)) "y" (mul 8 (div $index 2)))
  "fieldConfig" (dict "defaults" (dict "unit" (default "short" $panel.unit)) "overrides" list)) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "worker.guardMetadata" (list . (print $guard.name "-dashboard")) | nindent 2 }}
    {{- merge (dict) $labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  kubeocean-owner.json: {{ dict
    "uid" "kubeocean-owner" "title" "kubeocean: what this cluster lends" "schemaVersion" 39 "time" (dict "from" "now-24h" "to" "now")
    "templating" (dict "list" (list (dict "name" "source" "type" "datasource" "query" "prometheus"))) "panels" $panels | toJson | quote }}
{{- end }}
