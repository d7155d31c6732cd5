#!/bin/sh
# The first process of the ramdisk that Ironic boots for a deploy. The kernel sets `address` from its command line.
set -e
export PATH=/usr/sbin:/usr/bin PYTHONPATH=/opt/python
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
/lib/systemd/systemd-udevd --daemon
udevadm trigger --action add
udevadm settle --timeout 600
ip link set lo up
ip link set eth0 up
ip address add "${address:?}" dev eth0
exec python3 /opt/python/bin/ironic-python-agent
