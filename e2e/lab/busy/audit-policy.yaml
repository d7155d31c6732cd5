# Records each write by kubeocean's servers, and nothing else.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    userGroups: ["system:serviceaccounts:kubeocean-system", "system:serviceaccounts:kubeocean-worker"]
    verbs: [create, update, patch, delete, deletecollection]
  - level: Metadata
    users: ["system:serviceaccount:default:kubeocean-guard"]
    verbs: [delete]
