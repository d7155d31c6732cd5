# shellcheck shell=bash disable=SC2034 # the other files read these variables
# What a lab consists of, and where each part is.

LAB=$(realpath -m "${KUBEOCEAN_LAB:-$KUBEOCEAN_CACHE/lab}")
export KUBEOCEAN_LAB=$LAB
# Holds the process that made the lab. Only a folder with this file is ever deleted.
LAB_MARKER=$LAB/.kubeocean-lab

ALL_CLUSTERS=(computing worker worker2)
declare -A CLUSTER_NUMBER=([computing]=0 [worker]=1 [worker2]=2)
declare -A CLUSTER_NODES=([computing]=cnode [worker]="node1 node2" [worker2]=node3)
# Host N has the address NET.0.N. The computing cluster's control plane shares its host with cnode.
declare -A HOST_NUMBER=([computing]=10 [cnode]=10 [worker]=20 [node1]=21 [node2]=22 [worker2]=30 [node3]=31)

# Sets MODE (real or simulated), NET (the first two bytes of every address), CLUSTERS and TRAITS.
read_settings() {
  [[ -e $LAB_MARKER && -e $LAB/net ]] || die "there is no lab in $LAB: start one with 'e2e/lab/lab.sh up'"
  MODE=$(<"$LAB/mode")
  NET=$(<"$LAB/net")
  KUBERNETES_VERSION=$(<"$LAB/kubernetes-version")
  WORKER_KUBERNETES_VERSION=$(<"$LAB/worker-kubernetes-version")
  read -ra CLUSTERS <"$LAB/clusters"
  read -ra TRAITS <"$LAB/traits"
}

# lab_is busy|audit|policies|prefer-ip: whether `up` had that option.
lab_is() { [[ " ${TRAITS[*]} " == *" $1 "* ]]; }

# Prints PATH if that is a folder, or else its nearest ancestor that exists.
nearest_folder() {
  local folder=$1
  until [[ -d $folder ]]; do folder=$(dirname "$folder"); done
  echo "$folder"
}

address_of() { echo "$NET.0.${HOST_NUMBER[$1]}"; }

# On loopback the usual port may be taken by a cluster that listens on every address.
api_port() { if [[ $MODE == real ]]; then echo 6443; else echo 7443; fi; }

api_server_url() { echo "https://$(address_of "$1"):$(api_port)"; }

# In a busy lab the load balancer has the cluster's address, and the API server is behind it on loopback.
api_listen_address() {
  if lab_is busy; then echo "127.${NET#*.}.1.${HOST_NUMBER[$1]}"; else address_of "$1"; fi
}

# The range from which a busy cluster gives each node a /24. It holds those of its real nodes, and has eight in all.
cluster_pod_range() { echo "$(routed_net).$((8 + 8 * ${CLUSTER_NUMBER[$1]})).0/21"; }

# The first two bytes of the ranges that only real nodes route.
routed_net() { if [[ $MODE == real ]]; then echo "$NET"; else echo 10.96; fi; }

# The first three bytes of a cluster's Service range. Busy clusters all have the same.
service_prefix() {
  local number=${CLUSTER_NUMBER[$1]}
  if lab_is busy; then number=0; fi
  echo "$(routed_net).$((200 + number))"
}

cluster_kubectl() {
  HTTPS_PROXY='' https_proxy='' kubectl --kubeconfig "$LAB/$1/admin.kubeconfig" --cache-dir "$LAB/$1/kubectl-cache" \
    --request-timeout 10s "${@:2}"
}
