#!/usr/bin/env bash
# Tests that the lab leaves nothing behind, harms nothing that is not its own, and can be simulated without root.
set -euo pipefail
shopt -s inherit_errexit

LAB_SCRIPTS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=hack/tools.sh
source "$LAB_SCRIPTS/../../hack/tools.sh"
# shellcheck source=e2e/lab/processes.sh
source "$LAB_SCRIPTS/processes.sh"
# shellcheck source=e2e/lab/network.sh
source "$LAB_SCRIPTS/network.sh"
# shellcheck source=e2e/lab/simulated.sh
source "$LAB_SCRIPTS/simulated.sh"

NOBODY=65534

# Prints the identities of the given processes and all their descendants.
process_trees() {
  local pid
  { cat /proc/[0-9]*/stat 2>/dev/null || true; } | awk -v roots="$*" '
    { pid = $1; sub(/.*\) /, ""); parent[pid] = $2 }
    END {
      for (i = split(roots, list); i > 0; i--) is_root[list[i]] = 1
      for (pid in parent) for (up = pid; up in parent; up = parent[up]) if (up in is_root) { print pid; break }
    }' | while read -r pid; do process_identity "$pid" || true; done
}

# leftovers NET PROCESSES: prints what there is of a lab on that range that had those processes.
leftovers() {
  local net=$1 tag identity process
  tag=$(tag_of "$net")
  while read -r identity; do
    if identity_is_running "$identity"; then echo "process $identity"; fi
  done <<<"$2"
  # This also finds those that started later.
  for process in /proc/[0-9]*; do
    if [[ $(readlink "$process/cwd") == "$LAB"* ]]; then echo "process ${process#/proc/}"; fi
  done
  if [[ -e $LAB ]]; then echo "folder $LAB"; fi
  grep -F "$LAB" /proc/mounts || true
  if [[ -n $(claimed_ranges) ]]; then
    echo "claim $net"
  elif [[ -L $CLAIMS$net ]]; then
    # Another lab has taken the range since, and with it the names.
    return
  fi
  [[ $net != 127.* ]] || return 0
  compgen -G "/run/netns/$tag-*" || true
  compgen -G "/sys/class/net/$tag" || true
  ip route show root "$net.0.0/16"
  find /sys/fs/cgroup -type d -name "$tag-*" -prune 2>/dev/null || true
}

nothing_is_left() {
  local left
  left=$(leftovers "$@")
  echo "$left"
  [[ -z $left ]]
}

# interrupt_run SIGNAL WHEN STATUS SECONDS: signals `run` once the file WHEN exists. It must exit with STATUS, and
# SECONDS later nothing may be left.
interrupt_run() {
  local signal=$1 when=$2 expected=$3 seconds=$4 net processes leaders status=0
  # A shell starts background jobs with SIGINT ignored.
  # shellcheck disable=SC2016
  env --default-signal=INT "$LAB_SCRIPTS/lab.sh" run "${LAB_OPTIONS[@]}" -- \
    bash -c 'sleep 600 & touch "$KUBEOCEAN_LAB/started"; wait' &
  RUN=$!
  wait_until 120 "$when" test -e "$when"
  net=$(<"$LAB/net")
  leaders=$(running_groups | while read -r name; do cut -d' ' -f1 "$LAB/processes/$name"; done)
  processes=$(process_trees $RUN "${leaders//$'\n'/ }")
  (($(wc -l <<<"$processes") >= 5)) || die "the test does not see the lab's processes"

  kill "-$signal" $RUN
  wait $RUN 2>/dev/null || status=$?
  RUN=
  ((status == expected)) || die "after SIG$signal, run exited with $status instead of $expected"
  wait_until "$seconds" "the lab to be gone" nothing_is_left "$net" "$processes"
}

test_sigint_leaves_nothing() { interrupt_run INT "$LAB/started" 130 0; }

test_sigkill_leaves_nothing() { interrupt_run KILL "$LAB/started" 137 30; }

test_sigkill_while_starting_leaves_nothing() { interrupt_run KILL "$LAB/processes/worker-api" 137 30; }

