# shellcheck shell=bash
# CoreDNS for the computing cluster, beside its API server. It forwards nothing, and knows one outside name. The workers
# have no DNS, so a name that resolves in a leased pod was resolved here.

# start_dns CLUSTER, in the cluster's folder.
start_dns() {
  local cluster=$1 address name=kube-dns
  address=$(address_of "$cluster")
  if lab_is busy; then
    # Kubespray's name for it, which kubeocean's chart has to be told.
    name=coredns
    echo "dnsService: kube-system/$name" >values.yaml
  fi
  cat >Corefile <<COREFILE
cluster.local in-addr.arpa {
  bind $address
  kubernetes cluster.local in-addr.arpa {
    kubeconfig local.kubeconfig
    ttl 0
  }
}
example.com {
  bind $address
  hosts /dev/null {
    192.0.2.80 www.example.com
  }
}
COREFILE
  start_on_host "$cluster" "$cluster-dns" coredns -conf Corefile
  cluster_kubectl "$cluster" --namespace kube-system create --filename - >/dev/null <<YAML
apiVersion: v1
kind: Service
metadata: {name: $name, labels: {k8s-app: kube-dns}}
spec:
  clusterIP: $(service_prefix "$cluster").10
  ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: $name, labels: {kubernetes.io/service-name: $name}}
addressType: IPv4
endpoints: [{addresses: [$address]}]
ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}]
YAML
}
