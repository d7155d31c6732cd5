# The Grafana dashboard's panels, two to a row. Each query is a legend and an expression.
- title: Bindings
  queries:
    "{{status}}": max by (status) (kubeocean_clusterbindings_total)
- title: Vnodes
  queries:
    "{{clusterbinding}}": max by (clusterbinding) (kubeocean_syncer_vnode_total)
- title: CPU cores
  queries:
    "{{clusterbinding}} lease": max by (clusterbinding) (kubeocean_syncer_cluster_available_resource{resource="cpu"}) / 1000
    "{{clusterbinding}} used": max by (clusterbinding) (kubeocean_syncer_cluster_virtual_usage{resource="cpu"}) / 1000
- title: Memory
  unit: mbytes
  queries:
    "{{clusterbinding}} lease": max by (clusterbinding) (kubeocean_syncer_cluster_available_resource{resource="memory"})
    "{{clusterbinding}} used": max by (clusterbinding) (kubeocean_syncer_cluster_virtual_usage{resource="memory"})
- title: CPU cores used, by namespace
  queries:
    "{{borrower}}": sum by (borrower) (rate(kubeocean_syncer_used_resource_seconds_total{resource="cpu"}[5m]))
- title: Pods on vnodes
  queries:
    "{{phase}}": sum by (phase) (kubeocean_syncer_virtual_pod_total)
- title: From bound to running
  unit: s
  queries:
    median: histogram_quantile(0.5, sum by (le) (rate(kubeocean_syncer_pod_start_seconds_bucket[5m])))
    p99: histogram_quantile(0.99, sum by (le) (rate(kubeocean_syncer_pod_start_seconds_bucket[5m])))
- title: Pods reclaimed or failed, an hour
  queries:
    "{{clusterbinding}} reclaimed": sum by (clusterbinding) (increase(kubeocean_syncer_reclaims_total[1h]))
    "{{clusterbinding}} failed": sum by (clusterbinding) (increase(kubeocean_syncer_pod_created_failed_total[1h]))
- title: API calls, by result
  unit: reqps
  queries:
    "{{result}}": sum by (result) (rate(kubeocean_api_calls_total[5m]))
- title: Queue depth
  queries:
    "{{queue}}": max by (queue) (kubeocean_queue_depth)
