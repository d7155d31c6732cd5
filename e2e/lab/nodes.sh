# shellcheck shell=bash
# Real nodes: containerd, a kubelet and kube-proxy in namespaces of their own.

# Prints why real nodes cannot run on this host, if they cannot.
node_obstacle() {
  local program folder=$LAB
  ((EUID == 0)) || { echo "they need root" && return; }
  for program in unshare nsenter findmnt; do
    have $program || { echo "$program is missing: $(how_to_install $program)" && return; }
  done
  if ! unshare --net --mount --pid --uts --ipc --cgroup --fork --mount-proc mount -t sysfs sysfs /sys 2>/dev/null; then
    echo "this host does not allow new namespaces and mounts (is it a container without privileges?)"
    return
  fi
  if [[ $LAB/:$KUBEOCEAN_CACHE/ =~ (^|:)/(run|var/lib|var/log)/ ]]; then
    echo "a node has its own /${BASH_REMATCH[2]}: set KUBEOCEAN_LAB and KUBEOCEAN_CACHE to folders outside it"
    return
  fi
  until [[ -d $folder ]]; do folder=$(dirname "$folder"); done
  if [[ $(stat -f -c %T "$folder") == overlayfs ]]; then
    echo "containerd cannot keep images on overlayfs: set KUBEOCEAN_LAB to a folder on another file system"
    return
  fi
  cgroup_obstacle
}

# No registry can be reached, so the images that every node starts with are made from a static busybox.
build_base_images() {
  local root=$LAB/images/root applet
  mkdir -p "$root"/{bin,etc,tmp}
  chmod 1777 "$root/tmp"
  install -m 755 "$(command -v busybox)" "$root/bin/busybox"
  for applet in $(busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"
  done
  write_image_archive "$LAB/images/pause.tar" "$root" '{"Cmd":["/bin/sleep","2147483647"]}' localhost/pause:lab
  write_image_archive "$LAB/images/busybox.tar" "$root" '{"Cmd":["/bin/sh"],"Env":["PATH=/bin"]}' \
    localhost/busybox:lab docker.io/library/busybox:1.37
  rm -r "$root"
}

# write_node_settings NODE CLUSTER, in the node's folder.
write_node_settings() {
  mkdir cni
  cat >cni/10-lab.conflist <<JSON
{"cniVersion": "0.4.0", "name": "lab", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "ranges": [[{"subnet": "$(pod_range_of "$1")"}]], "routes": [{"dst": "0.0.0.0/0"}]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
JSON
  cat >containerd.toml <<TOML
version = 2
# This one would create /opt/containerd on the host.
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:lab"
  # Sandboxed hosts don't let scores be lowered.
  restrict_oom_score_adj = true
  disable_hugetlb_controller = true
  # This would load a profile into the host's kernel.
  disable_apparmor = true
  cni = { bin_dir = "$CNI_PLUGINS", conf_dir = "$PWD/cni" }
TOML
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: ../ca.crt}}
tlsCertFile: ../$1-serving.crt
tlsPrivateKeyFile: ../$1-serving.key
volumePluginDir: /var/lib/kubelet/volume-plugins
containerLogMaxSize: 1Gi
failSwapOn: false
resolvConf: ""
syncFrequency: 10s
clusterDomain: cluster.local
clusterDNS: [$(service_prefix "$2").10]
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
YAML
}

# start_node CLUSTER NODE, in the cluster's folder.
start_node() (
  local cluster=$1 node=$2 address
  address=$(address_of "$node")
  issue_kubeconfig "$cluster" "$node" "/O=system:nodes/CN=system:node:$node"
  issue_serving_certificate "$node-serving" "IP:$address,DNS:$node"
  mkdir "$node"
  cd "$node" || exit
  write_node_settings "$node" "$cluster"
  create_cgroups "$(tag_of "$NET")-$node" >cgroups
  start_on_host "$node" "$cluster-$node" unshare --mount --pid --uts --ipc --fork --kill-child \
    bash "$LAB_SCRIPTS/node-init.sh" "$node" "$address" "$LAB/logs/$cluster-$node"
)

start_real_nodes() {
  local node
  for node in ${CLUSTER_NODES[$1]}; do start_node "$1" "$node"; done
}

import_image() {
  local cluster=$1 node=$2 archive=$3
  is_running "$cluster-$node" || die "the node $node is not running: see $LAB/logs/$cluster-$node.log"
  nsenter --target "$(<"$LAB/$cluster/$node/init.pid")" --mount --pid --net \
    ctr --namespace k8s.io images import - <"$archive" >/dev/null
}

load_into_real_nodes() {
  local cluster node
  for cluster in "${CLUSTERS[@]}"; do
    for node in ${CLUSTER_NODES[$cluster]}; do import_image "$cluster" "$node" "$1"; done
  done
}
