# shellcheck shell=bash disable=SC2034 # the lab's scripts read these variables
# The programs that make a disk and run a virtual machine, and the Debian system on that disk. Load hack/tools.sh first.

GUEST_PACKAGES=(
  linux-image-cloud-amd64 initramfs-tools zstd kmod udev systemd systemd-sysv dbus iproute2 iptables procps tzdata
  cloud-init containerd containernetworking-plugins
)
# What Ironic's agent calls to find a disk, write an image and add a config drive.
AGENT_PACKAGES=(linux-image-cloud-amd64 kmod udev python3 iproute2 qemu-utils parted fdisk gdisk dosfstools lshw dmidecode psmisc)
BMC_PACKAGES=(libvirt-daemon libvirt-clients qemu-system-x86 qemu-utils python3-libvirt)
IRONIC_AGENT_VERSION=13.0.0
SUSHY_TOOLS_VERSION=2.2.0

# name_for PREFIX: a tool's name that changes with standard input, so that a changed recipe is built anew.
name_for() { echo "$1-$(sha256sum | cut -c1-12)"; }

# use_debian_system PREFIX PACKAGE...: sets DEBIAN_SYSTEM to its root folder.
use_debian_system() {
  local name
  name=$(name_for "$1" <<<"${*:2}")
  DEBIAN_SYSTEM=$TOOLS/$name/root
  [[ ! -e $TOOLS/$name/complete ]] || return 0
  need_programs wget gpgv unshare && use_debian debootstrap debootstrap && use_tool debian-base bootstrap_debian &&
    use_tool "$name" extend_debian "$TOOLS/debian-base/root" "${@:2}"
}

use_guest_tools() {
  [[ $(uname -m) == x86_64 ]] || { complain "a guest runs the host's own kubelet on x86-64, and this host is $(uname -m)" && return 1; }
  use_iproute && need_programs mke2fs debugfs || return
  use_tool qemu unpack_debian qemu-system-x86,qemu-system-common,qemu-system-data,seabios qemu-system-x86_64 &&
    use_debian fdisk sfdisk && use_debian mtools {mcopy,mformat,mattrib,mmove,mtype}=mtools &&
    use_debian syslinux syslinux && use_debian genisoimage genisoimage
}
