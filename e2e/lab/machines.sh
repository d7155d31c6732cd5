#!/usr/bin/env bash
# Adds what node groups draw on to a running lab with real nodes: bare hosts and Ironic. `lab.sh down` removes them too.
set -euo pipefail
shopt -s inherit_errexit

# shellcheck source=e2e/lab/library.sh
source "$(dirname "${BASH_SOURCE[0]}")/library.sh"

usage() {
  cat <<TEXT
usage: e2e/lab/machines.sh COMMAND

  prepare                   give the cluster "worker" kubeadm's ConfigMaps, and write ssh-key in the lab's folder
  boot N                    start the bare host NET.0.N, with sshd and containerd; after "kill", with its old disk
  kill N                    end all its processes at once
  exec N COMMAND...         run COMMAND on it
  ironic N KIND             start Ironic on NET.0.N; KIND is secure, open, old or keystone

N is 41 to 99. A host's files and public keys are in worker/hostN in the lab's folder.
TEXT
}

# Sets HOST.
choose_host() {
  [[ $1 =~ ^[4-9][0-9]$ ]] || die "a host's number is 41 to 99, not '$1'"
  HOST=host$1
  HOST_NUMBER[$HOST]=$1
}

write_host_files() {
  local kind
  write_node_settings "$HOST" worker
  mkdir kubelet.d bin
  # What the lab needs of any kubelet, laid over the settings that a join brings.
  grep -Ev '^(tls|authentication)' kubelet.yaml >kubelet.d/lab.conf
  ln -s "$LAB/logs/$HOST-kubelet.log" kubelet.log
  printf '#!/bin/sh\nexec bash %q "$@"\n' "$LAB_SCRIPTS/bare-host/systemctl.sh" >bin/systemctl
  chmod +x bin/systemctl
  for kind in ed25519 ecdsa; do ssh-keygen -q -t $kind -N '' -C "$HOST" -f $kind; done
  cat >sshd_config <<CONF
ListenAddress 0.0.0.0
HostKey "$PWD/ed25519"
HostKey "$PWD/ecdsa"
HostKey "$LAB/ssh-key-rsa"
AuthorizedKeysFile /etc/ssh/authorized_keys
SetEnv "PATH=/run/bin:$PWD/bin:$PATH"
PasswordAuthentication no
UsePAM no
StrictModes no
PidFile none
CONF
}

boot_host() {
  local folder=$LAB/worker/$HOST log=$LAB/logs/$HOST-sshd.log
  ! is_running "$HOST-init" || die "$HOST is running"
  need_tools nodes hosts
  create_host "$HOST"
  mkdir -p "$folder"
  cd "$folder"
  [[ -e sshd_config ]] || write_host_files
  : >"$log"
  PATH=$folder/bin:$PATH start_node_init "$HOST" "$HOST-init" "$LAB/logs/$HOST"
  wait_until 120 "sshd on $HOST" succeeds_or_crashed "$HOST-" grep -q 'Server listening' "$log" && check_daemons "$HOST-"
}

on_host() {
  local folder=$LAB/worker/$HOST
  [[ -d $folder ]] || die "$HOST is not running"
  enter_node "$HOST-init" "$folder" env -i "PATH=$folder/bin:$PATH" "$@"
}

# What `kubeadm init` would have left in the cluster, but for the approval of renewals, which is ours to test.
prepare() {
  local config=$LAB/worker/kubeadm.yaml phase
  need_tools control-plane
  need_programs ssh-keygen
  ssh-keygen -q -t ed25519 -N '' -C lab -f "$LAB/ssh-key"
  # Slow to make, so it is both a client's key and every host's.
  ssh-keygen -q -t rsa -b 2048 -m PEM -N '' -C lab -f "$LAB/ssh-key-rsa"
  cat >"$config" <<YAML
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: v$KUBERNETES_VERSION
controlPlaneEndpoint: $(address_of worker):$(api_port)
networking: {serviceSubnet: $(service_prefix worker).0/24}
YAML
  choose_host 40
  boot_host
  for phase in "upload-config kubeadm" "upload-config kubelet" "bootstrap-token --skip-token-print"; do
    # shellcheck disable=SC2086 # several words
    on_host kubeadm init phase $phase --config "$config" --kubeconfig "$LAB/worker/admin.kubeconfig" \
      &>>"$LAB/logs/kubeadm.log" || { tail -n 5 "$LAB/logs/kubeadm.log" >&2 && die "kubeadm init phase $phase failed"; }
  done
  stop_groups KILL 30 "$HOST-init"
  cluster_kubectl worker --namespace kube-system delete secrets --field-selector type=bootstrap.kubernetes.io/token >/dev/null
  cluster_kubectl worker delete clusterrolebinding kubeadm:node-autoapprove-certificate-rotation >/dev/null
}

case ${1:-}:$#:${3:-} in
  -h:1: | --help:1:) usage && exit ;;
  prepare:1: | boot:2: | kill:2: | exec:*:?* | ironic:3:secure | ironic:3:open | ironic:3:old | ironic:3:keystone) ;;
  *) usage >&2 && exit 2 ;;
esac
read_settings
[[ $MODE == real ]] || die "this needs a lab with real nodes"
umask 022
[[ $1 == prepare ]] || choose_host "$2"
case $1 in
  prepare) prepare ;;
  boot) boot_host ;;
  kill) stop_groups KILL 30 "$HOST-init" ;;
  exec) need_tools nodes hosts && on_host "${@:3}" ;;
  ironic) need_tools nodes && start_ironic "$HOST" "$3" ;;
esac
