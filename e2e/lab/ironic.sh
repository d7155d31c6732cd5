# shellcheck shell=bash
# A real Ironic whose only driver is fake-hardware, on a host of its own. It needs no network but its own port.

# shellcheck source=e2e/lab/keystone.sh
source "$LAB_SCRIPTS/keystone.sh"

# The user `lab` with the password `lab:password`.
write_ironic_users() {
  "$TOOLS/ironic-$IRONIC_VERSION/env/bin/python" -c \
    'import bcrypt; print("lab:" + bcrypt.hashpw(b"lab:password", bcrypt.gensalt(4)).decode())' >users
}

# write_ironic_settings ADDRESS KIND
write_ironic_settings() {
  local auth=noauth tls=false pin=
  case $2 in
    secure) auth=http_basic tls=true ;;
    keystone) auth=keystone tls=true ;;
    old) pin=pin_release_version=12.0 ;;
  esac
  cat >ironic.conf <<INI
[DEFAULT]
host=localhost
my_ip=$1
rpc_transport=none
state_path=$PWD
tempdir=$PWD
auth_strategy=$auth
http_basic_auth_user_file=$PWD/users
$pin
enabled_hardware_types=fake-hardware
enabled_boot_interfaces=fake
enabled_deploy_interfaces=fake
enabled_power_interfaces=fake
enabled_management_interfaces=fake
enabled_inspect_interfaces=no-inspect
enabled_vendor_interfaces=no-vendor
enabled_network_interfaces=noop
default_network_interface=noop
[api]
host_ip=$1
port=6385
api_workers=1
enable_ssl_api=$tls
cert_file=$PWD/ironic.crt
key_file=$PWD/ironic.key
[json_rpc]
host_ip=127.0.0.1
[database]
connection=sqlite:///$PWD/ironic.db
[dhcp]
dhcp_provider=none
[conductor]
automated_clean=false
[deploy]
http_root=$PWD/http
[pxe]
tftp_root=$PWD/tftp
[oslo_concurrency]
lock_path=$PWD
[fake]
# Long enough for a node's lock to be met.
deploy_delay=1
power_delay=2
INI
}

# ironic_answers URL KIND: behind Keystone, only the API's root needs no token.
ironic_answers() {
  local path=drivers expected=fake-hardware
  [[ $2 != keystone ]] || path='' expected=nodes
  curl --noproxy '*' --silent --fail --cacert ca.crt --user lab:lab:password "$1/v1/$path" | grep -q $expected
}

# start_ironic HOST KIND: `secure` has TLS and basic authentication, `keystone` has TLS and a Keystone, `open` has neither,
# and `old` offers only API 1.49.
start_ironic() {
  local host=$1 kind=$2 address scheme=http
  address=$(address_of "$host")
  [[ $kind != secure && $kind != keystone ]] || scheme=https
  need_tools ironic
  create_host "$host"
  mkdir "$LAB/$host"
  cd "$LAB/$host" || return
  cap_part "$host" node
  create_authority ironic
  issue_serving_certificate ironic "IP:$address"
  write_ironic_users
  write_ironic_settings "$address" "$kind"
  [[ $kind != keystone ]] || start_keystone "$host"
  nsenter "--net=/run/netns/$(namespace_of "$host")" ironic-dbsync --config-file ironic.conf create_schema >>"$LAB/logs/$host-ironic.log" 2>&1
  start_on_host "$host" "$host-ironic" ironic --config-file ironic.conf
  wait_until 180 Ironic succeeds_or_crashed "$host-" ironic_answers "$scheme://$address:6385" "$kind" && check_daemons "$host-"
}
