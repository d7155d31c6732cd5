{{- $borrower := include "worker.borrower" . }}
{{- $mount := .Values.namespace.name }}
{{- $suffix := include "worker.suffix" . }}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- $first := dig "metadata" "labels" "app.kubernetes.io/instance" .Release.Name (lookup "scheduling.k8s.io/v1" "PriorityClass" "" "kubeocean-leased") }}
{{- if and (not $suffix) (ne $first .Release.Name) (not (lookup "v1" "ConfigMap" $mount "kubeocean-anchor")) }}
{{- fail (printf "The release %s lends this cluster already. For a further borrower, set borrower to the name of its ClusterBinding, and namespace.name to a namespace of its own." $first) }}
{{- end }}
{{- if and $borrower (.Capabilities.APIVersions.Has "cloud.tencent.com/v1beta1/ResourceLeasingPolicy") }}
{{- range (lookup "cloud.tencent.com/v1beta1" "ResourceLeasingPolicy" "" "").items }}
{{- $served := dig "status" "mountNamespace" $mount . }}
{{- if and (eq (trim .spec.cluster) $borrower) (ne $served $mount) (lookup "v1" "ConfigMap" $served "kubeocean-anchor") }}
{{- fail (printf "The borrower in the namespace %s has the name %s already. Give this borrower's ClusterBinding another." $served $borrower) }}
{{- end }}
{{- end }}
{{- end }}
{{- if semverCompare ">=1.30.0-0" $version }}
# Of the anchor, a borrower may write only its claim. Of the policies, it may write only the status of its own.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "worker.clusterMetadata" (list . "kubeocean-borrower") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], resourceNames: [kubeocean-anchor], operations: [CREATE, UPDATE, DELETE], scope: Namespaced}
      - {apiGroups: [cloud.tencent.com], apiVersions: [v1beta1], resources: [resourceleasingpolicies/status], operations: [UPDATE], scope: "*"}
  matchConditions:
    - name: by-a-service-account
      expression: request.userInfo.username.startsWith('system:serviceaccount:')
  variables:
    - name: name
      expression: {{ squote $borrower | quote }}
    - name: home
      expression: request.userInfo.username.split(':')[2]
    - name: isBorrower
      expression: variables.home == '{{ $mount }}'
    - name: writesAnchor
      expression: request.kind.kind == 'ConfigMap' && request.namespace == variables.home
    - name: versions
      expression: "[dyn(object), dyn(oldObject)]"
    - name: claims
      expression: |-
        variables.versions.map(one, one == null ? '' : one.metadata.?annotations[?'kubeocean.io/binding-name'].orValue(''))
    - name: servedIn
      expression: variables.versions.map(one, one.?status.?mountNamespace.orValue(''))
    # A policy that now names another binding still says what its former borrower wrote, who may take that back.
    - name: writesStatus
      expression: |-
        request.kind.kind != 'ConfigMap' &&
          !(variables.servedIn == ['', variables.home] && dyn(object).status.?phase.orValue('Pending') == 'Pending')
    - name: isOwnPolicy
      expression: dyn(object).spec.cluster.trim() == variables.name
  validations:
    - message: of the anchor, the borrower may change only the two annotations that record its binding
      expression: |-
        !(variables.isBorrower && variables.writesAnchor) || request.operation == 'UPDATE' &&
          [variables.versions.map(one, [
            dyn(one.?data.orValue({})), dyn(one.?binaryData.orValue({})), dyn(one.?immutable.orValue(false)),
            dyn(one.metadata.?labels.orValue({})), dyn(one.metadata.?finalizers.orValue([])), dyn(one.metadata.?ownerReferences.orValue([]))
          ])].all(kept, kept[0] == kept[1]) &&
          [variables.versions.map(one, one.metadata.?annotations.orValue({}))].all(both, both.all(one, one.all(key,
            key in ['kubeocean.io/binding-name', 'kubeocean.io/binding-uid'] || both[0][?key] == both[1][?key])))
    - message: a policy's status.mountNamespace must be the borrower's own
      expression: "!(variables.isBorrower && variables.writesStatus) || variables.servedIn[0] in ['', variables.home]"
    {{- if $suffix }}
    # The first release takes such a status for an outdated syncer's, and would then refuse pods and edits.
    - message: a further borrower's syncer must know the calendar
      expression: |-
        !(variables.isBorrower && variables.writesStatus) || dyn(object).?status.?phase.orValue('Pending') == 'Pending' ||
          'Calendar' in dyn(object).status.?features.orValue([])
    {{- end }}
    {{- if $borrower }}
    - message: {{ printf "the name %s belongs to the borrower in the namespace %s, whose ClusterBinding must have it" $borrower $mount | quote }}
      expression: |-
        !variables.writesAnchor || variables.claims[0] in ['', variables.claims[1]] ||
          (variables.claims[0] == variables.name) == variables.isBorrower
    # Whoever may change a policy is its owner.
    - message: a borrower may write the status of its own policies only
      expression: |-
        !variables.writesStatus || variables.isOwnPolicy == variables.isBorrower ||
          authorizer.group('cloud.tencent.com').resource('resourceleasingpolicies').check('patch').allowed()
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "worker.clusterMetadata" (list . "kubeocean-borrower") | nindent 2 }}
spec:
  policyName: kubeocean-borrower{{ $suffix }}
  validationActions: [Deny]
{{- else if $suffix }}
{{- fail (printf "A further borrower needs Kubernetes 1.30 or later, whose admission policies keep borrowers apart. This cluster has %s." $version) }}
{{- end }}
