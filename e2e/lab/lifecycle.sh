# shellcheck shell=bash
# Making and removing a whole lab, such that no way of ending leaves anything behind.

need_lab_tools() {
  need_tools control-plane
  [[ $MODE == simulated ]] || need_tools nodes
  if lab_is busy; then need_tools busy; fi
  if lab_is policies; then need_tools policies; fi
}

# Puts a cluster's own Kubernetes first on PATH.
use_version_of() {
  [[ $1 == computing ]] || KUBERNETES_VERSION=$WORKER_KUBERNETES_VERSION
  use_kubernetes
  # It may have been on PATH already, behind another version.
  PATH=$TOOLS/kubernetes-server-$KUBERNETES_VERSION/bin:$PATH
}

check_folder_is_free() {
  if [[ -e $LAB_MARKER ]]; then
    if [[ -n $(running_groups) ]] || identity_is_running "$(<"$LAB_MARKER")"; then
      die "a lab is already up in $LAB: remove it with 'e2e/lab/lab.sh down', or set KUBEOCEAN_LAB to another folder"
    fi
    progress "Removing the remains of an earlier lab"
    remove_lab
  elif [[ -e $LAB && -n $(ls -A "$LAB") ]]; then
    die "$LAB is not empty and is not a lab: set KUBEOCEAN_LAB to a new folder"
  fi
}

# From here on, this process's end removes the lab, until keep_lab is called.
take_folder() {
  OWNER=$(process_identity $$)
  mkdir -p "$LAB"
  (set -o noclobber && echo "$OWNER" >"$LAB_MARKER") || die "another lab is starting in $LAB"
  trap 'finish $?' EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
  chmod 700 "$LAB"
  mkdir "$LAB"/{logs,processes}
  setsid bash "$LAB_SCRIPTS/lab.sh" internal-watchdog "$OWNER" </dev/null &>/dev/null &
  WATCHDOG=$!
}

lab_is_owned_by() { [[ $(cat "$LAB_MARKER" 2>/dev/null) == "$1" ]]; }

# Traps cover every end but SIGKILL. For that one, this runs in a session of its own.
watch_owner() {
  while identity_is_running "$1"; do sleep 0.3; done
  if lab_is_owned_by "$1" || [[ ! -e $LAB ]]; then remove_lab; fi
}

dismiss_watchdog() {
  [[ -n ${WATCHDOG:-} ]] || return 0
  # A child's PID stays ours for as long as the shell lists it as running.
  if [[ $'\n'$(jobs -pr)$'\n' == *$'\n'$WATCHDOG$'\n'* ]]; then
    kill -- "-$WATCHDOG" 2>/dev/null || kill "$WATCHDOG"
  fi
  wait "$WATCHDOG" 2>/dev/null || true
}

keep_lab() {
  trap - EXIT
  dismiss_watchdog
}

finish() {
  local status=$1
  # Neither a second Ctrl-C nor a closed terminal or pipe may cut the teardown short.
  trap '' HUP INT TERM PIPE
  set +e
  if lab_is_owned_by "$OWNER" || [[ ! -e $LAB ]]; then
    ((status == 0 || status == 130)) || { report_caps_reached; save_logs; }
    remove_lab || ((status != 0)) || status=1
  fi
  dismiss_watchdog
  exit "$status"
}

