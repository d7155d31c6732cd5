#!/usr/bin/env bash
# Writes the CRDs in crds/ and in the charts from the types in crates/api.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
KUBEOCEAN_GENERATE=1 cargo test --locked --workspace --test generated
