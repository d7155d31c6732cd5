# shellcheck shell=bash
# Simulated nodes: one kubeocean-simulator per cluster plays all of its kubelets.

# start_simulated_nodes CLUSTER, in the cluster's folder.
start_simulated_nodes() {
  local cluster=$1 node nodes=() names=()
  for node in ${CLUSTER_NODES[$cluster]}; do
    nodes+=(--node "$node=$(address_of "$node")")
    names+=("IP:$(address_of "$node")" "DNS:$node")
  done
  issue_serving_certificate kubelets "$(comma_separated "${names[@]}")"
  start_on_host "$cluster" "$cluster-simulator" "$KUBEOCEAN_SIMULATOR" "${nodes[@]}" \
    --kubeconfig admin.kubeconfig --ca ca.crt --certificate kubelets.crt --key kubelets.key \
    --pod-network "127.$((${NET#*.} + 1 + ${CLUSTER_NUMBER[$cluster]})).0.0" \
    --programs "$LAB/programs" --pods "$LAB/$cluster/pods"
}

# Takes each image's entry point out of the archive. The simulator finds it under the image's name, with % for /.
load_into_simulators() {
  local archive=$1 unpacked=$LAB/programs/.unpacked config layers tags entry_point layer tag
  mkdir -p "$LAB/programs"
  while read -r config layers tags; do
    entry_point=$(tar -xOf "$archive" "$config" | jq -r '.config.Entrypoint[0] // ""')
    if [[ -z $entry_point ]]; then
      progress "$tags has no entry point, so its containers stay simulated"
      continue
    fi
    rm -rf "$unpacked" && mkdir "$unpacked"
    for layer in ${layers//,/ }; do tar -xOf "$archive" "$layer" | tar -x --no-same-owner -C "$unpacked"; done
    [[ -f $unpacked/$entry_point ]] || die "$tags lacks its entry point $entry_point"
    for tag in $tags; do ln -f "$unpacked/$entry_point" "$LAB/programs/${tag//\//%}"; done
    rm -rf "$unpacked"
  done < <(tar -xOf "$archive" manifest.json | jq -r '.[] | [.Config, (.Layers | join(",")), .RepoTags[]?] | join(" ")')
}
