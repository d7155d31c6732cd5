# shellcheck shell=bash
# Describes the host in lines of the form "KIND DETAIL", so that the self-test can compare two moments.
#
# What bears the name of any lab is left out, since another lab may start or end meanwhile. So is what changes by itself.

LAB_NAME='kolab[0-9]+-[0-9]+'

# Only the settings that can be written. The others are counters.
host_sysctls() {
  local changing='ns_last_pid|perf_event_max_sample_rate|hung_task_warnings|stat_refresh|tcp_fastopen_key'
  # A setting may be unreadable, or vanish with another lab's link.
  { find /proc/sys -type f -perm -u+rw -exec grep -sH '' {} + 2>/dev/null || true; } |
    sed -E "/$LAB_NAME|$changing/d"
}

# `ip netns add` makes /run/netns a mount point, and leaves it one.
host_mounts() { findmnt -rn -o TARGET,SOURCE,FSTYPE,OPTIONS,PROPAGATION | sed -E "\#^/run/netns( |/$LAB_NAME-)#d"; }

# The children and limits of the cgroups that a lab could reach by mistake: each hierarchy's root, and the lab's parent.
host_cgroups() {
  local cgroup
  { findmnt -rn -t cgroup,cgroup2 -o TARGET && cgroup_parents; } | while read -r cgroup; do
    cgroup=${cgroup%/}
    printf '%s\n' "$cgroup"/*/
    grep -sH '' "$cgroup"/{release_agent,cpuset.cpus,cpu.{max,cfs_quota_us},memory.{max,limit_in_bytes},pids.max} || true
    # systemd's units come and go, but a kubelet's slice would be the lab's doing.
  done | sed -E "/kubepods/b; \#/($LAB_NAME-[^/]*|\*|[^/]*\.(scope|service|slice|mount|socket))/\$#d"
}

host_links() { { ip -brief link && ip -brief address; } | sed -E "/^${LAB_NAME}[@ ]/d"; }

# A lab may route its own /16 through its link, which also gets IPv6's link-local routes. A link that is being
# deleted shows as "ifNUMBER".
host_routes() {
  local family
  for family in -4 -6; do
    ip $family route show table all 2>/dev/null || true
    ip $family rule 2>/dev/null || true
  done | sed -E -e '/^([a-z]+ )?([0-9]+)\.([0-9]+)\..* dev kolab\2-\3 /d' \
    -e "/^([a-z]+ )?(fe80|ff00):.* dev $LAB_NAME /d; / dev if[0-9]+ /d; s/ expires -?[0-9]+sec//"
}

# Only root can read the rules.
host_firewall() {
  local command
  for command in iptables-save ip6tables-save "nft --stateless list ruleset"; do
    $command 2>/dev/null || true
  done | sed -E '/^#/d; s/ \[[0-9]+:[0-9]+\]$//'
}

read_host_state() {
  local kind
  for kind in sysctls mounts cgroups links routes firewall; do "host_$kind" | sed "s/^/$kind /"; done | LC_ALL=C sort
}

# The kernel may skip or repeat entries of a list that another lab is changing, so this reads until two readings agree.
host_state() {
  local previous state=''
  for _ in {1..10}; do
    previous=$state
    state=$(read_host_state) || return
    [[ $state != "$previous" ]] || { echo "$state" && return; }
  done
  complain "the host keeps changing by itself: $(diff <(echo "$previous") <(echo "$state"))"
  return 1
}

# host_changes BEFORE_FILE: prints the lines of host_state that have gone (<) or come (>) since BEFORE_FILE was written.
host_changes() {
  local now
  now=$(host_state) || return
  # A kernel module that is loaded on first use brings new sysctls, which changes none that the host had.
  awk -F: 'NR == FNR { known[$1]; next } !/^sysctls / || $1 in known' "$1" - <<<"$now" |
    { diff "$1" - || true; } | sed -n '/^[<>]/p'
}
