#cloud-config
timezone: UTC
write_files:
  - path: /etc/sysctl.d/kubernetes.conf
    permissions: "0644"
    content: |
      net.ipv4.ip_forward = 1
runcmd:
  - sysctl --system
