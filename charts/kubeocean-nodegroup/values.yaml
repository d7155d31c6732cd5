controller:
  # False installs only what a controller in another cluster needs, with a token for hack/kubeconfig.sh.
  enabled: true
  replicas: 2
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  # Replaces the default, which keeps the pods off vnodes and prefers nodes outside any group.
  affinity: {}
  priorityClassName: ""
  # Merged over the defaults: non-root, no capabilities, a read-only file system.
  podSecurityContext: {}
  containerSecurityContext: {}
  extraArgs: []

worker:
  # Lets machines join this cluster. False suits a management cluster that only runs the controller.
  enabled: true

# The namespaces, besides the release's, that may hold node groups. The controller can read all their Secrets.
namespaces: []

metal3:
  # Those of the above whose BareMetalHosts groups may claim. The controller can also write Secrets there.
  namespaces: []

# The image that hack/image.sh builds. An empty tag means the chart's appVersion.
image:
  registry: localhost
  repository: kubeocean
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

logging:
  # error, warn, info or debug
  level: info
  # json or console
  format: json
