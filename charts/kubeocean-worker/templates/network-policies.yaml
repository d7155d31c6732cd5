{{- $network := include "worker.network" . | fromJson }}
{{- if $network.translate }}
{{- /* These come first, so that no pod is left without a policy while the chart is being applied. */}}
{{- range list "Ingress" "Egress" }}
---
# Closes a pod that the borrower's policies select, also before the network plugin has applied their translations.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "worker.metadata" (list $ (print "kubeocean-default-deny-" (lower .)) dict) | nindent 2 }}
spec:
  podSelector: {matchExpressions: [{key: kubeocean.io/{{ lower . }}-policy, operator: Exists}]}
  policyTypes: [{{ . }}]
{{- end }}
---
# The resolver may lie in a denied range, which no translated rule can name. Without one, this keeps its place in the quota.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "worker.metadata" (list $ "kubeocean-resolver" dict) | nindent 2 }}
spec:
  podSelector: {matchLabels: {kubeocean.io/egress-policy: with-dns}}
  policyTypes: [Egress]
  {{- with include "worker.resolverRule" $network }}
  egress: {{- nindent 4 . }}
  {{- end }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
{{- /* Azure's WireServer is also its resolver, so port 53 stays open unless the owner denies the address. */}}
{{- $azure := "168.63.129.16" }}
{{- $allowsAzureDNS := true }}
{{- range $network.listedIPv4 }}
{{- if include "worker.containsIPv4" (list . $azure) }}{{ $allowsAzureDNS = false }}{{ end }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "worker.metadata" (list . "kubeocean-egress" dict) | nindent 2 }}
spec:
  {{- if $network.translate }}
  # Policies add up, so a pod with egress rules of its own gets nothing from this one.
  podSelector: {matchExpressions: [{key: kubeocean.io/egress-policy, operator: DoesNotExist}]}
  {{- else }}
  podSelector: {}
  {{- end }}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ toJson $network.deniedIPv4 }}}
        - ipBlock: {cidr: "::/0", except: {{ toJson $network.deniedIPv6 }}}
    {{- if $allowsAzureDNS }}
    - to:
        - ipBlock: {cidr: {{ $azure }}/32}
      ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
    {{- end }}
    {{- with include "worker.resolverRule" $network }}{{ nindent 4 . }}{{ end }}
{{- end }}
