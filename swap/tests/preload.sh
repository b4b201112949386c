#!/usr/bin/env bash
# preload.sh BACKEND LIBRARY SOLVER: what someone who preloads the swap sees of it, and what it exports.
set -euo pipefail
export LC_ALL=C
library=$2 solver=$3 here=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
  printf '%s\n' "$1. Standard error was:" "$said"
  exit 1
}

# run OUTPUT LINES [VARIABLE=VALUE]... COMMAND...: it succeeds, prints OUTPUT, and says LINES lines, kept in $said.
run() {
  local output
  output=$(env "LD_PRELOAD=$library" "${@:3}" 2>"$work/said")
  said=$(<"$work/said")
  [[ $output == "$1" && $(wc -l <"$work/said") == "$2" ]] || fail "${*:3} printed '$output'"
}

says() { grep -qP -- "$1" <<<"$said" || fail "nothing matches $1"; }

run 4950 0 "$solver"
run 4950 0 FVM_REPORT=0 "$solver"
run 4950 4 'FVM_REPORT= 1' "$solver"
says '^fvm: waits of cudart_solver '
line=$(grep -n 'return cudaMemcpy' "$here/solver.c" | cut -d: -f1)
says "% +100 +[5-9]\d  cudaMemcpy +cudart_solver\+0x\w+  fetch_residual at solver\.c:$line$"
says '% +1 +0  cudaDeviceSynchronize  cudart_solver\+0x\w+  main '

# A mistyped setting warns once.
run 4950 1 FVM_REPORT=yes "$solver"
says 'FVM_REPORT is "yes": use 0 or 1'
run 4950 1 FVM_UPLOADS=later "$solver"
says 'FVM_UPLOADS is "later": use wait or nowait'
run 4950 1 FVM_WAIT=soon "$solver"
says 'FVM_WAIT is "soon"'

# A program with no runtime comes to no harm, and the report says so.
run hello 0 FVM_WAIT=soon sh -c 'echo hello'
run hello 1 FVM_REPORT=1 bash -c 'echo hello'
says '^fvm: no call of bash .* reached'

# Nor does one whose swap has lost libfvm.
cp "$library" "$work"
run 4950 1 "LD_PRELOAD=$work/libfvm_cudart.so" "$solver"
says 'keep it beside'

wrapped=$(grep -oP '^WRAP\(\K\w+' "$here/../wrap.c")
declared=$(grep -oP '^\w.*\b\Kfvm_cudart_\w+(?=\()' "$here/../include/fvm_cudart.h")
diff <(sort <<<"$wrapped"$'\n'"$declared") <(nm --dynamic --defined-only --format=posix "$library" | cut -d' ' -f1 | sort)
