# shellcheck shell=bash
# Starts and ends the lab's processes. Each is a process group with a record in $LAB/processes.

# Prints "PID START_TIME BOOT_ID" of a running process. Unlike a PID alone, that is never reused.
process_identity() {
  local stat fields
  read -r stat 2>/dev/null <"/proc/$1/stat" || return
  read -ra fields <<<"${stat##*) }"
  [[ ${fields[0]} != Z ]] && echo "$1 ${fields[19]} $(</proc/sys/kernel/random/boot_id)"
}

identity_is_running() { [[ -n $1 && $(process_identity "${1%% *}") == "$1" ]]; }

is_running() { identity_is_running "$(cat "$LAB/processes/$1" 2>/dev/null)"; }

process_group_of() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | cut -d' ' -f3; }

# start_group NAME COMMAND...: starts COMMAND in the background, in a session of its own.
#
# The record is written before the process leaves the caller's group, so at every instant a teardown can find it.
start_group() {
  local record=$LAB/processes/$1
  shift
  rm -f "$record" "$record.status"
  (
    local self=$BASHPID
    process_identity "$self" >"$record"
    trap - INT QUIT
    exec setsid bash "$LAB_SCRIPTS/group-leader.sh" "$record" "$@"
  ) <&0 &
  # The shell would otherwise report the leader's end as "Killed".
  disown
  wait_until 10 "$record to be written" test -s "$record"
}

# start_daemon NAME COMMAND...: starts COMMAND with a log, and without the caller's proxies or other settings.
start_daemon() {
  start_group "$1" env -i "PATH=$PATH" "${@:2}" </dev/null >>"$LAB/logs/$1.log" 2>&1
}

# Waits for a group to end, and returns its command's exit status.
wait_for_group() {
  while is_running "$1"; do sleep 0.1; done
  return "$(cat "$LAB/processes/$1.status" 2>/dev/null || echo 137)"
}

# Zombies don't count: in a container nothing may ever reap them. But one with threads left ($18) still holds its ports.
group_is_gone() {
  { cat /proc/[0-9]*/stat 2>/dev/null || true; } |
    awk -v group="$1" '{ sub(/.*\) /, "") } $3 == group && ($1 != "Z" || $18 > 1) { found = 1 } END { exit found }'
}

# stop_groups SIGNAL SECONDS NAME...: signals those that run, and waits until they have ended.
stop_groups() {
  local signal=$1 seconds=$2 name identity leader leaders=()
  for name in "${@:3}"; do
    # The record is read once, so the process that is signalled is the one that was checked.
    identity=$(cat "$LAB/processes/$name" 2>/dev/null || true)
    identity_is_running "$identity" || continue
    leader=${identity%% *}
    # Until it has called setsid, the process leads no group.
    kill "-$signal" -- "-$leader" 2>/dev/null || kill "-$signal" "$leader" 2>/dev/null || true
    leaders+=("$leader")
  done
  for leader in "${leaders[@]}"; do
    wait_until "$seconds" "process group $leader to end" group_is_gone "$leader" || return
  done
}

running_groups() {
  local record
  for record in "$LAB"/processes/*; do
    if [[ $record != *.status ]] && is_running "${record##*/}"; then echo "${record##*/}"; fi
  done
}

# wait_until SECONDS WHAT COMMAND...: repeats COMMAND until it succeeds.
wait_until() {
  local seconds=$1 what=$2 deadline=$((SECONDS + $1)) pause=0.02 output
  shift 2
  until output=$("$@" 2>&1); do
    if ((SECONDS >= deadline)); then
      complain "waited $seconds s for $what${output:+: $output}"
      return 1
    fi
    sleep $pause
    pause=0.2
  done
}

# Fails, with the end of its log, if a daemon whose name starts with PREFIX has exited.
check_daemons() {
  local status name
  for status in "$LAB/processes/$1"*.status; do
    [[ -e $status ]] || continue
    name=$(basename "$status" .status)
    tail -n 15 "$LAB/logs/$name.log" >&2
    complain "$name exited with status $(<"$status")"
    return 1
  done
}

succeeds_or_crashed() { "${@:2}" || ! check_daemons "$1"; }

# wait_for_cluster CLUSTER WHAT COMMAND...: as wait_until, but gives up at once if one of its daemons exits.
wait_for_cluster() {
  wait_until 180 "$2 in the cluster $1" succeeds_or_crashed "$1-" "${@:3}" && check_daemons "$1-"
}
