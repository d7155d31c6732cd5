{{- $network := include "worker.network" . | fromJson }}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- $hasConsent := or $network.services $network.translate }}
{{- if semverCompare ">=1.31.0-0" $version }}
# What the borrower may write of Services, EndpointSlices and NetworkPolicies. It is there without consent too, so that it is
# in force before a role allows those writes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "worker.clusterMetadata" (list . "kubeocean-network") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ .Values.namespace.name | quote }}}}
    objectSelector: {}
    resourceRules:
      {{- range $resource, $group := dict "services" "" "endpointslices" "discovery.k8s.io" "networkpolicies" "networking.k8s.io" }}
      - {apiGroups: [{{ quote $group }}], apiVersions: [v1], resources: [{{ $resource }}], operations: [CREATE, UPDATE, DELETE], scope: Namespaced}
      {{- end }}
  matchConditions:
    - name: by-the-borrower
      expression: {{ include "worker.isBorrower" . }}
    {{- if not $hasConsent }}
    - name: not-the-way-to-the-computing-cluster
      expression: "!(request.kind.kind == 'EndpointSlice' && request.name in ['kubeocean-api', 'kubeocean-dns'])"
    {{- end }}
  variables:
    - name: denied
      expression: {{ printf "%s.map(range, cidr(range))" (concat $network.deniedIPv4 $network.deniedIPv6 | toJson) | squote }}
    - name: written
      expression: "request.operation == 'DELETE' ? '' : request.kind.kind"
    - name: body
      expression: dyn(object)
    - name: peers
      expression: |-
        variables.written != 'NetworkPolicy' ? [] :
          variables.body.spec.?ingress.orValue([]).map(rule, rule.?from.orValue([])) +
          variables.body.spec.?egress.orValue([]).map(rule, rule.?to.orValue([]))
  validations:
    - message: the borrower may write only objects of its own, which have kubeocean's label and a name that ends in a hash
      expression: |-
        [dyn(object), dyn(oldObject)].all(one, one == null ||
          request.kind.kind == 'EndpointSlice' && one.metadata.name in ['kubeocean-api', 'kubeocean-dns'] ||
          one.metadata.name.matches('-[0-9a-f]{32}$') && 'kubeocean.io/binding-uid' in one.metadata.?labels.orValue({}))
    - message: the borrower's Services must be of the type ClusterIP, without external IPs
      expression: |-
        variables.written != 'Service' ||
          variables.body.spec.type == 'ClusterIP' && size(variables.body.spec.?externalIPs.orValue([])) == 0
    - message: an endpoint must be an IP address outside the ranges that the owner denies
      expression: |-
        variables.written != 'EndpointSlice' || variables.body.addressType != 'FQDN' &&
          (!has(variables.body.endpoints) || variables.body.endpoints == null ||
            variables.body.endpoints.all(endpoint, endpoint.addresses.all(text,
              [ip(text)].all(address, !variables.denied.exists(range, range.containsIP(address))))))
    - message: each rule must name its peers, and none by a namespace selector
      expression: variables.peers.all(peers, size(peers) > 0 && peers.all(peer, !has(peer.namespaceSelector)))
    # Each of these two has a cost limit of its own. They avoid containsCIDR, which in 1.31 and early 1.32 is true only for
    # ranges that start at the same address.
    - message: a rule must name no block within the ranges that the owner denies
      expression: |-
        variables.peers.all(peers, peers.all(peer, !has(peer.ipBlock) || [cidr(peer.ipBlock.cidr)].all(block, [block.ip()].all(first,
          !variables.denied.exists(range, range.containsIP(first) && range.prefixLength() <= block.prefixLength())))))
    - message: a block must leave out the ranges that the owner denies
      expression: |-
        variables.peers.all(peers, peers.all(peer, !has(peer.ipBlock) || [cidr(peer.ipBlock.cidr)].all(block,
          block.prefixLength() == (block.ip().family() == 4 ? 32 : 128) ||
          [peer.ipBlock.?except.orValue([])].all(excepts, variables.denied.all(range,
            !block.containsIP(range.ip()) || string(range) in excepts || excepts.exists(text,
              [cidr(text)].all(except, except.containsIP(range.ip()) && except.prefixLength() <= range.prefixLength())))))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "worker.clusterMetadata" (list . "kubeocean-network") | nindent 2 }}
spec:
  policyName: kubeocean-network{{ include "worker.suffix" . }}
  validationActions: [Deny]
{{- else if $hasConsent }}
{{- fail (printf "services.enabled and networkPolicy.translate need Kubernetes 1.31 or later, whose admission policies can check address ranges. This cluster has %s: leave both false." $version) }}
{{- end }}
{{- if $hasConsent }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "worker.metadata" (list . "kubeocean-network" dict) | nindent 2 }}
spec:
  hard:
    {{- if $network.services }}
    # The chart's own two Services count too, and so do the EndpointSlices that the worker makes for leased pods.
    services: {{ add $network.maxServices 2 | quote }}
    services.loadbalancers: "0"
    services.nodeports: "0"
    count/endpointslices.discovery.k8s.io: {{ add (mul $network.maxServices 4) 200 | quote }}
    {{- end }}
    {{- if $network.translate }}
    # The chart's own count too, of which there are four.
    count/networkpolicies.networking.k8s.io: {{ add $network.maxPolicies 4 | quote }}
    {{- end }}
{{- end }}
