{{- $network := include "worker.network" . | fromJson -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "worker.metadata" (list . "kubeocean-anchor" dict) | nindent 2 }}
data:
  about: >-
    This records whom the cluster lends to, and owns every leased pod. Deleting it stops them all, and nothing starts
    again until the next helm upgrade --install of the kubeocean-worker chart.
  persistentVolumes: {{ .Values.persistentVolumes.enabled | quote }}
  calendar: "true"
  capacityOffers: "true"
  {{- with include "worker.borrower" . }}
  borrower: {{ quote . }}
  {{- end }}
  {{- with include "worker.suffix" . }}
  priorityClass: kubeocean-leased{{ . }}
  {{- end }}
  {{- with .Values.heldBackPodKeys }}
  {{- $prefixes := list }}
  {{- range . }}{{ $prefixes = append $prefixes (trim .) }}{{ end }}
  heldBackPodKeys: {{ uniq $prefixes | join "\n" | quote }}
  {{- end }}
  {{- if $network.services }}
  services: "true"
  serviceSettleSeconds: {{ $network.settleSeconds | quote }}
  {{- end }}
  {{- if $network.translate }}
  networkPolicies: "true"
  {{- end }}
  {{- if or $network.services $network.translate }}
  deniedCIDRs: {{ concat $network.deniedIPv4 $network.deniedIPv6 | join "\n" | quote }}
  {{- end }}
  {{- with $network.resolvers }}
  resolvers: {{ join "\n" . | quote }}
  {{- end }}
