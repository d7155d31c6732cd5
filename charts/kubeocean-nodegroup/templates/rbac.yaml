{{- $permissions := .Files.Get "permissions.yaml" | fromYaml }}
{{- if not (or .Values.controller.enabled .Values.worker.enabled) }}
{{- fail "controller.enabled and worker.enabled are both false, so there is nothing to install" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubeocean-nodegroup
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodegroup.labels" . | nindent 4 }}
{{- if .Values.controller.enabled }}
{{- $granted := $permissions.controller }}
{{ include "nodegroup.grant" (dict "root" . "name" "kubeocean-nodegroup" "rules" $granted.cluster) }}
{{ include "nodegroup.grant" (dict "root" . "name" "kubeocean-nodegroup-leases" "namespace" .Release.Namespace "rules" $granted.leases) }}
{{- $namespaces := append (default list .Values.namespaces) .Release.Namespace | uniq }}
{{- range $namespaces }}
{{ include "nodegroup.grant" (dict "root" $ "name" "kubeocean-nodegroup-secrets" "namespace" . "rules" $granted.secrets) }}
{{- end }}
{{- range default list (default dict .Values.metal3).namespaces | uniq }}
{{- if not (has . $namespaces) }}
{{- fail (printf "`namespaces` lacks %s, which is in `metal3.namespaces`: a group must be in its hosts' namespace" .) }}
{{- end }}
{{ include "nodegroup.grant" (dict "root" $ "name" "kubeocean-nodegroup-metal3" "namespace" . "rules" $granted.metal3) }}
{{- end }}
{{- else }}
---
apiVersion: v1
kind: Secret
metadata:
  name: kubeocean-nodegroup
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodegroup.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: kubeocean-nodegroup
type: kubernetes.io/service-account-token
{{- end }}
{{- if .Values.worker.enabled }}
{{- $tokens := dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" "system:bootstrappers:kubeocean" }}
{{- range $role, $subject := dict "worker" nil "token" $tokens }}
{{- range $place, $rules := get $permissions $role }}
{{- $namespace := ternary "" $place (eq $place "cluster") }}
{{ include "nodegroup.grant" (dict "root" $ "name" (print "kubeocean-nodegroup-" $role) "namespace" $namespace "rules" $rules "subject" $subject) }}
{{- end }}
{{- end }}
{{- end }}
