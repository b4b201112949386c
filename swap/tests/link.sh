#!/usr/bin/env bash
# link.sh BACKEND LIB RUNTIME...: programs that are built with the flags file, bundled, or built with a sanitizer.
# LIB is the folder of fvm's libraries, and RUNTIME the archives of a static CUDA runtime.
set -euo pipefail
lib=$2 here=$(dirname "$0")
runtime=("${@:3}" -ldl -pthread)
read -ra flags <"$lib/fvm_cudart.flags"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# makes_reads COUNT COMMAND...: the solver prints its sum, and fvm has made that many of its 100 copies.
makes_reads() {
  [[ $(FVM_REPORT=1 "${@:2}" 2>"$work/report") == 4950 ]] && grep -qE "% +100 +$1  cudaMemcpy " "$work/report" && return
  echo "${*:2} did not make $1 reads:" && cat "$work/report" && exit 1
}

# The flags come before the objects, as LDFLAGS do, and the linker drops what is not needed, as Ubuntu's does.
cc -Wl,--as-needed "${flags[@]}" "-L$lib" "-I$here/mock" "$here/solver.c" "${runtime[@]}" -o "$work/solver"
makes_reads 100 env "LD_LIBRARY_PATH=$lib:$LD_LIBRARY_PATH" "$work/solver"
makes_reads 0 env "LD_LIBRARY_PATH=$lib:$LD_LIBRARY_PATH" FVM_SWAP=0 "$work/solver"

# A bundle of what ldd names is enough.
mkdir "$work/bundle"
LD_LIBRARY_PATH=$lib ldd "$work/solver" | awk '/libfvm/ { print $3 }' | xargs cp -t "$work/bundle"
makes_reads 100 env "LD_LIBRARY_PATH=$work/bundle:$LD_LIBRARY_PATH" "$work/solver"

# The stand-in driver keeps some memory for good, and its threads are not instrumented.
export ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=report_bugs=0
for sanitizer in address thread; do
  # Some kernels lay a process out in a way that the compiler's sanitizer cannot work with.
  run=(setarch --addr-no-randomize env)
  "${run[@]}" true 2>/dev/null || run=(env)
  if ! cc "-fsanitize=$sanitizer" "-I$here/mock" "$here/solver.c" "${runtime[@]}" -o "$work/$sanitizer" ||
    ! "${run[@]}" "$work/$sanitizer" >/dev/null; then
    echo "skipped: the C compiler's $sanitizer sanitizer does not work here" && exit 77
  fi
  makes_reads 100 "${run[@]}" "LD_PRELOAD=$lib/libfvm_cudart.so" "$work/$sanitizer"
done
