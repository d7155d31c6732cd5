#!/usr/bin/env bash
# The first process of a real node, in new PID, mount, UTS and IPC namespaces. Killing it ends every process and
# mount of the node. It runs in the node's folder, which nodes.sh has filled.
set -Eeuo pipefail
trap 'echo "error: this failed: $BASH_COMMAND" >&2' ERR
# shellcheck source=e2e/lab/cgroups.sh
source "$(dirname "${BASH_SOURCE[0]}")/cgroups.sh"

[[ $$ == 1 ]] || { echo "error: only lab.sh can run this, as the first process of a node" >&2 && exit 1; }
name=$1 address=$2 logs=$3

# The cgroup namespace is made last, so that its root holds this process alone: v2 requires that it can be emptied.
if [[ ${4:-} != --in-cgroups ]]; then
  # /proc is still the host's, and so is the PID that it shows.
  read -r host_pid _ </proc/self/stat
  echo "$host_pid" >init.pid
  mount -t proc proc /proc
  join_cgroups
  raise_oom_score
  exec unshare --cgroup bash "$0" "$@" --in-cgroups
fi

mount_file_systems() {
  local mount_cgroups=mount_cgroups_v1 resolver
  if host_has_cgroup_v2; then mount_cgroups=mount_cgroups_v2; fi
  mount -t sysfs sysfs /sys
  # Most of /sys is the host's kernel and hardware, whatever the namespace.
  mount -o remount,bind,ro /sys
  $mount_cgroups
  resolver=$(realpath -m /etc/resolv.conf)
  mount -t tmpfs tmpfs /run
  # With systemd-resolved the file is a link into /run.
  if [[ $resolver == /run/* ]]; then install -D -m 644 ../../resolv.conf "$resolver"; fi
  mkdir -p lib log
  mount --bind lib /var/lib
  mount --bind log /var/log
}

# Of the kernel's settings, a node may change only those of its own network. A kubelet insists on the six values below,
# which would apply to the whole host, so it gets plain files that already hold them.
shield_host_settings() {
  local setting stand_in
  mount --bind /proc/sys/net /proc/sys/net
  for setting in /proc/{sys,sysrq-trigger,irq,bus}; do
    [[ -e $setting ]] || continue
    mount --rbind "$setting" "$setting"
    mount -o remount,bind,ro "$setting"
  done
  mkdir -p sysctl
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    [[ -e /proc/sys/${setting%=*} ]] || continue
    stand_in=sysctl/${setting//\//_}
    echo "${setting#*=}" >"$stand_in"
    mount --bind "$stand_in" "/proc/sys/${setting%=*}"
  done
}

echo "$name" >/proc/sys/kernel/hostname
mount_file_systems
shield_host_settings
# unshare has made every mount private, so they are now shared only with this node's pods, and not with the host.
mount --make-rshared /
echo 1 >/proc/sys/net/ipv4/ip_forward

containerd --config containerd.toml &>"$logs-containerd.log" &
until [[ -S /run/containerd/containerd.sock ]] && ctr version &>/dev/null; do
  kill -0 $! 2>/dev/null || { tail -n 15 "$logs-containerd.log" && exit 1; }
  sleep 0.1
done
for archive in ../../images/*.tar; do ctr --namespace k8s.io images import "$archive"; done

# A bare host of machines.sh waits to be joined.
if [[ -e sshd_config ]]; then
  # shellcheck source=e2e/lab/bare-host/boot.sh
  source "$(dirname "${BASH_SOURCE[0]}")/bare-host/boot.sh"
  wait $!
  exit 1
fi

# By default the kubelet keeps one container that does not run. If its clean-up meets a restart, that is the new one, and
# the old one's exit code and log are lost. The flag is deprecated.
keep=()
[[ $(kubelet --help) != *--maximum-dead-containers-per-container* ]] || keep=(--maximum-dead-containers-per-container 2)
kubelet --config kubelet.yaml --kubeconfig "../$name.kubeconfig" --hostname-override "$name" --node-ip "$address" \
  "${keep[@]}" &>"$logs-kubelet.log" &
# The zeros keep kube-proxy from changing the host's connection tracking.
kube-proxy --kubeconfig ../admin.kubeconfig --hostname-override "$name" --oom-score-adj "$OOM_SCORE_ADJ" \
  --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 \
  &>"$logs-proxy.log" &
# Only its firewall runs. By default its router would also ask a cloud's metadata service. It ends until the node is registered.
if [[ -e service-range ]]; then
  until kube-router --run-firewall --run-router=false --run-service-proxy=false --disable-source-dest-check=false \
    --enable-cni=false --health-port=0 --kubeconfig ../admin.kubeconfig --hostname-override "$name" \
    --service-cluster-ip-range "$(<service-range)"; do sleep 1; done &>"$logs-kube-router.log" &
fi

# A node that has lost one of its three daemons ends as a whole, and shows why.
wait -n || true
tail -n 4 "$logs"-{containerd,proxy,kubelet}.log
exit 1
