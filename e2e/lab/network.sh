# shellcheck shell=bash
# The lab's address range, and in real mode its switch and hosts.

# A lab claims its range with a link from here to its folder. Making a link is atomic, any user may do it,
# and a reboot clears it together with the namespaces.
CLAIMS=/dev/shm/kubeocean-lab-

candidate_ranges() {
  if [[ $MODE == real ]]; then
    echo 10.{79..94} 172.{24..31} 198.{18,19}
  else
    # Each simulated lab also uses the next three ranges, for the pods of its clusters.
    echo 127.{64..188..4}
  fi
}

# The name of the range's link on the host, and the start of its namespaces' and cgroups' names.
tag_of() { echo "kolab${1/./-}"; }

range_is_unused() {
  [[ $MODE == real ]] || return 0
  [[ ! -e /run/netns/$(tag_of "$1")-switch ]] &&
    [[ -z $(ip -4 route show table all root "$1.0.0/16") ]] &&
    # A VPN may split the default route into two halves, which say no more than it does.
    ! ip -4 route show table all match "$1.0.0/16" | grep -Ev '(^| )(default|(0|128)\.0\.0\.0/1) ' >/dev/null
}

claim_range() {
  local net
  for net in $(candidate_ranges); do
    if range_is_unused "$net" && ln -sT "$LAB" "$CLAIMS$net" 2>/dev/null; then
      echo "$net"
      return
    fi
  done
  die "no address range is free: each is routed on this host or claimed by another lab (see $CLAIMS*)"
}

claimed_ranges() {
  local claim
  for claim in "$CLAIMS"*; do
    if [[ $(readlink "$claim") == "$LAB" ]]; then echo "${claim#"$CLAIMS"}"; fi
  done
}

# A switch that leads nowhere: nothing inside the lab has a route out.
create_switch() {
  local link switch
  link=$(tag_of "$NET")
  switch=$link-switch
  ip netns add "$switch"
  # Without an address of its own a bridge takes its lowest port's, so a new host could cut the others off for half a minute.
  ip -n "$switch" link add br0 address 02:00:00:00:00:01 type bridge
  ip -n "$switch" addr add "$NET.0.1/24" dev br0
  ip -n "$switch" link set br0 up
  nsenter "--net=/run/netns/$switch" bash -ec 'cd /proc/sys/net/ipv4
    echo 1 >ip_forward; echo 0 >conf/all/send_redirects; echo 0 >conf/br0/send_redirects'
  ip link add "$link" type veth peer name host netns "$switch"
  ip -n "$switch" link set host master br0 up
  ip addr add "$NET.0.2/24" dev "$link"
  ip link set "$link" up
  ip route add "$NET.0.0/16" via "$NET.0.1"
}

# By default an API server reaches a kubelet under its node's name. No other name resolves: no server listens on loopback.
write_name_files() {
  local cluster node
  echo "nameserver 127.0.0.1" >"$LAB/resolv.conf"
  {
    echo "127.0.0.1 localhost"
    for cluster in "${CLUSTERS[@]}"; do
      for node in ${CLUSTER_NODES[$cluster]}; do echo "$(address_of "$node") $node"; done
    done
  } >"$LAB/hosts"
}

namespace_of() { echo "$(tag_of "$NET")-${HOST_NUMBER[$1]}"; }

pod_range_of() { echo "$NET.${HOST_NUMBER[$1]}.0/24"; }

# create_host NAME, of a cluster or a node.
create_host() {
  local namespace switch port=port${HOST_NUMBER[$1]}
  namespace=$(namespace_of "$1")
  switch=$(tag_of "$NET")-switch
  [[ ! -e /run/netns/$namespace ]] || return 0
  ip netns add "$namespace"
  ip -n "$switch" link add "$port" type veth peer name eth0 netns "$namespace"
  ip -n "$switch" link set "$port" master br0 up
  ip -n "$namespace" addr add "$(address_of "$1")/24" dev eth0
  ip -n "$namespace" link set eth0 up
  ip -n "$namespace" link set lo up
  ip -n "$namespace" route add default via "$NET.0.1"
  ip -n "$switch" route add "$(pod_range_of "$1")" via "$(address_of "$1")"
}

# start_on_host HOST NAME COMMAND..., in a part's folder: starts a daemon in HOST's network, within that part's caps.
# A daemon can leave its process group, but not its PID namespace. Making one needs root, which only a real lab is sure of.
start_on_host() {
  local confine=()
  [[ $MODE != real ]] || confine=(unshare --pid --fork --mount-proc --kill-child)
  start_in_network "$1" "$2" bash "$LAB_SCRIPTS/capped.sh" "${confine[@]}" "${@:3}"
}

# start_in_network HOST NAME COMMAND...: a real lab's hosts know only the lab's own names.
start_in_network() {
  local host=$1 name=$2
  shift 2
  if [[ $MODE == real ]]; then
    # shellcheck disable=SC2016
    set -- nsenter "--net=/run/netns/$(namespace_of "$host")" unshare --mount \
      sh -ec 'for file in resolv.conf hosts; do [ ! -e /etc/$file ] || mount --bind "$0/$file" /etc/$file; done; exec "$@"' \
      "$LAB" "$@"
  fi
  start_daemon "$name" "$@"
}

# hosts_of CLUSTER[/nodes]
hosts_of() {
  [[ $1 == */nodes ]] || echo "$1"
  echo "${CLUSTER_NODES[${1%/nodes}]}"
}

# filter_between -A|-D CLUSTER OTHER: adds or deletes the rules by which CLUSTER drops every packet from OTHER.
filter_between() {
  local host source
  for host in $(hosts_of "$2"); do
    for source in $(hosts_of "$3"); do
      nsenter "--net=/run/netns/$(namespace_of "$host")" \
        iptables --wait --table raw "$1" PREROUTING --source "$(address_of "$source"),$(pod_range_of "$source")" --jump DROP
    done
  done
}

# Without a claim the names may be another lab's by now, so only claimed ranges are touched.
remove_network() {
  local net tag namespace
  for net in $(claimed_ranges); do
    if [[ $net != 127.* ]]; then
      use_iproute || return
      tag=$(tag_of "$net")
      if ip link show "$tag" &>/dev/null; then ip link del "$tag" || return; fi
      for namespace in "/run/netns/$tag"-*; do
        [[ ! -e $namespace ]] || ip netns del "${namespace##*/}" || return
      done
    fi
    rm -f "$CLAIMS$net"
  done
}
