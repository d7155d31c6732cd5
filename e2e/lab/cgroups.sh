# shellcheck shell=bash
# A node's cgroups, on hosts with cgroup v1 or v2.

CGROUP_ROOT=/sys/fs/cgroup
V2_CONTROLLERS=(cpu cpuset memory pids)

host_has_cgroup_v2() { [[ -e $CGROUP_ROOT/cgroup.controllers ]]; }

# Prints "CONTROLLERS FOLDER" for the caller's own cgroup in each mounted v1 hierarchy, such as
# "cpu,cpuacct /sys/fs/cgroup/cpu,cpuacct/user.slice".
v1_hierarchies() {
  local controllers path mount_point mount_root
  while IFS=: read -r _ controllers path; do
    [[ -n $controllers && ($controllers != name=* || $controllers == name=systemd) ]] || continue
    read -r mount_point mount_root < <(findmnt -rn -t cgroup -O "$controllers" -o TARGET,FSROOT) || continue
    # In a container the mount may show only a part of the hierarchy.
    echo "$controllers $mount_point${path#"${mount_root%/}"}"
  done </proc/self/cgroup
}

lists_v2_controllers() {
  local controller
  for controller in "${V2_CONTROLLERS[@]}"; do
    [[ " $(<"$1") " == *" $controller "* ]] || return
  done
}

# In v2 a cgroup with processes cannot hand controllers to children, so a node cannot be a child of the caller's own.
# This prints the nearest ancestor that hands down what a kubelet needs, or else the root.
v2_parent() {
  local parent
  parent=$CGROUP_ROOT$(sed -n 's/^0:://p' /proc/self/cgroup)
  parent=${parent%/}
  until [[ $parent == "$CGROUP_ROOT" ]] || lists_v2_controllers "$parent/cgroup.subtree_control"; do
    parent=${parent%/*}
  done
  echo "$parent"
}

cgroup_parents() { if host_has_cgroup_v2; then v2_parent; else v1_hierarchies | cut -d' ' -f2-; fi; }

# Prints why this host's cgroups cannot hold nodes, if they cannot.
cgroup_obstacle() {
  local parent parents
  parents=$(cgroup_parents)
  [[ -n $parents ]] || { echo "no cgroups are mounted" && return; }
  while read -r parent; do
    [[ -w $parent ]] || { echo "$parent is not writable" && return; }
  done <<<"$parents"
  host_has_cgroup_v2 || return 0
  if ! lists_v2_controllers "$parents/cgroup.controllers"; then
    echo "$parents lacks one of the controllers ${V2_CONTROLLERS[*]}"
  # Only the true root, which has no cgroup.type, may both hold processes and hand controllers down.
  elif [[ -e $parents/cgroup.type && -n $(<"$parents/cgroup.procs") ]]; then
    echo "$parents holds processes, so it cannot hand controllers to the nodes"
  fi
}

# create_cgroups NAME: makes a cgroup in each hierarchy, and prints their folders.
create_cgroups() {
  local parent
  while read -r parent; do
    echo "$parent/$1"
    if host_has_cgroup_v2 && ! lists_v2_controllers "$parent/cgroup.subtree_control"; then
      echo "${V2_CONTROLLERS[*]/#/+}" >"$parent/cgroup.subtree_control"
    fi
    mkdir -p "$parent/$1"
    # A new v1 cpuset has no processors, and takes no process until it has.
    if ! host_has_cgroup_v2 && [[ -e $parent/cpuset.cpus ]]; then
      cat "$parent/cpuset.cpus" >"$parent/$1/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$parent/$1/cpuset.mems"
    fi
  done < <(cgroup_parents)
}

remove_cgroup_tree() { [[ ! -d $1 ]] || find "$1" -depth -type d -delete; }

# Found by name, since `down` may run in another cgroup than `up` did. The claim makes the names ours.
remove_cgroups() {
  local net cgroup
  for net in $(claimed_ranges); do
    while read -r cgroup; do
      wait_until 30 "$cgroup to empty" remove_cgroup_tree "$cgroup" || return
    done < <(find $CGROUP_ROOT -type d -name "$(tag_of "$net")-*" -prune 2>/dev/null)
  done
}

# The two functions below run inside a node's cgroup namespace, where the node's cgroups look like the roots.

mount_cgroups_v1() {
  local controllers controller
  mount -t tmpfs tmpfs $CGROUP_ROOT
  while read -r controllers _; do
    mkdir "$CGROUP_ROOT/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$CGROUP_ROOT/${controllers#name=}"
    [[ $controllers == *,* ]] || continue
    for controller in ${controllers//,/ }; do ln -s "$controllers" "$CGROUP_ROOT/$controller"; done
  done < <(v1_hierarchies)
}

mount_cgroups_v2() {
  local controllers
  mount -t cgroup2 cgroup2 $CGROUP_ROOT
  mkdir $CGROUP_ROOT/init
  echo $$ >$CGROUP_ROOT/init/cgroup.procs
  read -ra controllers <$CGROUP_ROOT/cgroup.controllers
  echo "${controllers[*]/#/+}" >$CGROUP_ROOT/cgroup.subtree_control
}
