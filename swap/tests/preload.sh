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
run 4950 6 'FVM_REPORT= 1' "$solver"
says '^fvm: waits of cudart_solver '
line=$(grep -n 'return cudaMemcpy' "$here/solver.c" | cut -d: -f1)
says "% +100 +100  cudaMemcpy +solver\.c:$line  fetch_residual \(cudart_solver\+0x\w+\)$"
says '^Outside the loop .* cudaDeviceSynchronize at solver'

# The swap reaches the runtimes of CUDA 11.3 to 13, and can be turned off.
for version in 11030 13000; do
  run 4950 6 FVM_REPORT=yes MOCK_RUNTIME_VERSION=$version "$solver"
  says '% +100 +100  cudaMemcpy '
  says ' cudaDeviceSynchronize '
done
run 4950 6 FVM_REPORT=1 FVM_SWAP=0 "$solver"
says '% +100 +0  cudaMemcpy '

# It finds libfvm when it is preloaded through a symbolic link in another folder, or by a relative path.
mkdir "$work/elsewhere"
ln -s "$library" "$work/elsewhere/swap.so"
(cd "$work" && run 4950 6 FVM_REPORT=1 LD_PRELOAD=elsewhere/swap.so "$solver" && says '% +100 +100  cudaMemcpy ')

# Another library that overrides dlsym sees the look-ups too, before the swap or behind it, and its RTLD_NEXT works.
cc -shared -fPIC -o "$work/tool.so" "$here/tool.c" -ldl
for order in "$work/tool.so:$library" "$library:$work/tool.so"; do
  run 4950 7 FVM_REPORT=1 "LD_PRELOAD=$order" "$solver"
  says '% +100 +100  cudaMemcpy '
  says "^the tool saw the driver's look-up, and printf$"
done

# Under Nsight Compute, whose library has this name, the swap stands aside.
cc -shared -o "$work/libcuda-injection.so" -xc /dev/null
run 4950 0 FVM_REPORT=1 "LD_PRELOAD=$library:$work/libcuda-injection.so" "$solver"

# A mistyped setting warns once.
run 4950 1 FVM_REPORT=maybe "$solver"
says 'FVM_REPORT is "maybe": use 1 or 0'
run 4950 1 FVM_UPLOADS=later "$solver"
says 'FVM_UPLOADS is "later": use wait or nowait'
run 4950 1 FVM_WAIT=soon "$solver"
says 'FVM_WAIT is "soon"'

# A program that never uses CUDA comes to no harm, and says nothing.
run hello 0 FVM_WAIT=soon FVM_LAZY_SYNCS=perhaps sh -c 'echo hello'
run hello 0 FVM_REPORT=1 FVM_LAZY_SYNCS=1 bash -c 'hostname >/dev/null; echo hello'

# Nor does a library whose variables have the names of functions in libc.
cc -xc -shared -fPIC -w -o "$work/variables.so" - <<<'
  int signal, sigset, times, ftime;
  __attribute__((constructor)) void count(void) { signal++, sigset++, times++, ftime++; }'
cc -xc -o "$work/variables" - -xnone -Wl,--no-as-needed "$work/variables.so" <<<'int main(void) {}'
run '' 0 "$work/variables"

# Nor does a program whose swap has lost libfvm.
cp "$library" "$work"
run 4950 1 "LD_PRELOAD=$work/libfvm_cudart.so" "$solver"
says 'keep it beside'

# It exports what its header declares, some functions of libc, and no name of CUDA's. Nsight Compute would
# break if `dlopen` were among them.
overridden=(__asan_default_options __cxa_finalize __gmon_start__ dlsym exit _Exit _exit quick_exit
  exec{l,le,lp,v,ve,veat,vp,vpe} fexecve clock clock_gettime getrusage gettimeofday time timespec_get
  sigprocmask sighold sigrelse sigblock sigsetmask pthread_sigmask setjmp _setjmp __sigsetjmp getcontext
  sigaction sysv_signal __sysv_signal pthread_create thrd_create)
declared=$(grep -oP '^\w.*\b\Kfvm_cudart_\w+(?=\()' "$here/../include/fvm_cudart.h")
diff <(printf '%s\n' "${overridden[@]}" "$declared" | sort) <(nm --dynamic --defined-only --format=posix "$library" | cut -d' ' -f1 | sort)
