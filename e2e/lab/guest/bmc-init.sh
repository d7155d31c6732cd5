#!/usr/bin/env bash
# bmc-init.sh SYSTEM NAMESPACE LOGS: the first process of a guest's Redfish controller, in new PID and mount namespaces.
# It runs in the guest's folder and network. libvirt and sushy-tools see only SYSTEM, that folder and the lab's logs.
set -euo pipefail
[[ $$ == 1 ]] || { echo "error: only guests.sh can run this, as the first process of its namespaces" >&2 && exit 1; }
system=$1 ironics_network=$2 logs=$3

mkdir -p bmc/{upper,work,root}
mount -t overlay overlay -o "lowerdir=$system,upperdir=bmc/upper,workdir=bmc/work" bmc/root
mkdir -p bmc/root/{guest,logs,dev/net,etc/libvirt,media}
mount --bind . bmc/root/guest
mount --bind "$logs" bmc/root/logs
mount -t proc -o ro proc bmc/root/proc
mount -t sysfs -o ro sysfs bmc/root/sys
# libvirt tries KVM wherever it finds /dev/kvm, so it gets only these devices.
for device in null zero random urandom net/tun; do
  rm -f bmc/root/dev/$device && touch bmc/root/dev/$device && mount --bind /dev/$device bmc/root/dev/$device
done
cat >bmc/root/etc/libvirt/qemu.conf <<CONF
user = "root"
group = "root"
security_driver = "none"
namespaces = []
cgroup_controllers = []
stdio_handler = "file"
CONF
printf 'auth_unix_%s = "none"\n' ro rw >bmc/root/etc/libvirt/libvirtd.conf

inside=(chroot bmc/root env -i PATH=/usr/sbin:/usr/bin PYTHONPATH=/opt/python)
"${inside[@]}" libvirtd &
until [[ -S bmc/root/run/libvirt/libvirt-sock ]]; do
  kill -0 $!
  sleep 0.2
done
# sushy-tools keeps virtual media in this pool.
"${inside[@]}" virsh 'pool-create-as default dir --target /media'
"${inside[@]}" virsh define /guest/domain.xml
nsenter "--net=$ironics_network" "${inside[@]}" python3 /opt/python/bin/sushy-emulator --libvirt-uri qemu:///system \
  --interface 127.0.0.1 --port 8000 &
wait -n
exit 1
