#!/usr/bin/env bash
# capped.sh COMMAND...: runs COMMAND within the caps that cap_part wrote to the current folder.
set -euo pipefail
# shellcheck source=e2e/lab/cgroups.sh
source "$(dirname "${BASH_SOURCE[0]}")/cgroups.sh"

# lower_limit OPTION VALUE: a resource limit that is already lower stays.
lower_limit() { [[ $(ulimit "$1") != unlimited && $(ulimit "$1") -le $2 ]] || ulimit "$1" "$2"; }

if [[ -e cgroups ]]; then
  join_cgroups
else
  read -r memory_mib processes <rlimits
  lower_limit -d $((memory_mib * 1024))
  lower_limit -u "$processes"
fi
raise_oom_score
exec "$@"
