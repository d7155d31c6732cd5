# shellcheck shell=bash
# The programs that make a disk and run a virtual machine, and the Debian system on that disk. Load hack/tools.sh first.

GUEST_PACKAGES=(
  linux-image-cloud-amd64 initramfs-tools zstd kmod udev systemd systemd-sysv dbus iproute2 iptables procps tzdata
  cloud-init containerd containernetworking-plugins
)

# name_for PREFIX: a tool's name that changes with standard input, so that a changed recipe is built anew.
name_for() { echo "$1-$(sha256sum | cut -c1-12)"; }

# use_debian_system PREFIX PACKAGE...: sets DEBIAN_SYSTEM to its root folder.
use_debian_system() {
  local name
  name=$(name_for "$1" <<<"${*:2}")
  DEBIAN_SYSTEM=$TOOLS/$name/root
  [[ -e $TOOLS/$name/complete ]] || { need_programs wget gpgv unshare && use_debian debootstrap debootstrap; } || return
  use_tool "$name" bootstrap_debian "${@:2}"
}

use_guest_tools() {
  [[ $(uname -m) == x86_64 ]] || { complain "a guest runs the host's own kubelet on x86-64, and this host is $(uname -m)" && return 1; }
  use_iproute && need_programs mke2fs debugfs || return
  use_tool qemu unpack_debian qemu-system-x86,qemu-system-common,qemu-system-data,seabios qemu-system-x86_64 &&
    use_debian fdisk sfdisk && use_debian mtools {mcopy,mformat,mattrib,mmove,mtype}=mtools &&
    use_debian syslinux syslinux && use_debian genisoimage genisoimage
}
