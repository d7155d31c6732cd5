#!/usr/bin/env bash
# Gives the running lab the images that the tests need: kubeocean's, and a busybox with kubectl.
set -euo pipefail
# shellcheck source=hack/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../hack/tools.sh"
# shellcheck source=hack/lib/archive.sh
source "$KUBEOCEAN_ROOT/hack/lib/archive.sh"
cd "$KUBEOCEAN_ROOT"
need_tools control-plane nodes

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/root/bin"
install "$(command -v busybox)" "$scratch/root/bin/sh"
install "$(command -v busybox)" "$scratch/root/bin/sleep"
install "$(command -v kubectl)" "$scratch/root/bin/kubectl"
# It needs no library, but may still ask for the loader.
for loader in /lib*/ld-linux*.so.*; do
  [[ ! -e $loader ]] || install -D "$loader" "$scratch/root$loader"
done
write_image_archive "$scratch/kubectl.tar" "$scratch/root" '{"Env":["PATH=/bin"]}' localhost/kubectl:lab
e2e/lab/lab.sh load "$scratch/kubectl.tar"
e2e/lab/lab.sh load "$(hack/image.sh "$scratch/kubeocean.tar")"
