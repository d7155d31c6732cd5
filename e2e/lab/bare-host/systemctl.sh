#!/usr/bin/env bash
# Stands in for systemd on a bare host. Its one service is the kubelet, started as Kubernetes' own packages start it.
set -euo pipefail

is_active() { grep -qs kubelet "/proc/$(cat /run/kubelet.pid 2>/dev/null || echo 0)/cmdline"; }

start() {
  ! is_active || return 0
  # shellcheck source=/dev/null
  source /var/lib/kubelet/kubeadm-flags.env
  # shellcheck disable=SC2086 # one word per flag
  setsid kubelet --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf --kubeconfig /etc/kubernetes/kubelet.conf \
    --config /var/lib/kubelet/config.yaml --config-dir /run/lab-host/kubelet.d/ $KUBELET_KUBEADM_ARGS \
    </dev/null &>>/run/lab-host/kubelet.log &
  echo $! >/run/kubelet.pid
}

stop() {
  if is_active; then kill -KILL "$(</run/kubelet.pid)"; fi
  while is_active; do sleep 0.05; done
}

case $1:${2:-} in
  daemon-reload: | status:kubelet | is-enabled:kubelet) ;;
  is-active:kubelet) is_active && echo active ;;
  start:kubelet) start ;;
  stop:kubelet) stop ;;
  restart:kubelet) stop && start ;;
  *) echo "Loaded: not-found" && exit 4 ;;
esac
