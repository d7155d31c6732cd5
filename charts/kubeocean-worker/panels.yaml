# The panels of the owner's Grafana dashboard, two to a row. Each query is a legend and an expression.
- title: CPU cores, by borrower
  queries:
    "{{borrower}} lent": sum by (borrower) (kubeocean_guard_lent_resource{resource="cpu"})
    "{{borrower}} used": sum by (borrower) (kubeocean_guard_used_resource{resource="cpu"})
- title: Memory, by borrower
  unit: bytes
  queries:
    "{{borrower}} lent": sum by (borrower) (kubeocean_guard_lent_resource{resource="memory"})
    "{{borrower}} used": sum by (borrower) (kubeocean_guard_used_resource{resource="memory"})
- title: CPU cores lent, on the 20 nodes with most
  queries:
    "{{node}} to {{borrower}}": topk(20, kubeocean_guard_lent_resource{resource="cpu"})
- title: CPU cores used, on the 20 nodes with most
  queries:
    "{{node}} by {{borrower}}": topk(20, kubeocean_guard_used_resource{resource="cpu"})
- title: Pods reclaimed, an hour
  queries:
    "{{borrower}}": sum by (borrower) (increase(kubeocean_guard_reclaimed_pods_total[1h]))
- title: The last reclaim, on the 20 slowest nodes
  unit: s
  queries:
    "{{node}} from {{borrower}}": topk(20, kubeocean_guard_last_reclaim_seconds)
- title: Reclaims, from due to free
  unit: s
  queries:
    "{{borrower}} mean": sum by (borrower) (kubeocean_guard_reclaim_seconds_sum) / sum by (borrower) (kubeocean_guard_reclaim_seconds_count)
- title: Pods that the guard had to delete, since its start
  queries:
    "{{borrower}} {{cause}}": sum by (borrower, cause) (kubeocean_guard_deleted_pods_total)
- title: Time until the worker stops admitting leased pods
  unit: s
  queries:
    "{{pod}}": kubeocean_guard_valid_until_timestamp_seconds - time()
