{{- $templates := dict "syncer" (include "kubeocean.syncerTemplate" .) "proxier" (include "kubeocean.proxierTemplate" .) }}
{{- $manager := .Values.manager }}
{{- $election := $manager.leaderElection }}
{{- $args := list (print "--leader-elect=" $election.enabled) (print "--leader-election-id=" $election.id) }}
{{- range $flag, $value := dict "lease-duration" $election.leaseDuration "renew-deadline" $election.renewDeadline "retry-period" $election.retryPeriod }}
{{- $args = append $args (printf "--leader-election-%s=%s" $flag $value) }}
{{- end }}
{{- $args = concat $args (list (print "--kube-client-qps=" $manager.kubeClient.qps) (printf "--kube-client-burst=%d" (int $manager.kubeClient.burst))) }}
{{- $volumes := list }}
{{- $mounts := list }}
{{- range $component, $template := $templates }}
{{- $name := printf "kubeocean-%s-template" $component }}
{{- $folder := printf "/etc/kubeocean/%s-template" $component }}
{{- $args = append $args (printf "--%s-template-dir=%s" $component $folder) }}
{{- $volumes = append $volumes (dict "name" $name "configMap" (dict "name" $name)) }}
{{- $mounts = append $mounts (dict "name" $name "mountPath" $folder "readOnly" true) }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "kubeocean.metadata" (list $ $name) | nindent 2 }}
data:
  deployment.yaml: | {{- $template | nindent 4 }}
  {{- if and (eq $component "proxier") $.Values.proxier.tls.clientCA }}
  client-ca.crt: {{ $.Values.proxier.tls.clientCA | quote }}
  {{- end }}
---
{{- end }}
{{- if $manager.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "kubeocean.metadata" (list . (printf "%s-manager" (include "kubeocean.fullname" .))) | nindent 2 }}
    control-plane: kubeocean-manager
spec:
  replicas: {{ $manager.replicas }}
  revisionHistoryLimit: 2
  selector:
    matchLabels: {control-plane: kubeocean-manager}
  template:
    metadata:
      labels: {{- include "kubeocean.labels" . | nindent 8 }}
        app.kubernetes.io/component: manager
        control-plane: kubeocean-manager
      annotations:
        # It reads the templates when it starts.
        kubeocean.io/templates-hash: {{ toJson $templates | sha256sum }}
    spec: {{- include "kubeocean.serverPod" (dict "root" . "component" "manager" "args" $args "volumes" $volumes "mounts" $mounts) | nindent 6 }}
{{- end }}
