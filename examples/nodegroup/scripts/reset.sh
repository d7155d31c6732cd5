#!/bin/sh
# Must stop the kubelet, remove its pods and certificates, and succeed on a host that never joined.
set -eu
kubeadm reset --force
