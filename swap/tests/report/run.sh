#!/usr/bin/env bash
# run.sh BACKEND FVM PROGRAM: the report of a native program, through the command's options.
set -euo pipefail
fvm=$2 program=$3 source=$(dirname "$0")/program.cpp
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
  printf '%s\n' "$1. Standard error was:" "$said"
  exit 1
}

# run STATUS ARGUMENT...: `fvm run` ends with STATUS. What it said is kept in $said.
run() {
  local status=0
  "$fvm" run "${@:2}" >output 2>said || status=$?
  said=$(<said)
  ((status == $1)) || fail "${*:2} gave $status"
}

says() { grep -qP -- "$1" <<<"$said" || fail "nothing matches $1"; }
omits() { ! grep -qP -- "$1" <<<"$said" || fail "something matches $1"; }
line() { printf 'program.cpp:%s\\b' "$(grep -n "// $1$" "$source" | cut -d: -f1)"; }
field() { python3 -c "import json, sys; it = json.load(open(sys.argv[1])); assert $2, it" "$1"; }

# The verdict comes first. Rows are the loop's, and name the user's line, past a helper and past Thrust.
run 0 --report-file out.json "$program" loop
[[ $said == "fvm: waits of report_program (process "*"). A step of the loop takes "* ]] || fail "no verdict"
says "% +50 +0  cudaDeviceSynchronize +$(line first)  step "
says "% +50 +0  cudaDeviceSynchronize +$(line second)  step "
says "^ +in $(line helper)  check_errors$"
says "% +50 +0  thrust::transform +$(line algorithm)  step "
says "% +50 +50  cudaMemcpy +$(line read) "
says "% +50 +0  cudaMemcpy +$(line large) "
says "% +50 +0  cudaFree +$(line free) "
says "too large for a read"
says "^Outside the loop it waited .* cudaMemcpy at $(line once)\.$"
omits "with -g"
field out.json 'len(it["lines"]) == 7 and sum(row["loop_share"] is None for row in it["lines"]) == 1'
# The loop leaves out the 0.2 s of start-up. Up to 4 of its 50 steps are counted as if they had been like the others.
field out.json 'it["loop"]["seconds"] <= (it["lines"][0]["waited_seconds"] / it["lines"][0]["share"] - 0.2) * 50 / 46'

# Without debug information it names the function.
strip --strip-debug -o plain "$program"
run 0 --what-if ./plain loop
says "% +50 +50  cudaMemcpy +step \(plain\+0x\w+\)$"
says "% +50 +0  thrust::transform +step "
says "build the program with -g"
says "^--what-if measures gains only in PyTorch"

# A program keeps its lines if it is renamed while it runs.
cp "$program" first
run 0 --report ./first rename second
says "cudaMemcpy +$(line read) "

# A plugin's wait gets no line of another plugin that has been loaded in its place, even under the same name.
for function in call never_called; do
  mkdir $function
  echo "int $function(int (*sync)(void)) { return sync(); }" >$function.c
  cc -g -shared -fPIC -o $function/plugin.so $function.c
done
run 0 --report "$program" plugin call/plugin.so
says "call\.c:1  call "
run 0 --report "$program" plugin call/plugin.so never_called/plugin.so
says "plugin\.so\+0x"
omits never_called

# It says what lazy syncs could do, or why they could not, and puts none off.
run 0 --report "$program" syncs
says "lazy-syncs. could put off \d+ syncs, which took \d+% of the loop"
omits "fvm put off"
run 0 --report "$program" pinned
says "lazy syncs would never start because the program allocated pinned memory: cudaMallocHost at $(line pinned)"
omits "could put off"
run 0 --report "$program" managed
says "lazy syncs would never start because the program has managed memory"
omits "could put off"
run 0 --report "$program" thread
says "lazy syncs would never start because the program started a second thread: pthread_create at $(line thread)"
# Nor can they start where the swap cannot see threads start, as behind the libpthread of a glibc before 2.34.
cc -xc -shared -fPIC -o libpthread-old.so - -ldl <<<'
  #define _GNU_SOURCE
  #include <dlfcn.h>
  typedef int Start(void *, void *, void *, void *);
  int pthread_create(void *a, void *b, void *c, void *d) { return ((Start *)dlsym(RTLD_NEXT, __func__))(a, b, c, d); }'
# shellcheck disable=SC2016 # The inner shell expands them.
run 0 --report sh -c 'LD_PRELOAD=./libpthread-old.so:$LD_PRELOAD exec "$0" syncs' "$program"
says "lazy syncs would never start because the program started a second thread"
# Nor where it cannot see libraries load, as in a program that was built with -pg.
cc -xc -shared -fPIC -o gprof.so - <<<'void __gmon_start__(void) {}'
# shellcheck disable=SC2016 # The inner shell expands them.
run 0 --report sh -c 'LD_PRELOAD=./gprof.so:$LD_PRELOAD exec "$0" syncs' "$program"
says "lazy syncs would never start because fvm cannot see all calls of libc"
run 0 --report --lazy-syncs "$program" syncs
says "^Lazy syncs put off most syncs of the first row"
omits "Remove it"

# A report for some seconds comes while the program runs, and not again.
run 0 --report-for 0.2 --report-file=early.json "$program" until early.json
[[ $(grep -c 'fvm: waits of' said) == 1 ]] || fail "not one report"

run 0 --report "$program" memory
[[ $(<output) == flat ]] || fail "its memory grew with the calls"

# A child writes beside the launched process, which says that it has not waited itself.
run 0 --report=job.json bash -c '"$@"; RANK=3 "$@"; true' - "$program" loop
says "^fvm: bash \(process \d+\) did not wait"
[[ $(echo job*) =~ ^job.json\ job.pid[0-9]+.json\ job.rank3.json$ ]] || fail "the files are $(echo job*)"

# Options are understood as people type them, or refused in one line before the program starts.
HOME=$work run 0 --whatif --Report_File=~/home.json --report-for=60s true
says "never loaded a CUDA driver"
field home.json 'it["lines"] == [] and it["version"] == 1'
for words in "--report out.json" "--report=yes" "--what-if=1" "--report-for soon" "--report-for 0" "--report-for" \
  "--report-file absent/out.json" "--report-file ." "--report-file ./plain" "--report-file --report"; do
  read -ra options <<<"$words"
  run 125 "${options[@]}" echo ran
  [[ ! -s output && $(wc -l <said) == 1 ]] || fail "$words was not refused in one line"
done
