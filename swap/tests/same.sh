#!/usr/bin/env bash
# same.sh BACKEND STOCK SWAPPED SEED...: the two print the same for each seed, and fvm did read for the second.
# SWAPPED is a program that is linked with the swap, or the library to preload into STOCK.
set -euo pipefail
stock=$2 swapped=("$3")
[[ $3 != *.so ]] || swapped=(env "LD_PRELOAD=$3" "$stock")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for seed in "${@:4}"; do
  "$stock" "$seed" >"$work/stock"
  FVM_REPORT=1 "${swapped[@]}" "$seed" >"$work/swapped" 2>"$work/report" || { cat "$work/report" && exit 1; }
  reads=$(awk '$5 ~ /^cu/ { reads += $4 } END { print reads + 0 }' "$work/report")
  echo "seed $seed: $(wc -l <"$work/stock") lines, $reads reads"
  diff "$work/stock" "$work/swapped" | head -20
  ((reads >= 50)) || { cat "$work/report" && exit 1; }
done
