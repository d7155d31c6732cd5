# shellcheck shell=bash
# Real nodes: containerd, a kubelet and kube-proxy in namespaces of their own.

# No namespace confines these capabilities: loading modules, loading another kernel, the clock, and raw device access.
DROP_CAPABILITIES=(setpriv --bounding-set '-sys_module,-sys_boot,-sys_time,-sys_rawio')

# Prints why real nodes cannot run on this host, if they cannot.
node_obstacle() {
  local program
  ((EUID == 0)) || { echo "they need root" && return; }
  for program in unshare nsenter findmnt setpriv; do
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
  if [[ $(stat -f -c %T "$(nearest_folder "$LAB")") == overlayfs ]]; then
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
  # No pod gets a lower OOM score than containerd's own, which is above the host's processes.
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
# The default of -999 would have the host kill its own processes first.
oomScoreAdj: $OOM_SCORE_ADJ
# The disk is the host's, so percentages say nothing about the lab. Pods are evicted just before it is full.
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 512Mi, imagefs.available: 512Mi}
YAML
}

# start_node_init NODE NAME LOG_PREFIX, in the folder of a node or bare host: starts its first process as the group NAME.
start_node_init() {
  local cgroup
  # A host that boots again starts with empty cgroups, as a real one does.
  if [[ -e cgroups ]]; then
    while read -r cgroup; do wait_until 30 "$cgroup to empty" remove_cgroup_tree "$cgroup"; done <cgroups
  fi
  cap_part "$1" node
  start_in_network "$1" "$2" "${DROP_CAPABILITIES[@]}" unshare --mount --pid --uts --ipc --fork --kill-child \
    bash "$LAB_SCRIPTS/node-init.sh" "$1" "$(address_of "$1")" "$3"
}

# enter_node NAME FOLDER COMMAND...: runs COMMAND in the namespaces and cgroups of the node that is the group NAME.
enter_node() (
  local name=$1 leader init
  cd "$2" || exit
  is_running "$name" || die "${2##*/} is not running: see $LAB/logs/$name.log"
  read -r leader _ <"$LAB/processes/$name"
  init=$(<init.pid)
  # An earlier boot's PID may be a process of the host by now, and COMMAND would then run on the host itself.
  [[ $(process_group_of "$init") == "$leader" ]] || die "${2##*/} has not started yet"
  exec bash "$LAB_SCRIPTS/capped.sh" "${DROP_CAPABILITIES[@]}" \
    nsenter --target "$init" --mount --pid --net --uts --ipc --cgroup "${@:3}"
)

# start_node CLUSTER NODE, in the cluster's folder.
start_node() (
  local cluster=$1 node=$2 address
  address=$(address_of "$node")
  issue_kubeconfig "$cluster" "$node" "/O=system:nodes/CN=system:node:$node"
  issue_serving_certificate "$node-serving" "IP:$address,DNS:$node"
  mkdir "$node"
  cd "$node" || exit
  write_node_settings "$node" "$cluster"
  if lab_is policies; then echo "$(service_prefix "$cluster").0/24" >service-range; fi
  start_node_init "$node" "$cluster-$node" "$LAB/logs/$cluster-$node"
)

start_real_nodes() {
  local node
  if lab_is busy; then reserve_pod_ranges "$1"; fi
  for node in ${CLUSTER_NODES[$1]}; do start_node "$1" "$node"; done
}

load_into_real_nodes() {
  local cluster node
  for cluster in "${CLUSTERS[@]}"; do
    for node in ${CLUSTER_NODES[$cluster]}; do
      enter_node "$cluster-$node" "$LAB/$cluster/$node" ctr --namespace k8s.io images import - <"$1" >/dev/null
    done
  done
}
