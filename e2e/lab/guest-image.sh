# shellcheck shell=bash
# The disk that a guest boots: Debian with cloud-init, containerd, a kubelet and kubeadm.

BOOT_OFFSET_MIB=1
ROOT_OFFSET_MIB=65
# Ironic's agent reads every byte of the disk. The kubelet wants 15% of it free.
ROOT_MIB=1100
KERNEL_ARGUMENTS='root=LABEL=root rw console=ttyS0 loglevel=4'

# write_disk TREE DISK: a whole disk for a BIOS. It is written as a file, so nothing is mounted on the host.
write_disk() {
  local tree=$1 disk=$2 boot=$2@@${BOOT_OFFSET_MIB}M boot_mib=$((ROOT_OFFSET_MIB - BOOT_OFFSET_MIB))
  rm -f "$disk" && truncate --size $((ROOT_OFFSET_MIB + ROOT_MIB))M "$disk" &&
    printf '%s\n' "${BOOT_OFFSET_MIB}MiB,${boot_mib}MiB,e,*" "${ROOT_OFFSET_MIB}MiB,,83" | sfdisk --quiet "$disk" &&
    dd "if=$TOOLS/syslinux/root/usr/lib/SYSLINUX/mbr.bin" "of=$disk" conv=notrunc status=none &&
    mformat -i "$boot" -T $((boot_mib * 2048)) -h 64 -s 32 :: &&
    mcopy -i "$boot" "$tree"/boot/vmlinuz-* ::linux && mcopy -i "$boot" "$tree"/boot/initrd.img-* ::initrd &&
    mcopy -i "$boot" - ::syslinux.cfg <<<"DEFAULT linux initrd=initrd $KERNEL_ARGUMENTS" &&
    syslinux --install --offset $((BOOT_OFFSET_MIB << 20)) "$disk" &&
    mke2fs -q -t ext4 -L root -d "$tree" -E "nodiscard,lazy_itable_init=0,offset=$((ROOT_OFFSET_MIB << 20))" "$disk" ${ROOT_MIB}M
}

# build_guest_image FOLDER DEBIAN_ROOT: writes the tree FOLDER/root, and FOLDER/disk.raw from it.
build_guest_image() {
  local tree=$1/root
  umask 022
  cp -a "$2" "$tree" && cp -r --no-preserve=mode "$LAB_SCRIPTS/guest/node/." "$tree" &&
    install "$(command -v kubelet)" "$(command -v kubeadm)" "$tree/usr/bin" && LAB=$tree/opt build_base_images || return
  [[ -z $(ls -A "$tree/var/lib/cloud" 2>/dev/null) ]] || { complain "cloud-init has run during the build" && return 1; }
  # Without this folder the kubelet logs an error each second.
  mkdir -p "$tree/etc/kubernetes/manifests"
  # This is Debian's list of data sources, which has them all.
  rm -f "$tree/etc/cloud/cloud.cfg.d/90_dpkg.cfg"
  # Only then is it systemd's first boot, on which it applies presets. Ignition enables units with one.
  echo uninitialized >"$tree/etc/machine-id" && rm -f "$tree/var/lib/dbus/machine-id" || return
  echo '127.0.0.1 localhost' >"$tree/etc/hosts" && : >"$tree/etc/resolv.conf" &&
    in_debian_root "$tree" systemctl preset-all &&
    in_debian_root "$tree" systemctl mask serial-getty@.service getty-static.service systemd-firstboot.service &&
    write_disk "$tree" "$1/disk.raw"
}

# Sets GUEST_IMAGE to the folder that build_guest_image wrote.
use_guest_image() {
  local name
  need_tools nodes hosts && use_guest_tools && use_debian_system guest-debian "${GUEST_PACKAGES[@]}" || return
  name=$({
    echo "$DEBIAN_SYSTEM $KUBERNETES_VERSION $ROOT_MIB $KERNEL_ARGUMENTS"
    declare -f write_disk build_guest_image build_base_images
    (cd "$LAB_SCRIPTS/guest/node" && grep -r '' . | LC_ALL=C sort --stable --field-separator : --key 1,1)
  } | name_for guest-image)
  # shellcheck disable=SC2034 # for the caller
  GUEST_IMAGE=$TOOLS/$name
  use_tool "$name" build_guest_image "$DEBIAN_SYSTEM"
}
