# For Kueue's own Helm chart, in the computing cluster. The text replaces the chart's whole configuration, so list
# each kind of job that you queue. If you run Kueue already, add waitForPodsReady to your configuration instead.
managerConfig:
  controllerManagerConfigYaml: |-
    apiVersion: config.kueue.x-k8s.io/v1beta2
    kind: Configuration
    leaderElection: {leaderElect: true}
    integrations:
      frameworks: [batch/job]
    # Requeues a Job that has lost a pod while its vnode stays open, as when the lease shrinks.
    waitForPodsReady:
      # Longer than an image takes to pull, and than a new machine takes to join.
      timeout: 30m
      recoveryTimeout: 1m
      # By default a requeued Job rests for up to an hour, and could miss its window.
      requeuingStrategy: {backoffBaseSeconds: 10, backoffMaxSeconds: 60}
