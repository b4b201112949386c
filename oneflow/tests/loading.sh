#!/usr/bin/env bash
# loading.sh SHIM TEST_PROGRAM [COMMAND]: the shim costs nothing without OneFlow, and works however it was loaded.
set -euo pipefail
export LC_ALL=C
shim=$1 program=$2 fvm=${3:-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
  echo "$shim $1" >&2
  exit 1
}

# A preloaded library overrides whatever it exports.
exported=$(nm --dynamic --defined-only --demangle "$shim" | grep -oP ' [A-Za-z] \K[^(]+' | sort | xargs)
[[ $exported == "oneflow::SpinCounter::WaitUntilCntEqualZero oneflow::SyncAutoMemcpy" ]] || fail "exports $exported"

# With LD_BIND_NOW, a symbol of the C++ library would stop the program.
LD_BIND_NOW=1 LD_PRELOAD=$shim cat /proc/self/maps >maps 2>said
grep -q libfvm_oneflow maps || fail "was not loaded"
if grep -E 'libstdc\+\+|libgcc_s|libfvm\.so' maps; then fail "brings those into a program without OneFlow"; fi
[[ ! -s said ]] || fail "says this to a program without OneFlow: $(<said)"

ln -s "$shim" link.so
LD_PRELOAD=./link.so "$program" --cpu the_shim_finds_libfvm_after_the_program_has_changed_its_folder

cp "$shim" alone.so
LD_PRELOAD=./alone.so SHIM_IS_ALONE=1 "$program" --cpu without_libfvm_oneflow_runs_unchanged_and_is_told_once

if [[ $fvm ]]; then
  "$fvm" run "$program" --cpu the_supported_version_is_hooked_in_silence
  "$fvm" run "$program" --standin a_read_sees_the_kernel_before_it_without_a_stream_sync
fi
