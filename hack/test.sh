#!/usr/bin/env bash
# Runs every lint and test, fetching the tools that they need into the cache folder.
set -euo pipefail
# shellcheck source=hack/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/tools.sh"
cd "$KUBEOCEAN_ROOT"

STAGES=(lint unit leasing lab demo faults nodegroup skew release)
export KUBEOCEAN_CACHE KUBEOCEAN_PROFILE=dev
# One set of features for every build, so that the dependencies are compiled once.
CARGO_TEST=(cargo test --locked --workspace --all-features)

usage() {
  cat <<TEXT
usage: hack/test.sh [--long] [STAGE...]

Stages, all by default: ${STAGES[*]}
--long adds the slow tests. Stages with real nodes need root.
TEXT
}

stage_lint() {
  local chart helm scripts
  need_tools lint
  cargo fmt --all --check
  cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
  mapfile -t scripts < <(find crates e2e examples hack .ci -type f \( -name '*.sh' -o -name run \))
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

# leasing_tests FILTER...: they take turns by themselves, so each gets a thread.
leasing_tests() {
  need_programs curl script stty timeout md5sum
  need_tools monitoring
  e2e/lab/lab.sh run --workers 2 -- bash -c 'e2e/suite/load-images.sh && exec "$@"' - \
    "${CARGO_TEST[@]}" --test leasing -- --test-threads 256 "${INCLUDE[@]}" "$@"
}

stage_leasing() { leasing_tests; }

stage_lab() { e2e/lab/selftest.sh; }

# With a cache of its own but for the tools, so that a demo that is running stays.
stage_demo() (
  need_tools control-plane
  demo() { env "KUBEOCEAN_CACHE=$KUBEOCEAN_LAB" hack/demo.sh "$@"; }
  mkdir "$KUBEOCEAN_LAB"
  trap 'demo down && rm -r "$KUBEOCEAN_LAB"' EXIT
  ln -s "$TOOLS" "$KUBEOCEAN_LAB/tools"
  demo
  ((!LONG)) || demo --simulated
)

stage_faults() {
  e2e/lab/lab.sh run --simulated -- "${CARGO_TEST[@]}" --test faults -- --test-threads 1 --show-output "${INCLUDE[@]}"
}

stage_nodegroup() { if ((LONG)); then e2e/suite/nodegroup.sh --long; else e2e/suite/nodegroup.sh; fi; }

# The oldest Kubernetes that is tested against the newest, both ways round.
stage_skew() {
  local oldest=1.29.4 newest=$KUBERNETES_VERSION
  local cases=(with_helm_4 parity::workloads parity::identity exec_carries a_port_is at_a_real_window_edge)
  ((LONG)) || return 0
  KUBERNETES_VERSION=$newest WORKER_KUBERNETES_VERSION=$oldest leasing_tests "${cases[@]}"
  KUBERNETES_VERSION=$oldest WORKER_KUBERNETES_VERSION=$newest leasing_tests "${cases[@]}"
}

# Both ways of getting the binary, tried away from the checkout. `cargo install` sees only what is committed.
stage_release() (
  local binary chart
  ((LONG)) || return 0
  need_tools lint
  mkdir "$KUBEOCEAN_LAB"
  trap 'rm -r "$KUBEOCEAN_LAB"' EXIT
  tar -xzf "$(hack/release.sh "$KUBEOCEAN_LAB")" -C "$KUBEOCEAN_LAB" --strip-components 1
  cargo install --locked --debug --git "file://$PWD" --root "$KUBEOCEAN_LAB" --target-dir "${CARGO_TARGET_DIR:-target}" kubeocean
  cd "$KUBEOCEAN_LAB"
  for binary in ./kubeocean bin/kubeocean; do
    [[ $($binary policy preview -f examples/policy.yaml --at 2027-01-02) == *"closes Mon 2027-01-04 08:01"* ]]
  done
  for chart in charts/*.tgz; do helm template "$chart" >/dev/null; done
)

# Runs those of the given stages that were chosen.
run_stages() {
  local stage started
  for stage; do
    [[ " ${CHOSEN[*]} " == *" $stage "* ]] || continue
    progress "Stage $stage"
    started=$SECONDS
    KUBEOCEAN_LAB=$KUBEOCEAN_CACHE/test-$$-$stage "stage_$stage"
    progress "Stage $stage passed in $((SECONDS - started)) s"
  done
}

# The stages with labs mostly wait, so they run in two lanes. Everything is built before, so that neither lane builds.
run_labs() {
  local lane status=0
  progress "Building the tests and the image"
  "${CARGO_TEST[@]}" --no-run
  hack/image.sh >/dev/null
  # In process groups of their own, where signals are not ignored, and by which an interruption reaches their labs.
  set -m
  run_stages leasing </dev/null &
  LANES=($!)
  run_stages lab demo faults nodegroup skew </dev/null &
  LANES+=($!)
  set +m
  trap 'kill -- "${LANES[@]/#/-}" 2>/dev/null; exit 130' HUP INT TERM
  for lane in "${LANES[@]}"; do wait "$lane" || status=1; done
  return $status
}

LONG=0 INCLUDE=() CHOSEN=()
for argument; do
  if [[ $argument == --long ]]; then
    LONG=1 INCLUDE=(--include-ignored)
  elif [[ " ${STAGES[*]} " == *" $argument "* ]]; then
    CHOSEN+=("$argument")
  else
    usage
    case $argument in -h | --help) exit 0 ;; *) exit 2 ;; esac
  fi
done
((${#CHOSEN[@]} > 0)) || CHOSEN=("${STAGES[@]}")

need_programs cargo cc
run_stages lint unit
if [[ ! "${CHOSEN[*]}" =~ ^((lint|unit|release) ?)+$ ]]; then run_labs; fi
run_stages release
progress "All passed in $SECONDS s"
