# shellcheck shell=bash
# Lets Ironic deploy to a guest as to a server: through Redfish, from sushy-tools on libvirt, and with its own agent.

# add_python_package ROOT PACKAGE==VERSION: into /opt/python. It takes only wheels, so none of the package's code runs.
add_python_package() {
  local python
  python=$(in_debian_root "$1" python3 -c 'import platform; print(platform.python_version())') &&
    "$TOOLS/ironic-$IRONIC_VERSION/env/bin/pip" install --no-compile --only-binary :all: --python-version "$python" \
      --target "$1/opt/python" "$2"
}

# build_agent FOLDER DEBIAN_ROOT: writes FOLDER/kernel and FOLDER/ramdisk.
build_agent() {
  local tree=$1/root
  cp -a "$2" "$tree" && add_python_package "$tree" "ironic-python-agent==$IRONIC_AGENT_VERSION" &&
    install "$LAB_SCRIPTS/guest/agent-init.sh" "$tree/init" && mv "$tree"/boot/vmlinuz-* "$1/kernel" || return
  echo '127.0.0.1 localhost' >"$tree/etc/hosts"
  rm -rf "${tree:?}"/{boot,var/cache,var/lib/dpkg} && find "$tree/opt/python" -type d -name tests -prune -exec rm -r {} + || return
  # Compiling and unpacking would both be slow on an emulated processor.
  in_debian_root "$tree" python3 -m compileall -q /opt/python &&
    in_debian_root "$tree" sh -c 'find . -xdev | cpio --quiet --create --format newc' >"$1/ramdisk" && rm -r "$tree"
}

# build_bmc FOLDER DEBIAN_ROOT
build_bmc() {
  cp -a "$2" "$1/root" && add_python_package "$1/root" "sushy-tools==$SUSHY_TOOLS_VERSION" &&
    # libvirt looks these up even when it runs guests as root.
    in_debian_root "$1/root" useradd --system --user-group libvirt-qemu
}

# Sets AGENT and BMC to the folders that those two functions wrote.
use_deploy_tools() {
  need_tools ironic && use_tool isolinux unpack_debian isolinux,syslinux-common &&
    use_tool mkisofs unpack_debian genisoimage mkisofs=genisoimage || return
  use_debian_system agent-debian "${AGENT_PACKAGES[@]}" || return
  AGENT=$TOOLS/$({ echo "$DEBIAN_SYSTEM $IRONIC_AGENT_VERSION" && declare -f build_agent && cat "$LAB_SCRIPTS/guest/agent-init.sh"; } | name_for agent)
  use_tool "${AGENT##*/}" build_agent "$DEBIAN_SYSTEM" && use_debian_system bmc-debian "${BMC_PACKAGES[@]}" || return
  BMC=$TOOLS/$({ echo "$DEBIAN_SYSTEM $SUSHY_TOOLS_VERSION" && declare -f build_bmc; } | name_for bmc)
  use_tool "${BMC##*/}" build_bmc "$DEBIAN_SYSTEM"
}

# write_domain GUEST: the type `qemu` is emulation. With a SCSI disk, sushy-tools adds a SCSI drive, which is read much faster.
write_domain() {
  cat >domain.xml <<XML
<domain type="qemu">
  <name>$1</name>
  <memory unit="MiB">2048</memory>
  <vcpu>1</vcpu>
  <os><type arch="x86_64" machine="pc">hvm</type><loader type="rom">/usr/share/seabios/bios-256k.bin</loader></os>
  <features><acpi/></features>
  <devices>
    <controller type="scsi" model="virtio-scsi"/>
    <controller type="usb" model="none"/>
    <disk type="file" device="disk">
      <driver name="qemu" type="raw" cache="unsafe"/><source file="/guest/disk.raw"/><target dev="sda" bus="scsi"/>
    </disk>
    <interface type="ethernet">
      <mac address="$(mac_address_of "$1")"/><target dev="tap0" managed="no"/>
      <model type="virtio"/><driver name="qemu"/><rom enabled="no"/>
    </interface>
    <serial type="file"><source path="/logs/$1-console.log" append="on"/></serial>
    <rng model="virtio"><backend model="random">/dev/urandom</backend></rng>
    <memballoon model="none"/>
  </devices>
</domain>
XML
}

# write_redfish_settings HOST, in Ironic's folder. They are laid over its own.
write_redfish_settings() {
  cat >redfish.conf <<INI
[DEFAULT]
enabled_hardware_types=fake-hardware,redfish
enabled_boot_interfaces=fake,redfish-virtual-media
enabled_deploy_interfaces=fake,direct
enabled_power_interfaces=fake,redfish
enabled_management_interfaces=fake,redfish
isolinux_bin=$TOOLS/isolinux/root/usr/lib/ISOLINUX/isolinux.bin
ldlinux_c32=$TOOLS/isolinux/root/usr/lib/syslinux/modules/bios/ldlinux.c32
[service_catalog]
endpoint_override=http://$(address_of "$1"):6385
[deploy]
default_boot_mode=bios
# Cleaning wipes the partition table and the file systems' signatures, and not every block.
erase_devices_priority=0
erase_devices_metadata_priority=10
http_url=http://$(address_of "$1"):8080
iso_master_path=$PWD/iso-cache
[pxe]
images_path=$PWD/images
instance_master_path=$PWD/image-cache
[agent]
certificates_path=$PWD/agent-certificates
deploy_logs_local_path=$LAB/logs
command_timeout=300
[api]
ramdisk_heartbeat_timeout=60
INI
}

# curl_on HOST URL
curl_on() { nsenter "--net=/run/netns/$(namespace_of "$1")" curl --noproxy '*' --silent --fail --max-time 60 "$2"; }

# enable_redfish HOST: restarts the Ironic there with the Redfish driver, and serves the images beside it on port 8080.
enable_redfish() (
  is_running "$1-ironic" || die "no Ironic runs on $1: start one with 'e2e/lab/machines.sh ironic ${HOST_NUMBER[$1]} open'"
  cd "$LAB/$1" || exit
  write_redfish_settings "$1"
  mkdir -p http
  ln -s "$AGENT"/{kernel,ramdisk} "$GUEST_IMAGE/disk.raw" http
  stop_groups KILL 30 "$1-ironic"
  start_on_host "$1" "$1-images" busybox httpd -f -p "$(address_of "$1"):8080" -h http
  start_on_host "$1" "$1-ironic" ironic --config-file ironic.conf --config-file redfish.conf
  wait_until 300 "Ironic's Redfish driver" succeeds_or_crashed "$1-" curl_on "$1" "http://$(address_of "$1"):6385/v1/drivers/redfish" &&
    check_daemons "$1-"
)

# start_bmc GUEST HOST, in the guest's folder. From here on Ironic starts the guest, so the checks come first.
start_bmc() {
  local guest=$1 host=$2
  use_guest_image
  use_deploy_tools
  check_no_route_out "$guest"
  check_data_sources "$GUEST_IMAGE/disk.raw"
  # An empty disk, so that only what Ironic writes can boot.
  rm disk.raw
  truncate --size 4G disk.raw
  write_domain "$guest"
  enable_redfish "$host"
  start_on_host "$guest" "$guest-qemu" "${DROP_CAPABILITIES[@]}" \
    bash "$LAB_SCRIPTS/guest/bmc-init.sh" "$BMC/root" "/run/netns/$(namespace_of "$host")" "$LAB/logs"
  wait_until 300 sushy-tools succeeds_or_crashed "$guest-" curl_on "$host" http://127.0.0.1:8000/redfish/v1/Systems && check_daemons "$guest-"
}
