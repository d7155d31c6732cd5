#!/usr/bin/env bash
# Tests that the lab is capped, changes nothing of its host, leaves nothing behind, and can be simulated without root.
set -euo pipefail
shopt -s inherit_errexit

# shellcheck source=e2e/lab/library.sh
source "$(dirname "${BASH_SOURCE[0]}")/library.sh"
# shellcheck source=e2e/lab/host-state.sh
source "$LAB_SCRIPTS/host-state.sh"

NOBODY=65534

has_real_nodes() { ((${#LAB_OPTIONS[@]} == 0)); }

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
  find /sys/fs/cgroup -type d -name "$tag-*" -prune 2>/dev/null || true
  [[ $net != 127.* ]] || return 0
  compgen -G "/run/netns/$tag-*" || true
  compgen -G "/sys/class/net/$tag" || true
  ip route show root "$net.0.0/16"
}

nothing_is_left() {
  local left
  left=$(leftovers "$@")
  echo "$left"
  [[ -z $left ]]
}

# assert_host_unchanged WHEN
assert_host_unchanged() {
  local changes
  changes=$(host_changes "$SCRATCH/host-before")
  [[ -z $changes ]] || die "the host is different $1. If you or another program did this, run the test again:"$'\n'"$changes"
}

group_leaders() { running_groups | while read -r name; do cut -d' ' -f1 "$LAB/processes/$name"; done | paste -sd' '; }

# interrupt_run SIGNAL WHEN STATUS SECONDS: signals `run` once the file WHEN exists. It must exit with STATUS, and
# SECONDS later nothing may be left.
interrupt_run() {
  local signal=$1 when=$2 expected=$3 seconds=$4 net processes status=0
  # A shell starts background jobs with SIGINT ignored.
  # shellcheck disable=SC2016
  env --default-signal=INT "$LAB_SCRIPTS/lab.sh" run "${LAB_OPTIONS[@]}" -- \
    bash -c 'sleep 600 & touch "$KUBEOCEAN_LAB/started"; wait' &
  RUN=$!
  wait_until 120 "$when" test -e "$when"
  net=$(<"$LAB/net")
  processes=$(process_trees $RUN "$(group_leaders)")
  (($(wc -l <<<"$processes") >= 5)) || die "the test does not see the lab's processes"

  kill "-$signal" $RUN
  wait $RUN 2>/dev/null || status=$?
  RUN=
  ((status == expected)) || die "after SIG$signal, run exited with $status instead of $expected"
  wait_until "$seconds" "the lab to be gone" nothing_is_left "$net" "$processes"
  assert_host_unchanged "after SIG$signal"
}

# Makes one change of each kind, in namespaces of its own, where the host is not affected.
test_the_comparison_sees_each_kind_of_change() {
  local changes expected
  # shellcheck disable=SC2016
  changes=$(unshare --net --mount bash -euo pipefail -c '
    source "$0/library.sh" && source "$0/host-state.sh"
    # No namespace hides a new cgroup from the host, so a plain folder stands in for the parent.
    parent_stand_in=$1/cgroup
    cgroup_parents() { echo "$parent_stand_in"; }
    mkdir "$1/cgroup" "$1/mount"
    host_state >"$1/private-before"
    echo 63 >/proc/sys/net/ipv4/ip_default_ttl
    mount -t tmpfs stray "$1/mount"
    mkdir "$1/cgroup/kubepods"
    ip link add stray0 up type bridge
    ip link add kolab10-79 up type bridge
    ip route add 203.0.113.0/24 dev kolab10-79
    iptables --append FORWARD --jump DROP
    host_changes "$1/private-before"' "$LAB_SCRIPTS" "$SCRATCH")
  for expected in 'sysctls .*ip_default_ttl:63' 'mounts .* stray' 'cgroups .*/kubepods' 'links stray0' 'routes 203.0.113.0/24' \
    'firewall -A FORWARD -j DROP'; do
    grep -q "^> $expected" <<<"$changes" || die "the comparison missed '$expected', and saw only: $changes"
  done
}

# Prints "MIB PROCESSES": the caps that the kernel applies to a process, or nothing.
caps_of() {
  local cgroup part memory='' processes=''
  if [[ ! -e $LAB/cgroups ]]; then
    awk '/^Max data size/ { memory = $5 / 1048576 } /^Max processes/ { print memory, $4 }' "/proc/$1/limits"
    return
  fi
  while read -r cgroup; do
    for part in "$cgroup"/*/; do
      grep -rqx --include cgroup.procs "$1" "$part" || continue
      memory+=$(cat "$part"memory.{max,limit_in_bytes} 2>/dev/null || true)
      processes+=$(cat "${part}pids.max" 2>/dev/null || true)
    done
  done <"$LAB/cgroups"
  echo "$((memory / 1048576)) $processes"
}

# assert_capped PROGRAM...: each of these runs, and every process of the lab is capped but the few that supervise it.
assert_capped() {
  local identity pid program memory processes score seen=' '
  while read -r identity; do
    pid=${identity%% *}
    program=$(cat "/proc/$pid/comm" 2>/dev/null || true)
    case $program in bash | sleep | unshare) continue ;; esac
    read -r memory processes < <(caps_of "$pid" 2>/dev/null) || true
    score=$(cat "/proc/$pid/oom_score_adj" 2>/dev/null || true)
    identity_is_running "$identity" || continue
    ((memory > 0 && memory < $(<"$LAB/memory-cap"))) || die "$program has no memory cap below the lab's"
    [[ $processes =~ ^[0-9]+$ ]] || die "$program has no cap on processes"
    ((score >= OOM_SCORE_ADJ)) || die "$program has the oom_score_adj $score, so the host would kill its own processes first"
    seen+="$program "
  done < <(process_trees "$(group_leaders)")
  for program; do [[ $seen == *" $program "* ]] || die "the test does not see $program among:$seen"; done
}

# A process in a PID namespace ends with that namespace's first one, even if it has left its process group.
assert_in_pid_namespaces() {
  local identity pid program namespace
  while read -r identity; do
    pid=${identity%% *}
    program=$(cat "/proc/$pid/comm" 2>/dev/null || true)
    case $program in bash | sleep | unshare) continue ;; esac
    namespace=$(readlink "/proc/$pid/ns/pid" || true)
    [[ $namespace != "$(readlink /proc/$$/ns/pid)" ]] || die "$program has no PID namespace, so it could outlive the lab"
  done < <(process_trees "$(group_leaders)")
}

# A pod with a host port and a Service makes runc, the CNI plugins and kube-proxy all do their work.
start_workload() {
  cluster_kubectl worker run web --image busybox:1.37 --port 80 --expose --overrides '{"spec": {"containers": [{
    "name": "web", "image": "busybox:1.37", "command": ["httpd", "-f"], "ports": [{"containerPort": 80, "hostPort": 8080}]}]}}' \
    --override-type strategic >/dev/null
  wait_until 180 "the pod to be ready" cluster_kubectl worker wait --for condition=Ready pod/web --timeout 5s
}

assert_bare_host_is_confined() {
  local machines=$LAB_SCRIPTS/machines.sh file
  "$machines" prepare
  "$machines" boot 41
  # `test -w` asks without writing.
  "$machines" exec 41 test -w /proc/sys/net/ipv4/ip_forward || die "a node cannot change its own network's settings"
  "$machines" exec 41 findmnt -n -o OPTIONS --target /proc/sys/vm/swappiness | grep -q '^ro,' || die "a node can write sysctls"
  for file in /sys/kernel /proc/sysrq-trigger; do
    ! "$machines" exec 41 test -w $file || die "a node can write $file"
  done
  ! "$machines" exec 41 setpriv --dump | grep -E 'sys_(module|boot|time|rawio)' || die "a node has those capabilities"
  ! "$machines" exec 41 grep -F /.. /proc/self/cgroup || die "a command on a bare host runs outside its cgroups"

  # The PID of an earlier boot, which a process of the host has by now.
  echo $$ >"$LAB/worker/host41/init.pid"
  ! "$machines" exec 41 true 2>/dev/null || die "exec ran a command on the host"
}

assert_a_new_port_leaves_the_gateways_address() {
  local switch before
  switch=$(tag_of "$(<"$LAB/net")")-switch
  before=$(ip -n "$switch" -brief link show br0)
  ip -n "$switch" link add lowest address 00:00:00:00:00:02 master br0 type veth peer name lowest-peer
  [[ $(ip -n "$switch" -brief link show br0) == "$before" ]] || die "a new port changed the switch's MAC address"
}

test_a_running_lab_is_capped_and_leaves_the_host_as_it_was() {
  local net processes programs=(etcd kube-apiserver kube-scheduler haproxy kubeocean-simul)
  "$LAB_SCRIPTS/lab.sh" up --busy "${LAB_OPTIONS[@]}" >/dev/null
  start_workload
  if has_real_nodes; then
    assert_bare_host_is_confined
    assert_in_pid_namespaces
    assert_a_new_port_leaves_the_gateways_address
    programs+=(coredns containerd kubelet kube-proxy httpd sshd)
  fi
  assert_capped "${programs[@]}"
  assert_host_unchanged "while the lab runs"
  net=$(<"$LAB/net")
  processes=$(process_trees "$(group_leaders)")
  "$LAB_SCRIPTS/lab.sh" down
  wait_until 0 "the lab to be gone" nothing_is_left "$net" "$processes"
  assert_host_unchanged "after down"
}

# assert_refused MESSAGE COMMAND...
assert_refused() {
  local output
  ! output=$("${@:2}" 2>&1) || die "this was not refused: ${*:2}"
  [[ $output == *"$1"* ]] || die "the refusal does not say '$1': $output"
  [[ ! -e $LAB ]] || die "the refusal left $LAB"
}

room_with_one_left() (
  eval "available_$1() { echo 1; }"
  require_room 2
)

test_a_lab_without_room_is_refused() {
  local up=("$LAB_SCRIPTS/lab.sh" up "${LAB_OPTIONS[@]}")
  assert_refused "it may use $((9999 * 1024)) MiB of memory" env KUBEOCEAN_LAB_MEMORY_GIB=9999 "${up[@]}"
  assert_refused "takes a whole number" env KUBEOCEAN_LAB_MEMORY_GIB=4G "${up[@]}"
  assert_refused "threads-max leave 1." room_with_one_left processes
  assert_refused "has 1 MiB" room_with_one_left disk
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
  if has_real_nodes; then as_user=(as_nobody); fi
  # shellcheck disable=SC2016
  (cd "$KUBEOCEAN_ROOT" && "${as_user[@]}" e2e/lab/lab.sh run --simulated -- bash -euo pipefail -c '
    export KUBECONFIG=$KUBEOCEAN_LAB/worker/admin.kubeconfig KUBECACHEDIR=$KUBEOCEAN_LAB/kubectl-cache
    kubectl create job hello --image busybox:1.37 -- echo hello
    kubectl wait --for=condition=Complete job/hello --timeout 60s
    kubectl logs job/hello | grep simulated
    [[ $(kubectl get --raw "/apis/batch/v1/jobs?watch=1&timeoutSeconds=1") == *ADDED* ]]
    read -r api_server _ <"$KUBEOCEAN_LAB/processes/worker-api"
    api_server=$(grep -l "^[0-9]* (kube-apiserver) . $api_server " /proc/[0-9]*/stat 2>/dev/null || true)
    [[ -e $KUBEOCEAN_LAB/cgroups ]] || grep -E "^Max data size +[0-9]+ " "${api_server%stat}limits"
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
if "$LAB_SCRIPTS/lab.sh" can-run-nodes; then need_tools nodes hosts; else LAB_OPTIONS=(--simulated); fi
use_iproute
host_state >"$SCRATCH/host-before"

announce() { progress "Lab self-test: $1"; }
if has_real_nodes; then
  announce "the comparison of the host sees each kind of change" && test_the_comparison_sees_each_kind_of_change
else
  announce "skipped, as it needs real nodes: the comparison of the host sees each kind of change"
fi
announce "a lab without room is refused" && test_a_lab_without_room_is_refused
announce "down spares a folder that is no lab" && test_down_spares_a_folder_that_is_no_lab
announce "down spares a reused PID" && test_down_spares_a_reused_pid
announce "a running lab is capped, and leaves the host as it was" && test_a_running_lab_is_capped_and_leaves_the_host_as_it_was
announce "SIGINT leaves nothing" && test_sigint_leaves_nothing
announce "SIGKILL leaves nothing" && test_sigkill_leaves_nothing
announce "SIGKILL while starting leaves nothing" && test_sigkill_while_starting_leaves_nothing
announce "a simulated lab runs a Job" && test_simulated_lab_runs_a_job_without_root
assert_host_unchanged "after all tests"
announce "passed in $SECONDS s"
