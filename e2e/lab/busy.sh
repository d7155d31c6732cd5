# shellcheck shell=bash
# What `up --busy` adds: the things that clusters in use have. These functions run in a cluster's folder.

BUSY_FILES=$LAB_SCRIPTS/busy
WEBHOOK_PORT=8443

# kubeadm's guide to high availability has these timeouts.
start_load_balancer() {
  cat >haproxy.cfg <<CONF
global
  maxconn 2000
  nbthread 1
  log stdout format raw local0
defaults
  mode tcp
  log global
  option tcplog
  option dontlog-normal
  timeout connect 5s
  timeout client 20s
  timeout server 20s
listen api
  bind $(address_of "$1"):$(api_port)
  server api $(api_listen_address "$1"):$(api_port)
CONF
  start_on_host "$1" "$1-balancer" haproxy -db -f haproxy.cfg
}

# The API server shows this certificate to the servers that extend it, such as metrics-server.
create_front_proxy_credentials() (
  mkdir front-proxy
  cd front-proxy || exit
  create_authority front-proxy
  issue_client_certificate client /CN=front-proxy-client
)

# Prints one flag on each line.
busy_api_flags() {
  printf '%s\n' "--admission-control-config-file=$BUSY_FILES/admission.yaml" \
    --proxy-client-cert-file=front-proxy/client.crt --proxy-client-key-file=front-proxy/client.key \
    --requestheader-client-ca-file=front-proxy/ca.crt --requestheader-allowed-names=front-proxy-client \
    --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group \
    --requestheader-extra-headers-prefix=X-Remote-Extra- --enable-aggregator-routing
}

# A real node's pod range is fixed by the lab's routes, so the allocator must find it taken before the kubelet registers.
reserve_pod_ranges() {
  local node
  for node in ${CLUSTER_NODES[$1]}; do
    cluster_kubectl "$1" create --filename - >/dev/null <<YAML
apiVersion: v1
kind: Node
metadata: {name: $node}
spec: {podCIDR: $(pod_range_of "$node")}
YAML
  done
}

start_admission() {
  local cluster=$1 address
  address=$(address_of "$cluster"):$WEBHOOK_PORT
  start_on_host "$cluster" "$cluster-admission" "$KUBEOCEAN_SIMULATOR" admission --listen "$address" \
    --kubeconfig local.kubeconfig --certificate api.crt --key api.key --namespace kubeocean-worker \
    --limit-range "$BUSY_FILES/limit-range.yaml" --quota "$BUSY_FILES/quota.yaml"
  wait_for_cluster "$cluster" "the webhook" grep -q listening "$LAB/logs/$cluster-admission.log"
  cluster_kubectl "$cluster" create --filename - >/dev/null <<YAML
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: owner-sidecar}
webhooks:
- name: sidecar.example.com
  clientConfig: {url: "https://$address/", caBundle: $(base64 -w0 ca.crt)}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kubeocean-worker}}
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
  sideEffects: None
  admissionReviewVersions: [v1]
YAML
}

start_add_ons() {
  local cluster=$1 files=(--filename "$BUSY_FILES/add-ons.yaml")
  cluster_kubectl "$cluster" create --filename "$BUSY_FILES/critical-pods.yaml" "${files[@]}" >/dev/null
  if [[ $cluster == computing ]]; then
    files+=(--filename "$BUSY_FILES/log-shipper.yaml")
    cluster_kubectl "$cluster" create namespace logging
    cluster_kubectl "$cluster" create --filename "$BUSY_FILES/log-shipper.yaml"
    cluster_kubectl "$cluster" --namespace kube-system scale deployment cluster-addon --replicas 3
  fi >/dev/null
  wait_for_cluster "$cluster" "the add-ons" cluster_kubectl "$cluster" rollout status "${files[@]}" --timeout 8s
}

put_to_use() {
  [[ $1 == computing ]] || start_admission "$1"
  start_add_ons "$1"
}
