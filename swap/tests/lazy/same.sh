#!/usr/bin/env bash
# same.sh [--standin] FVM PERCENT PROGRAM [ARGUMENT]...
#
# Runs the program once for each argument, without fvm and with lazy syncs. Both runs must succeed and print the same,
# and at least that percentage of the program's syncs must have been put off.
set -euo pipefail
[[ $1 != --standin ]] || shift
fvm=$1 percent=$2 program=$3
shift 3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
  cat "$work/report"
  echo "$program $argument: $*"
  exit 1
}

for argument in "${@:-}"; do
  "$program" "$argument" >"$work/stock"
  FVM_REPORT=1 "$fvm" run --lazy-syncs "$program" "$argument" >"$work/lazy" 2>"$work/report" || fail "it failed"
  [[ -s $work/stock ]] || fail "it printed nothing"
  diff "$work/stock" "$work/lazy" || fail "its output differs"
  [[ $(<"$work/report") =~ put\ off\ ([0-9]+)\ of\ ([0-9]+)\ syncs ]] || fail "the report does not count lazy syncs"
  echo "$argument: ${BASH_REMATCH[0]}"
  ((100 * BASH_REMATCH[1] >= percent * BASH_REMATCH[2])) || fail "under $percent% of its syncs were put off"
done
