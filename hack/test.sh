#!/usr/bin/env bash
# Runs every lint and test, fetching the tools that they need into the cache folder.
set -euo pipefail
# shellcheck source=hack/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/tools.sh"
cd "$KUBEOCEAN_ROOT"

STAGES=(lint unit lab demo leasing faults nodegroup skew)
export KUBEOCEAN_CACHE KUBEOCEAN_PROFILE=dev KUBEOCEAN_LAB=$KUBEOCEAN_CACHE/test-$$
# One set of features for every build, so that the dependencies are compiled once.
CARGO_TEST=(cargo test --locked --workspace --all-features)

usage() {
  cat <<TEXT
usage: hack/test.sh [--long] [STAGE...]

Stages, all by default: ${STAGES[*]}
--long adds the slow tests. Stages that need real nodes, and so root, fail without them.
TEXT
}

stage_lint() {
  local chart helm scripts
  need_tools lint
  cargo fmt --all --check
  cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
  mapfile -t scripts < <(find hack e2e examples .ci -type f \( -name '*.sh' -o -name run \))
  shellcheck --external-sources "${scripts[@]}"
  hack/generate.sh --check
  for chart in charts/*; do
    for helm in helm helm3; do $helm lint --quiet --strict "$chart"; done
  done
}

# These include the check that the CRDs are fresh.
stage_unit() {
  need_tools lint monitoring
  "${CARGO_TEST[@]}" --lib --bins --test generated --test preview
  promtool test rules e2e/monitoring/alerts-test.yaml
}

stage_lab() { e2e/lab/selftest.sh; }

# With a cache of its own but for the tools, so that a demo that is running stays.
stage_demo() (
  local tools=$TOOLS options modes=("")
  ((!LONG)) || modes+=(--simulated)
  need_tools control-plane
  KUBEOCEAN_CACHE=$(mktemp -d "$KUBEOCEAN_CACHE/demo-test-XXXX")
  trap 'hack/demo.sh down && rm -r "$KUBEOCEAN_CACHE"' EXIT
  ln -s "$tools" "$KUBEOCEAN_CACHE/tools"
  for options in "${modes[@]}"; do hack/demo.sh ${options:+"$options"}; done
)

# in_lab TEST FILTER...: with real nodes and two workers. Tests take turns by themselves, so each gets a thread.
in_lab() {
  local test=$1 options=(--test-threads 256 "${@:2}")
  ((!LONG)) || options+=(--include-ignored)
  "${CARGO_TEST[@]}" --test "$test" --no-run
  hack/image.sh >/dev/null
  e2e/lab/lab.sh run --workers 2 -- bash -c 'e2e/suite/load-images.sh && exec "$@"' - \
    "${CARGO_TEST[@]}" --test "$test" -- "${options[@]}"
}

stage_leasing() {
  need_programs curl script stty timeout
  need_tools control-plane nodes monitoring
  in_lab leasing
}

stage_faults() {
  "${CARGO_TEST[@]}" --test faults --no-run
  hack/image.sh >/dev/null
  # shellcheck disable=SC2046 # no word unless it is the long run
  e2e/lab/lab.sh run --simulated -- "${CARGO_TEST[@]}" --test faults -- --test-threads 1 --show-output \
    $( ((!LONG)) || echo --include-ignored)
}

stage_nodegroup() { if ((LONG)); then e2e/suite/nodegroup.sh --long; else e2e/suite/nodegroup.sh; fi; }

# The oldest Kubernetes that is tested against the newest, both ways round. Only in the long run.
stage_skew() {
  local oldest=1.29.4 newest=$KUBERNETES_VERSION
  local cases=(tutorial_works_with_helm_4 parity::workloads parity::identity exec_carries a_port_is at_a_real_window_edge)
  ((LONG)) || return 0
  KUBERNETES_VERSION=$newest WORKER_KUBERNETES_VERSION=$oldest in_lab leasing "${cases[@]}"
  KUBERNETES_VERSION=$oldest WORKER_KUBERNETES_VERSION=$newest in_lab leasing "${cases[@]}"
}

LONG=0 chosen=()
for argument; do
  case $argument in
    --long) LONG=1 ;;
    -h | --help) usage && exit ;;
    *) [[ " ${STAGES[*]} " == *" $argument "* ]] || { usage >&2 && exit 2; } && chosen+=("$argument") ;;
  esac
done
((${#chosen[@]} > 0)) || chosen=("${STAGES[@]}")

need_programs cargo cc
for stage in "${chosen[@]}"; do
  progress "Stage $stage"
  started=$SECONDS
  "stage_$stage"
  progress "Stage $stage passed in $((SECONDS - started)) s"
done
progress "All passed in $SECONDS s"
