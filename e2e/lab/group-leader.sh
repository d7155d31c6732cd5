#!/usr/bin/env bash
# group-leader.sh RECORD COMMAND...: leads the process group of COMMAND, and notes its exit status.
# A group never outlives its leader, so the leader's identity is enough to tell that the group is still the lab's.

record=$1
shift
# The shell's own reports, such as "Terminated", are not COMMAND's output.
exec 9>&2 2>/dev/null
trap : TERM

# If the lab's folder is deleted by hand, nothing else could find this group again.
(
  while [[ -e $record ]]; do sleep 1; done
  kill -KILL -- -$$
) &

"$@" 2>&9 9>&-
echo $? >"$record.status"
kill -KILL -- -$$
