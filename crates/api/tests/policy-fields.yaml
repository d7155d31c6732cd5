{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
HEADER
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "worker.clusterMetadata" (list . "kubeocean-policy-fields") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [cloud.tencent.com]
        apiVersions: [v1beta1]
        resources: [resourceleasingpolicies]
        operations: [CREATE, UPDATE]
        scope: "*"
  matchConditions:
    # A stored policy's labels and finalizers can always change.
    - name: more-than-metadata-changes
      expression: oldObject == null || object.metadata.generation != oldObject.metadata.generation
  variables:
    - name: unknown
      expression: |-
        EXPRESSION
  validations:
    - expression: variables.unknown == ''
      message: "the policy has an unknown field: see `kubectl explain rlp.spec --recursive`"
      messageExpression: "'unknown field' + variables.unknown + ': see `kubectl explain rlp.spec --recursive`'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "worker.clusterMetadata" (list . "kubeocean-policy-fields") | nindent 2 }}
spec:
  policyName: kubeocean-policy-fields{{ include "worker.suffix" . }}
  validationActions: [Deny]
{{- end }}
