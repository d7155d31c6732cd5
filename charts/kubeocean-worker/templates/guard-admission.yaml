{{- $guard := include "worker.guard" . | fromJson }}
{{- if $guard.enabled }}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- if not (semverCompare ">=1.30.0-0" $version) }}
{{- fail (printf "guard.enabled needs Kubernetes 1.30 or later, which has admission policies. This cluster has %s." $version) }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "worker.clusterMetadata" (list . "kubeocean-guard-create") | nindent 2 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: kubeocean.io/v1alpha1, kind: GuardState}
  {{- include "worker.guardMatch" (list . "CREATE") | nindent 2 }}
  variables:
    # Admission has no other clock. The API server sets it, whatever the request says.
    - name: now
      expression: timestamp(object.metadata.creationTimestamp)
    - name: terms
      expression: object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([])
    - name: pins
      expression: "size(variables.terms) == 1 ? variables.terms[0].?matchFields.orValue([]) : []"
    - name: node
      expression: |-
        object.spec.?nodeName.orValue(size(variables.pins) == 1 && variables.pins[0].operator == 'In' ? variables.pins[0].values[0] : '')
    - name: isLent
      expression: variables.node in params.spec.nodes
    - name: entry
      expression: params.spec.nodes[variables.node]
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    - name: probeGraces
      expression: |-
        variables.containers.map(container, [container.?livenessProbe, container.?startupProbe].map(probe,
          probe.hasValue() ? int(probe.?terminationGracePeriodSeconds.orValue(object.spec.terminationGracePeriodSeconds)) : 0).max())
  validations:
    - message: the owner's guard is not running, so no leased pod may start
      expression: variables.now < timestamp(params.spec.validUntil)
    - message: a leased pod must name a node that the owner lends, in nodeName or in its only term of node affinity
      expression: variables.isLent
    - message: the owner's guard keeps this node closed at present
      expression: |-
        !variables.isLent ||
          variables.entry.open != (has(variables.entry.changesAt) && variables.now >= timestamp(variables.entry.changesAt))
    - message: a terminationGracePeriodSeconds of the pod or of a probe is above the owner's maxTerminationGraceSeconds
      expression: |-
        !variables.isLent || object.spec.terminationGracePeriodSeconds <= variables.entry.maxGraceSeconds &&
          variables.probeGraces.all(grace, grace <= 1 || grace <= variables.entry.maxGraceSeconds)
    # A kubelet stops containers whose probes have failed one after the other, and the pod's termination waits for that.
    - message: >-
        the graces of the containers with liveness or startup probes add up to more than three times the owner's
        maxTerminationGraceSeconds, so give those probes a shorter terminationGracePeriodSeconds
      expression: "!variables.isLent || variables.probeGraces.sum() <= 3 * [int(variables.entry.maxGraceSeconds), 2].max()"
    # Other borrowers would count a pod without it as the owner's.
    - message: a leased pod must have the label kubeocean.io/binding-uid
      expression: object.metadata.?labels[?'kubeocean.io/binding-uid'].hasValue()
    {{- if not $guard.allowPostStartHooks }}
    - message: the owner's guard allows no postStart hook, since a kubelet stops no pod while one runs
      expression: variables.containers.all(container, !container.?lifecycle.?postStart.hasValue())
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "worker.clusterMetadata" (list . "kubeocean-guard-update") | nindent 2 }}
spec:
  failurePolicy: Fail
  {{- include "worker.guardMatch" (list . "UPDATE") | nindent 2 }}
  validations:
    - message: the borrower may not lift a scheduling gate, which would start a pod at a time of its choosing
      expression: object.spec.?schedulingGates == oldObject.spec.?schedulingGates
    - message: a leased pod must keep the label kubeocean.io/binding-uid
      expression: |-
        object.metadata.?labels[?'kubeocean.io/binding-uid'].hasValue() || !oldObject.metadata.?labels[?'kubeocean.io/binding-uid'].hasValue()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "worker.clusterMetadata" (list . "kubeocean-guard-delete") | nindent 2 }}
spec:
  # Missing parameters fail a request before matchConditions is asked, and the owner's own deletes must never fail.
  failurePolicy: Ignore
  paramKind: {apiVersion: kubeocean.io/v1alpha1, kind: GuardState}
  {{- include "worker.guardMatch" (list . "DELETE") | nindent 2 }}
    - name: may-have-processes
      expression: has(oldObject.spec.nodeName) && !(oldObject.status.?phase.orValue('') in ['Succeeded', 'Failed'])
  variables:
    - name: grace
      expression: request.options.?gracePeriodSeconds.orValue(oldObject.spec.terminationGracePeriodSeconds)
  validations:
    - message: the grace period of this deletion is above the owner's maxTerminationGraceSeconds
      expression: variables.grace <= 1 || variables.grace <= params.spec.nodes[?oldObject.spec.nodeName].?maxGraceSeconds.orValue(120)
    - message: a grace period of 0 would leave processes that no lease counts, so give at least 1
      expression: variables.grace > 0 || oldObject.spec.terminationGracePeriodSeconds == 0
{{- range $operation, $missing := dict "create" "Deny" "update" "" "delete" "Allow" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "worker.clusterMetadata" (list $ (print "kubeocean-guard-" $operation)) | nindent 2 }}
spec:
  policyName: kubeocean-guard-{{ $operation }}{{ include "worker.suffix" $ }}
  {{- with $missing }}
  paramRef: {name: {{ $.Values.namespace.name | quote }}, parameterNotFoundAction: {{ . }}}
  {{- end }}
  validationActions: [Deny]
{{- end }}
{{- end }}
