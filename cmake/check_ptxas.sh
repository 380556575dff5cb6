#!/bin/sh
# check_ptxas.sh nothing|serial|all COMMAND...
# Runs a CUDA compile that has -Xptxas=-v. ptxas reports serialized wgmmas (C75xx) and spills only as
# information, although either can halve the speed, so this picks them out and hides the rest.
# The first argument says which of them fail the compile.
fails_on=$1
shift
report=$("$@" 2>&1)
status=$?
if [ "$status" -ne 0 ]; then
  printf '%s\n' "$report" >&2
  exit "$status"
fi
printf '%s\n' "$report" | grep -E 'warning' >&2
if printf '%s\n' "$report" | grep -E '\(C75[0-9]+\)' >&2; then
  echo "lowmm: ptxas serialized a Hopper kernel, which makes it slower." >&2
  [ "$fails_on" = nothing ] || status=1
fi
if printf '%s\n' "$report" | grep -B1 -E '[1-9][0-9]* bytes (stack frame|spill)' >&2; then
  echo "lowmm: ptxas gave a Hopper kernel local memory, which can make it slower." >&2
  [ "$fails_on" != all ] || status=1
fi
exit "$status"
