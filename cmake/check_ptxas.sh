#!/bin/sh
# check_ptxas.sh warn|fail COMMAND...
# Runs a CUDA compile that has -Xptxas=-v. ptxas reports serialized wgmmas (C75xx) and spills only as
# information, although either can halve the speed, so this picks them out and hides the rest.
verdict=$1
shift
report=$("$@" 2>&1)
status=$?
if [ "$status" -ne 0 ]; then
  printf '%s\n' "$report" >&2
  exit "$status"
fi
printf '%s\n' "$report" | grep -E 'warning' >&2
if printf '%s\n' "$report" | grep -B1 -E '\(C75[0-9]+\)|[1-9][0-9]* bytes (stack frame|spill)' >&2; then
  echo "lowmm: ptxas serialized a Hopper kernel or gave it local memory, which makes it slower." >&2
  [ "$verdict" = warn ]
fi
