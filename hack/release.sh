#!/usr/bin/env bash
# Builds a release archive: the static binary, the image, the packaged charts, the examples and the manual.
set -euo pipefail
# shellcheck source=hack/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/tools.sh"
# shellcheck source=hack/lib/archive.sh
source "$KUBEOCEAN_ROOT/hack/lib/archive.sh"

case $#:${1:-} in
  0: | 1:[!-]*) ;;
  *) echo "usage: hack/release.sh [FOLDER]   (default: cargo's target folder; prints the archive's path)" >&2 && exit 2 ;;
esac

folder=${1:-$CARGO_TARGET}
name=kubeocean-$(workspace_version)-linux-$(image_architecture)
need_tools control-plane
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/$name
mkdir -p "$root/charts" "$folder"

image=$("$KUBEOCEAN_ROOT/hack/image.sh" "$root/kubeocean-image.tar")
# The archive gets the same binary that the image runs.
unpack_image "$image" "$root"
helm package --destination "$root/charts" "$KUBEOCEAN_ROOT"/charts/* >/dev/null
cp -r "$KUBEOCEAN_ROOT"/{LICENSE,README.md,docs,examples} "$root"
install -D "$KUBEOCEAN_ROOT/hack/kubeconfig.sh" "$root/hack/kubeconfig.sh"
chmod 755 "$root"
tar -czf "$folder/$name.tar.gz" --owner 0 --group 0 -C "$scratch" "$name"
echo "$folder/$name.tar.gz"
