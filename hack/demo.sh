#!/usr/bin/env bash
# Starts a lab, leases the worker's nodes as the tutorial does, and runs a Job on a vnode.
set -euo pipefail
# shellcheck source=hack/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/tools.sh"
cd "$KUBEOCEAN_ROOT"

export KUBEOCEAN_CACHE KUBEOCEAN_LAB=$KUBEOCEAN_CACHE/demo
# An optimised build takes minutes longer, and the demo would not show the difference.
export KUBEOCEAN_PROFILE=${KUBEOCEAN_PROFILE:-dev}
export KUBECACHEDIR=$KUBEOCEAN_LAB/kubectl-cache
WORKER_KUBECONFIG=$KUBEOCEAN_LAB/syncer.kubeconfig
PATIENCE=--timeout=180s

usage() {
  cat <<TEXT
usage: hack/demo.sh [--simulated | down]

Starts two clusters on this host, installs kubeocean and runs a Job on a vnode. An earlier demo is replaced.
  --simulated   simulate the kubelets even where real ones can run
  down          remove the demo
TEXT
}

# Prints a command as it could be typed, and runs it.
show() {
  local word words=()
  for word; do
    [[ $word =~ ^[[:alnum:]_./:=,@-]+$ ]] || word=${word@Q}
    words+=("$word")
  done
  echo "\$ ${words[*]}"
  "$@"
}

in_cluster() {
  printf '\n# In the %s cluster: %s\n' "$1" "$2"
  show export "KUBECONFIG=$KUBEOCEAN_LAB/$1/admin.kubeconfig"
}

start_lab() {
  local image net
  need_programs cargo cc
  need_tools control-plane
  SCRATCH=$(mktemp -d)
  image=$SCRATCH/kubeocean.tar
  show hack/image.sh "$image"
  e2e/lab/lab.sh down
  LAB_IS_NEW=1
  show export "KUBEOCEAN_LAB=$KUBEOCEAN_LAB"
  show e2e/lab/lab.sh up "$@"
  show e2e/lab/lab.sh load "$image"
  # A proxy cannot reach the lab.
  net=$(<"$KUBEOCEAN_LAB/net")
  export NO_PROXY=$net.0.0/16 no_proxy=$net.0.0/16
}

bind_clusters() {
  in_cluster worker "prepare a namespace and a credential for the borrower"
  show helm upgrade --install kubeocean-worker charts/kubeocean-worker --set services.enabled=true,networkPolicy.translate=true
  show bash hack/kubeconfig.sh kubeocean-syncer kubeocean-worker "$WORKER_KUBECONFIG"

  in_cluster computing "install kubeocean and bind the worker"
  show helm upgrade --install kubeocean charts/kubeocean
  show kubectl -nkubeocean-system create secret generic example-cluster-kubeconfig "--from-file=kubeconfig=$WORKER_KUBECONFIG"
  show kubectl wait --for=condition=Established crd/clusterbindings.cloud.tencent.com $PATIENCE
  show kubectl apply -f examples/binding.yaml
  show kubectl wait --for=condition=Ready clusterbinding/example-cluster $PATIENCE
  show kubectl get cb example-cluster
}

lend_nodes() {
  in_cluster worker "lend both nodes"
  show kubectl apply -f examples/policy-always.yaml
  show kubectl label node node1 node2 kubeocean.io/role=worker
}

run_job() {
  local vnode
  in_cluster computing "run a Job on a vnode"
  for vnode in node/vnode-cls-example-node{1,2}; do
    show kubectl wait --for=create "$vnode" $PATIENCE
  done
  show kubectl wait --for=condition=Ready node/vnode-cls-example-node{1,2} $PATIENCE
  show kubectl get node
  show kubectl apply -f examples/job.yaml
  show kubectl wait --for=condition=Complete job/hello $PATIENCE
  show kubectl get pod -o wide
  show kubectl logs job/hello
}

how_to_go_on() {
  cat <<TEXT

The clusters are still running, with $(<"$KUBEOCEAN_LAB/mode") nodes. To look around:

  export PATH=$(printf %q "$(dirname "$(command -v kubectl)")"):\$PATH
  export KUBECONFIG=$(printf %q "$KUBEOCEAN_LAB")/computing/admin.kubeconfig
  kubectl get clusterbinding,node,pod -A
  kubectl --kubeconfig $(printf %q "$KUBEOCEAN_LAB")/worker/admin.kubeconfig get resourceleasingpolicy,pod -A

To remove them: hack/demo.sh down
TEXT
}

finish() {
  local status=$?
  [[ -z $SCRATCH ]] || rm -rf "$SCRATCH"
  [[ -n $LAB_IS_NEW && -e $KUBEOCEAN_LAB/mode ]] || return 0
  case $status in
    0) how_to_go_on ;;
    130) e2e/lab/lab.sh down ;;
    *) complain "the demo stopped at the last command above" && how_to_go_on >&2 ;;
  esac
}

lab_options=()
case $#:${1:-} in
  0:)
    if ! e2e/lab/lab.sh can-run-nodes; then
      echo "So the kubelets will be simulated. The control planes and kubeocean are real, but the Job only pretends to run."
      lab_options=(--simulated)
    fi
    ;;
  1:--simulated) lab_options=(--simulated) ;;
  1:down) exec e2e/lab/lab.sh down ;;
  1:-h | 1:--help) usage && exit ;;
  *) usage >&2 && exit 2 ;;
esac

SCRATCH='' LAB_IS_NEW=''
trap finish EXIT
trap 'exit 130' INT TERM
start_lab "${lab_options[@]}"
bind_clusters
lend_nodes
run_job
