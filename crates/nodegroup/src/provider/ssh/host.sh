# shellcheck shell=sh
# Runs on a pool's host, from standard input, followed by a call of probe, progress, start or release.
#
# The host records its claim and its jobs in symbolic links, because creating one is atomic.
# Jobs run in sessions of their own, so they neither end nor start again when the controller does.
set -eu
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin
STATE=/var/lib/kubeocean

# Prints the result on a line of its own, because the login may have printed other text.
answer() { printf '\nkubeocean: %s\n' "$*"; }

holder() { readlink $STATE/claim || true; }

is_node() { [ -e /etc/kubernetes/kubelet.conf ]; }

is_running() { [ -L "$STATE/jobs/$1/pid" ] && grep -qs kubeocean-job "/proc/$(readlink "$STATE/jobs/$1/pid")/cmdline"; }

stop_job() { if is_running "$1"; then kill -s KILL -- "-$(readlink "$STATE/jobs/$1/pid")" || true; fi; }

# is_older MINUTES FILE
is_older() { [ -n "$(find "$2" -mmin "+$1" 2>/dev/null)" ]; }

job_state() {
  if [ ! -L "$STATE/jobs/$1/pid" ]; then
    echo idle
  elif is_running "$1"; then
    echo running
  else
    echo "ended $(readlink "$STATE/jobs/$1/status" || true)"
  fi
}

# start_job NAME SCRIPT: if two callers start a job at once, only the one that creates the pid link runs it.
start_job() {
  job=$STATE/jobs/$1 log=/var/log/kubeocean-$1.log
  (umask 077 && mkdir -p "$job" && printf %s "$2" >"$job/script.$$" && chmod 700 "$job/script.$$" && touch "$log")
  # shellcheck disable=SC2016 # expanded by the job's shell
  setsid sh -c '
    if ln -s $$ "$1/pid"; then "$2" >"$3" 2>&1; ln -s $? "$1/status"; fi
    rm -f "$2"' kubeocean-job "$job" "$job/script.$$" "$log" </dev/null >/dev/null 2>&1 &
}

probe() {
  if [ -n "$(holder)" ]; then
    answer taken
  elif is_node; then
    answer node
  else
    answer "free $(uname -n)"
  fi
}

# progress MACHINE
progress() {
  case $(holder) in
    "$1") answer "$(job_state join)" ;;
    "") if is_node; then answer node; else answer idle; fi ;;
    *) answer taken ;;
  esac
}

# start MACHINE NODE_NAME SCRIPT
start() {
  (umask 077 && mkdir -p $STATE)
  is_node || ln -s "$1" $STATE/claim 2>/dev/null || true
  if [ "$(holder)" = "$1" ] && [ "$(job_state join)" = idle ]; then
    export KUBEOCEAN_NODE_NAME="$2"
    start_job join "$3"
  fi
  progress "$1"
}

# release MACHINE NODE_NAME SCRIPT: the reset may take ten minutes. If it fails, it runs again after a minute, or at
# once if its script has changed.
release() {
  [ "$(holder)" = "$1" ] || { answer released && return; }
  reset=$STATE/jobs/reset sum=$(printf %s "$3" | cksum)
  stop_job join
  if is_older 10 $reset/pid; then stop_job reset; fi
  state=$(job_state reset)
  case $state in
    "ended 0")
      rm -rf $STATE/join $STATE/jobs
      rm $STATE/claim
      state=released
      ;;
    ended*)
      if [ "$sum" != "$(cat $reset.sum)" ] || is_older 1 $reset; then rm -rf $reset && state=idle; fi
      ;;
  esac
  if [ "$state" = idle ]; then
    export KUBEOCEAN_NODE_NAME="$2"
    mkdir -p $STATE/jobs
    echo "$sum" >$reset.sum
    start_job reset "$3"
  fi
  answer "$state"
}
