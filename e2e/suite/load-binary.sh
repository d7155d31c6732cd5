#!/usr/bin/env bash
# Gives the running simulated lab a kubeocean binary as an image. It need not be static: simulated nodes run it on the host.
#
#   load-binary.sh BINARY NAME:TAG...
set -euo pipefail
# shellcheck source=hack/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../hack/lib/common.sh"
# shellcheck source=hack/lib/archive.sh
source "$KUBEOCEAN_ROOT/hack/lib/archive.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
install -D "$1" "$scratch/root/kubeocean"
write_image_archive "$scratch/image.tar" "$scratch/root" '{"Entrypoint":["/kubeocean"]}' "${@:2}"
"$KUBEOCEAN_ROOT/e2e/lab/lab.sh" load "$scratch/image.tar"
