#!/usr/bin/env bash
# Gives the running lab a static program of a tool group as the image localhost/PROGRAM:lab.
#
#   load-program.sh GROUP PROGRAM
set -euo pipefail
# shellcheck source=hack/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../hack/tools.sh"
# shellcheck source=hack/lib/archive.sh
source "$KUBEOCEAN_ROOT/hack/lib/archive.sh"
need_tools "$1"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
install -D "$(command -v "$2")" "$scratch/root/$2"
write_image_archive "$scratch/image.tar" "$scratch/root" "{\"Entrypoint\":[\"/$2\"]}" "localhost/$2:lab"
"$KUBEOCEAN_ROOT/e2e/lab/lab.sh" load "$scratch/image.tar"
