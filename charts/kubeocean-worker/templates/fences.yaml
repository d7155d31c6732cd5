apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{- include "worker.clusterMetadata" (list . "kubeocean-leased") | nindent 2 }}
description: Pods on capacity lent through kubeocean. Any ordinary pod preempts them.
value: -10000
preemptionPolicy: Never
---
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "worker.metadata" (list . "kubeocean-priority-classes" dict) | nindent 2 }}
spec:
  hard: {pods: "0"}
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: NotIn
        values: {{ prepend (default list .Values.allowedPriorityClasses) (print "kubeocean-leased" (include "worker.suffix" .)) | uniq | toJson }}
{{- with .Values.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "worker.metadata" (list $ "kubeocean-lease" dict) | nindent 2 }}
spec:
  hard:
    {{- range $resource, $most := . }}
    {{ $resource | quote }}: {{ $most | quote }}
    {{- end }}
{{- end }}
