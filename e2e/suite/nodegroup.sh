#!/usr/bin/env bash
# Runs the node groups' end-to-end tests in a lab of their own. Needs root.
set -euo pipefail
# shellcheck source=hack/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../hack/tools.sh"
# shellcheck source=hack/lib/archive.sh
source "$KUBEOCEAN_ROOT/hack/lib/archive.sh"
cd "$KUBEOCEAN_ROOT"

usage() { echo "usage: e2e/suite/nodegroup.sh [--long]    (--long adds Ironic, Keystone, metal3 and an outage)"; }

# in_lab IMAGE TESTS TEST_OPTION...
in_lab() {
  e2e/lab/lab.sh load "$1"
  e2e/lab/machines.sh prepare
  # The tests run the image's own binary where they need one outside a pod.
  unpack_image "$1" "$KUBEOCEAN_LAB"
  export KUBEOCEAN_BINARY=$KUBEOCEAN_LAB/kubeocean
  # Most of a test is waiting, so all run at once, but for those that disturb the controller.
  "$2" --test-threads 64 --skip alone:: "${@:3}"
  "$2" --test-threads 1 alone:: "${@:3}"
}

options=() tools=(control-plane nodes hosts validators)
case $#:${1:-} in
  0:) ;;
  1:--long) options+=(--include-ignored) tools+=(ironic keystone) ;;
  1:-h | 1:--help) usage && exit ;;
  *:--in-lab) in_lab "${@:2}"; exit ;;
  *) usage >&2 && exit 2 ;;
esac

export KUBEOCEAN_CACHE KUBEOCEAN_PROFILE=${KUBEOCEAN_PROFILE:-dev} KUBEOCEAN_LAB=${KUBEOCEAN_LAB:-$KUBEOCEAN_CACHE/test-$$}
# The tests boot about 20 hosts at once.
export KUBEOCEAN_LAB_MEMORY_GIB=${KUBEOCEAN_LAB_MEMORY_GIB:-8}
need_programs cargo cc
need_tools "${tools[@]}"
# One set of features for every build, so that the dependencies are compiled once.
tests=$(built_binary test --locked --workspace --all-features --test nodegroup --no-run)
image=$(hack/image.sh)
# Nothing resolves the names of the nodes that join.
exec e2e/lab/lab.sh run --prefer-ip -- bash e2e/suite/nodegroup.sh --in-lab "$image" "$tests" "${options[@]}"
