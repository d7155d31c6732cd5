# shellcheck shell=bash
# CoreDNS for the computing cluster, beside its API server. It forwards nothing. The workers have no DNS, so a name
# that resolves in a leased pod was resolved here.

# start_dns CLUSTER, in the cluster's folder.
start_dns() {
  local cluster=$1 address
  address=$(address_of "$cluster")
  cat >Corefile <<COREFILE
cluster.local {
  bind $address
  kubernetes cluster.local {
    kubeconfig admin.kubeconfig
    ttl 0
  }
}
COREFILE
  start_on_host "$cluster" "$cluster-dns" coredns -conf Corefile
  cluster_kubectl "$cluster" --namespace kube-system create --filename - >/dev/null <<YAML
apiVersion: v1
kind: Service
metadata: {name: kube-dns}
spec:
  clusterIP: $(service_prefix "$cluster").10
  ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: kube-dns, labels: {kubernetes.io/service-name: kube-dns}}
addressType: IPv4
endpoints: [{addresses: [$address]}]
ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}]
YAML
}
