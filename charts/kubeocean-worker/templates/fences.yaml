apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: kubeocean-leased
  labels: {{- include "worker.labels" (list . dict) | nindent 4 }}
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
        values: {{ prepend .Values.allowedPriorityClasses "kubeocean-leased" | uniq | toJson }}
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
{{- if .Values.networkPolicy.enabled }}
{{- $v4 := list "169.254.0.0/16" }}
{{- $v6 := list "fe80::/10" "fd00:ec2::254/128" }}
{{- range .Values.networkPolicy.deniedCIDRs }}
{{- $range := trim . }}
{{- if contains ":" $range }}
{{- $v6 = append $v6 (ternary $range (printf "%s/128" $range) (contains "/" $range)) }}
{{- else }}
{{- $v4 = append $v4 (ternary $range (printf "%s/32" $range) (contains "/" $range)) }}
{{- end }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "worker.metadata" (list . "kubeocean-egress" dict) | nindent 2 }}
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ uniq $v4 | toJson }}}
        - ipBlock: {cidr: "::/0", except: {{ uniq $v6 | toJson }}}
{{- end }}