test_down_spares_a_folder_that_is_no_lab() {
  mkdir "$LAB"
  touch "$LAB/precious"
  ! "$LAB_SCRIPTS/lab.sh" down 2>/dev/null || die "down accepted a folder that is no lab"
  rm "$LAB/precious" || die "down deleted a file that was not the lab's"
  rmdir "$LAB"
}

test_down_spares_a_reused_pid() {
  local bystander boot
  setsid sleep 60 &
  bystander=$!
  read -r _ _ boot < <(process_identity $bystander)
  mkdir -p "$LAB/processes" && touch "$LAB/.kubeocean-lab"
  echo "$bystander 1 $boot" >"$LAB/processes/worker-api"
  "$LAB_SCRIPTS/lab.sh" down
  process_identity $bystander >/dev/null || die "down killed a process that was not the lab's"
  kill $bystander
  [[ ! -e $LAB ]] || die "down left $LAB"
}

# as_nobody COMMAND...: that user may not be able to reach root's home, so it gets copies of the scripts and the
# simulator, and sees the tools through a mount that only it has.
as_nobody() {
  local home=$SCRATCH/nobody
  mkdir -p "$home"/{e2e,cache/tools}
  cp -r "$KUBEOCEAN_ROOT/hack" "$home"
  cp -r "$LAB_SCRIPTS" "$home/e2e"
  cp "$KUBEOCEAN_SIMULATOR" "$home/simulator"
  chown -R $NOBODY "$home"
  chmod 711 "$SCRATCH"
  cd "$home"
  # shellcheck disable=SC2016
  unshare --mount sh -ec 'mount --bind "$0" cache/tools; exec "$@"' "$TOOLS" \
    setpriv --reuid $NOBODY --regid $NOBODY --clear-groups \
    env -i "HOME=$home" "PATH=$PATH" "KUBERNETES_VERSION=$KUBERNETES_VERSION" \
    "KUBEOCEAN_CACHE=$home/cache" "KUBEOCEAN_SIMULATOR=$home/simulator" "$@"
}

test_simulated_lab_runs_a_job_without_root() {
  local status=0 as_user=(env "KUBEOCEAN_LAB=$LAB")
  # Only as root can real nodes run, and only where they can is a private mount sure to be allowed.
  ((${#LAB_OPTIONS[@]} > 0)) || as_user=(as_nobody)
  # shellcheck disable=SC2016
  (cd "$KUBEOCEAN_ROOT" && "${as_user[@]}" e2e/lab/lab.sh run --simulated -- bash -euo pipefail -c '
    export KUBECONFIG=$KUBEOCEAN_LAB/worker/admin.kubeconfig KUBECACHEDIR=$KUBEOCEAN_LAB/kubectl-cache
    kubectl create job hello --image busybox:1.37 -- echo hello
    kubectl wait --for=condition=Complete job/hello --timeout 60s
    kubectl logs job/hello | grep simulated
    kubectl delete job hello --cascade=foreground --timeout 60s
    exit 42') || status=$?
  ((status == 42)) || die "run exited with $status instead of its command's 42"
}

clean_up() {
  if [[ -n $RUN ]] && kill "$RUN" 2>/dev/null; then wait "$RUN" || true; fi
  "$LAB_SCRIPTS/lab.sh" down || true
  rm -rf --one-file-system "$SCRATCH"
}

KUBEOCEAN_SIMULATOR=$(simulator_binary)
export KUBEOCEAN_SIMULATOR
need_tools control-plane

SCRATCH=$(mktemp -d)
LAB=$SCRATCH/lab RUN='' LAB_OPTIONS=()
export KUBEOCEAN_LAB=$LAB
trap clean_up EXIT
if "$LAB_SCRIPTS/lab.sh" can-run-nodes; then need_tools nodes; else LAB_OPTIONS=(--simulated); fi

announce() { progress "Lab self-test: $1"; }
announce "down spares a folder that is no lab" && test_down_spares_a_folder_that_is_no_lab
announce "down spares a reused PID" && test_down_spares_a_reused_pid
announce "SIGINT leaves nothing" && test_sigint_leaves_nothing
announce "SIGKILL leaves nothing" && test_sigkill_leaves_nothing
announce "SIGKILL while starting leaves nothing" && test_sigkill_while_starting_leaves_nothing
announce "a simulated lab runs a Job" && test_simulated_lab_runs_a_job_without_root
announce "passed in $SECONDS s"
