#!/bin/sh
# Starts the kubelet under the machine's name, with its token.
set -eu
install -m 600 "$KUBEOCEAN_BOOTSTRAP_KUBECONFIG" /etc/kubernetes/bootstrap-kubelet.conf
flags="--hostname-override=$KUBEOCEAN_NODE_NAME${KUBEOCEAN_NODE_TAINTS:+ --register-with-taints=$KUBEOCEAN_NODE_TAINTS}"
echo "KUBELET_KUBEADM_ARGS=\"$flags\"" >/var/lib/kubelet/kubeadm-flags.env
systemctl restart kubelet
