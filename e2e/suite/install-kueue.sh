#!/usr/bin/env bash
# Installs the real Kueue in the computing cluster of a busy lab, with its own chart and the example's values.
# Kueue listens on all interfaces, so it runs as a pod, which has a network of its own.
set -euo pipefail
# shellcheck source=hack/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../hack/tools.sh"
# shellcheck source=hack/lib/archive.sh
source "$KUBEOCEAN_ROOT/hack/lib/archive.sh"
cd "$KUBEOCEAN_ROOT"
need_tools control-plane kueue

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
install -D "$(command -v kueue)" "$scratch/root/manager"
write_image_archive "$scratch/image.tar" "$scratch/root" '{"User":"65532:65532"}' localhost/kueue:lab
e2e/lab/lab.sh load "$scratch/image.tar"

manager=controllerManager.manager
helm --kubeconfig "${KUBEOCEAN_LAB:?}/computing/admin.kubeconfig" upgrade --install kueue "$TOOLS/kueue-$KUEUE_VERSION/kueue" \
  --namespace kueue-system --create-namespace --values examples/kueue/values.yaml \
  --set "$manager.image.repository=localhost/kueue,$manager.image.tag=lab,$manager.image.pullPolicy=Never" \
  --set "$manager.resources.requests.cpu=100m" \
  --set controllerManager.livenessProbe.timeoutSeconds=15,controllerManager.readinessProbe.timeoutSeconds=15
