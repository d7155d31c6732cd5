#!/bin/sh
# Writes the kubelet's settings, for the service that Kubernetes' own kubelet and kubeadm packages install.
set -eu
install -D -m 644 "$KUBEOCEAN_CA_FILE" /etc/kubernetes/pki/ca.crt
mkdir -p /var/lib/kubelet
cat >/var/lib/kubelet/config.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}
cgroupDriver: systemd
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
rotateCertificates: true
serverTLSBootstrap: true
YAML
