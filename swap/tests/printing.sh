#!/usr/bin/env bash
# printing.sh BACKEND LIBRARY PROGRAM: under the swap, every line that a kernel prints comes out before the host's own.
set -uo pipefail
ulimit -c 0

for way in flood abort _exit; do
  stock=$("$3" $way)
  (($? != 77)) || exit 77
  swapped=$(LD_PRELOAD=$2 "$3" $way)
  echo "$way: $(wc -l <<<"$stock") lines, and $(wc -l <<<"$swapped") under the swap"
  # The threads of one kernel print in any order.
  [[ $swapped == line*"the host's own message" && $(sort <<<"$swapped") == "$(sort <<<"$stock")" ]] || exit 1
done