save_logs() {
  local saved pods
  [[ -d $LAB/logs ]] || return 0
  mkdir -p "$KUBEOCEAN_CACHE/logs" && saved=$(mktemp -d "$KUBEOCEAN_CACHE/logs/$(date +%Y%m%d-%H%M%S)-XXX") || return
  cp -r "$LAB/logs/." "$saved"
  # Containers' logs, from real and from simulated nodes.
  (cd "$LAB" && for pods in */*/log/pods */pods/*/*.log; do
    [[ ! -e $pods ]] || cp -r --parents "$pods" "$saved"
  done)
  progress "The lab's logs are kept in $saved"
}

start_cluster() {
  local cluster=$1
  mkdir "$LAB/$cluster"
  cd "$LAB/$cluster" || return
  use_version_of "$cluster"
  start_control_plane "$cluster"
  "start_${MODE}_nodes" "$cluster"
  [[ $MODE-$cluster != real-computing ]] || start_dns "$cluster"
  wait_until_usable "$cluster"
  if lab_is busy; then put_to_use "$cluster"; fi
  progress "The cluster $cluster is ready, with ${CLUSTER_NODES[$cluster]// / and }"
}

# Runs as the process group "builder", so that a teardown can stop all building before it starts removing.
build_lab() {
  local cluster host
  umask 022
  read_settings
  need_lab_tools
  cap_lab
  if [[ $MODE == real ]]; then
    create_switch
    write_name_files
    for cluster in "${CLUSTERS[@]}"; do
      for host in "$cluster" ${CLUSTER_NODES[$cluster]}; do create_host "$host"; done
    done
    build_base_images
  fi
  local starting=() job
  for cluster in "${CLUSTERS[@]}"; do
    start_cluster "$cluster" &
    starting+=($!)
  done
  for job in "${starting[@]}"; do wait "$job"; done
}

create_lab() {
  local obstacle memory
  memory=$(choose_memory_cap)
  check_folder_is_free
  if [[ $MODE == real ]]; then
    obstacle=$(node_obstacle)
    [[ -z $obstacle ]] || die "real nodes cannot run here: $obstacle. Try --simulated."
  fi
  if [[ $MODE == simulated ]] || lab_is busy; then
    KUBEOCEAN_SIMULATOR=$(simulator_binary)
    export KUBEOCEAN_SIMULATOR
  fi
  need_lab_tools
  require_room "$memory"
  take_folder
  echo "$MODE" >"$LAB/mode"
  echo "$memory" >"$LAB/memory-cap"
  echo "${CLUSTERS[*]}" >"$LAB/clusters"
  echo "${TRAITS[*]}" >"$LAB/traits"
  echo "$KUBERNETES_VERSION" >"$LAB/kubernetes-version"
  echo "${WORKER_KUBERNETES_VERSION:-$KUBERNETES_VERSION}" >"$LAB/worker-kubernetes-version"
  NET=$(claim_range)
  echo "$NET" >"$LAB/net"
  progress "Starting Kubernetes $KUBERNETES_VERSION with $MODE nodes on $NET.0.0/16 and at most $memory MiB, in $LAB"
  start_group builder bash "$LAB_SCRIPTS/lab.sh" internal-build </dev/null
  wait_for_group builder || die "the lab did not come up"
}

stop_all_processes() {
  local names
  stop_groups KILL 30 builder || return
  # The user's command gets a moment to clean up after itself.
  stop_groups TERM 5 command 2>/dev/null || stop_groups KILL 30 command || return
  mapfile -t names < <(running_groups)
  stop_groups KILL 60 "${names[@]}"
}

# The marker goes last, so a removal that fails or is cut short can be repeated.
remove_lab() (
  if [[ ! -e $LAB_MARKER ]]; then
    # Someone may have deleted the folder, or part of it, by hand. Its processes then end by themselves.
    remove_cgroups && remove_network || exit
    [[ ! -e $LAB || -z $(ls -A "$LAB") ]] || die "$LAB is not a lab, so it is left alone"
    exit
  fi
  [[ -O $LAB_MARKER ]] || ((EUID == 0)) || die "the lab in $LAB is another user's"
  # The watchdog and the user may both be at it.
  exec 9<"$LAB" && flock 9 && cd / || exit
  [[ -e $LAB_MARKER ]] || exit 0
  stop_all_processes && remove_cgroups && remove_network || exit
  find "$LAB" -mindepth 1 -maxdepth 1 ! -name "${LAB_MARKER##*/}" -exec rm -rf --one-file-system {} + &&
    rm "$LAB_MARKER" && rmdir "$LAB"
)
