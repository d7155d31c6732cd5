# shellcheck shell=bash
# A guest's network, and the checks that it can call nothing outside the lab.

mac_address_of() { echo "52:54:00:00:00:${HOST_NUMBER[$1]}"; }

# Bridges tap0 to the lab's switch. The guest has the host's address, and its namespace keeps no address and no route.
create_guest_network() {
  local namespace link
  create_host "$1"
  namespace=$(namespace_of "$1")
  ip -n "$namespace" link set lo down
  ip -n "$namespace" link add br0 type bridge
  ip -n "$namespace" tuntap add tap0 mode tap
  ip -n "$namespace" link set eth0 down
  for link in lo eth0 br0 tap0; do
    ip -n "$namespace" address flush dev $link
    [[ ! -e /proc/sys/net/ipv6 ]] || ip -n "$namespace" link set $link addrgenmode none
  done
  for link in eth0 tap0; do ip -n "$namespace" link set $link master br0 up; done
  ip -n "$namespace" link set br0 up
}

# routes_out NAMESPACE: prints its routes to anything but the lab's range, loopback and its own links.
routes_out() {
  local routes
  routes=$(ip -n "$1" route show table all) || return
  sed -E "/^([a-z]+ )?(${NET/./\\.}\.[0-9]+\.[0-9]+(\/(1[6-9]|[23][0-9]))? |127\.|::1 |fe80:|ff00:)/d" <<<"$routes"
}

# The switch is the guest's gateway, so its routes count too.
check_no_route_out() {
  local namespace routes
  for namespace in "$(namespace_of "$1")" "$(tag_of "$NET")-switch"; do
    routes=$(routes_out "$namespace") || die "cannot read the routes of $namespace"
    [[ -z $routes ]] || die "$1 may not start, since $namespace has a route out of the lab: $routes"
  done
}

# check_data_sources DISK: reads the disk itself, and not the tree that it was made from.
check_data_sources() (
  local settings found
  settings=$(mktemp -d) || exit
  trap 'rm -r "$settings"' EXIT
  debugfs -R "rdump /etc/cloud $settings" "$1?offset=$((ROOT_OFFSET_MIB << 20))" &>/dev/null
  found=$(cd "$settings" && grep -E '^[^#]*datasource_list' cloud/cloud.cfg cloud/cloud.cfg.d/*.cfg --no-filename 2>/dev/null || true)
  [[ $found == 'datasource_list: [ConfigDrive]' ]] ||
    die "$1 may not boot, since cloud-init's data sources are not ConfigDrive alone: ${found:-it has no list}"
)
