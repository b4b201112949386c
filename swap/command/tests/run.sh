#!/usr/bin/env bash
# run.sh COMMAND VERSION
#
# Tests the fvm command as a user meets it. Each function whose name starts with test_ runs in an empty folder.
# shellcheck disable=SC2016 # The programs that are run expand their own variables.
# shellcheck disable=SC2329 # The tests are found by their names.
set -uo pipefail
fvm=$(realpath "$1") version=$2
lib=$(realpath "$(dirname "$fvm")/../lib")
swap=$lib/libfvm_cudart.so shim=$lib/libfvm_oneflow.so
preloaded=$swap
[[ ! -f $shim ]] || preloaded+=:$shim
unset LD_PRELOAD ASAN_OPTIONS "${!FVM_@}"
export LC_ALL=C

# equal EXPECTED ACTUAL
equal() { [[ $1 == "$2" ]] || { printf 'expected: %s\n     got: %s\n' "$1" "$2" && false; }; }

# fails STATUS TEXT COMMAND... expects that status, no output, and one line on standard error that contains the text.
fails() {
  local status=0
  "${@:3}" >out 2>err || status=$?
  equal "$1" "$status"
  equal "" "$(<out)"
  equal 1 "$(wc -l <err)"
  [[ $(<err) == "fvm: "*"$2"* ]] || equal "fvm: ... $2 ..." "$(<err)"
}

# install_in PREFIX
install_in() {
  install -D "$fvm" "$1/bin/fvm"
  mkdir -p "$1/lib"
  cp "$swap" "$lib/libfvm.so.1" "$1/lib"
}

test_the_swap_is_loaded_into_the_program_and_its_children_in_silence() {
  "$fvm" run grep -qF "$swap" /proc/self/maps >out 2>&1
  "$fvm" run sh -c 'cd / && sh -c "grep -qF \"$0\" /proc/self/maps"; exit $?' "$swap" >>out 2>&1
  equal "" "$(<out)"
}

test_the_program_has_the_commands_process() {
  "$fvm" run sh -c 'echo $$' >pid &
  wait
  equal $! "$(<pid)"
}

test_the_exit_status_and_a_fatal_signal_are_the_programs() {
  equal 42 "$("$fvm" run sh -c 'exit 42' || echo $?)"
  equal 143 "$("$fvm" run sh -c 'kill $$' || echo $?)"
}

test_the_arguments_and_the_input_are_the_programs() {
  local words=(--help -- "" "two words" --lazy-syncs $'\xff\n' '$HOME')
  cmp <(printf '<%s>' "${words[@]}") <("$fvm" run printf '<%s>' "${words[@]}")
  equal text "$(echo text | "$fvm" run cat)"
  equal cat "$("$fvm" run cat /proc/self/cmdline | tr '\0' '\n' | head -1)"
}

test_two_dashes_end_the_options() {
  printf '#!/bin/sh\necho ran "$@"\n' >--lazy-syncs
  chmod +x -- --lazy-syncs
  equal "ran -- x" "$(PATH=$PWD:$PATH "$fvm" run -- --lazy-syncs -- x)"
}

test_signal_dispositions_are_inherited() {
  local show=(grep -E '^Sig(Ign|Blk)' /proc/self/status) before
  before=$("${show[@]}")
  equal "$before" "$("$fvm" run "${show[@]}")"
  trap '' PIPE HUP
  equal "$("${show[@]}")" "$("$fvm" run "${show[@]}")"
}

test_closed_streams_stay_closed_and_no_file_is_left_open() {
  local list='for fd in 0 1 2 3 4 5 6 7 8; do test -e /proc/$$/fd/$fd && open="$open $fd"; done; echo $open >&9'
  equal "$(sh -c "$list" 9>&1)" "$("$fvm" run sh -c "$list" 9>&1)"
  equal "$(sh -c "$list" 9>&1 <&- >&- 2>&-)" "$("$fvm" run sh -c "$list" 9>&1 <&- >&- 2>&-)"
  equal 127 "$("$fvm" run ./missing 2>&- || echo $?)"
}

test_only_two_variables_change() {
  equal "A=1 ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD=$preloaded" \
    "$(env -i A=1 "$fvm" run "$(command -v env)" | sort | xargs -d '\n')"
}

test_the_swap_is_added_once_and_other_preloads_are_kept() {
  equal "$preloaded" "$("$fvm" run "$fvm" run printenv LD_PRELOAD)"
  equal "$preloaded" "$(LD_PRELOAD='' "$fvm" run printenv LD_PRELOAD)"
  equal "$preloaded:libm.so.6:librt.so.1" "$(LD_PRELOAD="libm.so.6 $swap:$shim:librt.so.1" "$fvm" run printenv LD_PRELOAD)"
  ln -s "$swap" link.so
  equal "$preloaded" "$(LD_PRELOAD=$PWD/link.so "$fvm" run printenv LD_PRELOAD)"
  install_in other
  equal "$preloaded" "$(other/bin/fvm run "$fvm" run printenv LD_PRELOAD)"
}

test_lazy_syncs_are_off_unless_asked_for() {
  equal off "$("$fvm" run sh -c 'echo ${FVM_LAZY_SYNCS-off}')"
  equal 1 "$("$fvm" run --lazy-syncs printenv FVM_LAZY_SYNCS)"
  equal 1 "$(FVM_LAZY_SYNCS=no "$fvm" run --lazy-syncs printenv FVM_LAZY_SYNCS)"
}

test_a_program_built_with_address_sanitizer_starts() {
  equal verify_asan_link_order=0:detect_leaks=0 \
    "$(ASAN_OPTIONS=detect_leaks=0 "$fvm" run "$fvm" run printenv ASAN_OPTIONS)"
  echo 'int main(void) { return 0; }' >empty.c
  export ASAN_OPTIONS=detect_leaks=0
  { "${CC:-cc}" -fsanitize=address empty.c && ./a.out; } || return 77
  "$fvm" run ./a.out
}

test_it_works_through_links_and_after_a_move() {
  install_in staged
  mv staged moved
  mkdir -p elsewhere/bin
  ln -s ../../moved/bin/fvm elsewhere/bin/first
  ln -s elsewhere/bin/first second
  equal "$PWD/moved/lib/libfvm_cudart.so" "$(./second run printenv LD_PRELOAD)"
  equal "$PWD/moved/lib/libfvm_cudart.so" "$(PATH=$PWD/elsewhere/bin:$PATH first run printenv LD_PRELOAD)"
}

test_a_swap_beside_the_command_is_found() {
  install_in .
  mkdir lib64
  mv bin/fvm lib/* lib64
  equal "$PWD/lib64/libfvm_cudart.so" "$(lib64/fvm run printenv LD_PRELOAD)"
}

test_a_command_that_pip_installed_finds_its_own_package() {
  local package
  # Another version is installed in the same prefix, and for another Python too.
  install_in .
  install_in lib/python3.10/site-packages/fvm
  echo >>lib/python3.10/site-packages/fvm/bin/fvm
  for package in fvm lib/python3.12/{site,dist}-packages/fvm lib64/python3.13t/site-packages/fvm; do
    install_in "$package"
    equal "$PWD/$package/lib/libfvm_cudart.so" "$(bin/fvm run printenv LD_PRELOAD)"
    rm -r "$package"
  done
}

test_a_command_without_its_library_says_so() {
  install -D "$fvm" bin/fvm
  fails 125 "libfvm_cudart.so is neither in \"$PWD/lib\"" bin/fvm run true
}

test_a_prefix_that_ld_preload_cannot_name_is_refused() {
  local obstacle
  for obstacle in " " : '$LIB'; do
    install_in "my$obstacle"
    fails 125 "contains \"$obstacle\"" "my$obstacle/bin/fvm" run true
  done
  install_in 'ünï$1'
  'ünï$1/bin/fvm' run grep -q libfvm_cudart /proc/self/maps
}

test_a_program_that_is_not_found_gives_127() {
  fails 127 '"no-such-program": No such file' "$fvm" run no-such-program
  fails 127 '""' "$fvm" run ""
  fails 127 'put it before `fvm`' "$fvm" run OMP_NUM_THREADS=1 true
  echo '#!/no/such/python' >train
  chmod +x train
  fails 127 "put ./ before its name" "$fvm" run train
  fails 127 "its interpreter" "$fvm" run ./train
}

test_a_program_that_cannot_be_run_gives_126() {
  touch data
  fails 126 '"./data": Permission denied' "$fvm" run ./data
  touch train.py
  fails 126 'put `python` before its name' "$fvm" run ./train.py
  fails 127 'put `python` before its name' "$fvm" run train.py
  fails 126 '"/"' "$fvm" run /
}

test_a_mistake_on_the_command_line_gives_125() {
  fails 125 "no command" "$fvm"
  fails 125 "no program" "$fvm" run
  fails 125 "no program" "$fvm" run --lazy-syncs --
  fails 125 '"./solver" is not a command' "$fvm" ./solver
  fails 125 "'--lazy-sync'. Did you mean --lazy-syncs?" "$fvm" run --lazy-sync true
  fails 125 "Did you mean --report-file?" "$fvm" run --reprot-file out.json true
  fails 125 "Did you mean --report?" "$fvm" run -reprot true
  fails 125 "'-q'" "$fvm" run -q true
  equal 1 "$("$fvm" run -lazy-syncs printenv FVM_LAZY_SYNCS)"
  fails 125 '"env" cannot be written: it is a program' "$fvm" run --report-file env true
  fails 125 "'--quiet'. Type \`fvm run [" "$fvm" run --quiet true
  fails 125 "'--lazy-syncs': \"0\"" "$fvm" run --lazy-syncs=0 true
  fails 125 "'--lazy-syncs' before \`run\`" "$fvm" --lazy-syncs run true
}

test_a_bad_value_in_any_variable_gives_125() {
  local name
  for name in FVM_{WAIT,ROUTE,TRANSPORT,TIMEOUT_SECONDS,WORKER_ONLINE_US,UPLOADS,SWAP,LAZY_SYNCS,REPORT,TORCH}; do
    fails 125 "$name is \"maybe\": use " env "$name=maybe" "$fvm" run echo ran
  done
  FVM_SWAP=" Off" FVM_LAZY_SYNCS=yes FVM_WAIT=SPIN FVM_ROUTE='' "$fvm" run true
}

test_a_slip_in_a_variables_name_gives_125_and_other_names_pass() {
  fails 125 '"FVM_LAZY_SYNC". Did you mean FVM_LAZY_SYNCS?' env FVM_LAZY_SYNC=1 "$fvm" run true
  fails 125 "Did you mean FVM_WAIT?" env FVM_WIAT=spin "$fvm" run true
  FVM_HOME=/ JVM_SWAP=1 "$fvm" run true
}

test_help_and_version() {
  local word
  equal "fvm $version" "$("$fvm" --version)"
  "$fvm" --help >text
  "$fvm" run --help | cmp text
  for word in "fvm run" --lazy-syncs printf fault counter HMM; do grep -qe "$word" text; done
  fails 125 "cannot print" sh -c '"$0" --help >/dev/full' "$fvm"
}

work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
failed=0
for name in $(compgen -A function test_); do
  mkdir "$work/$name"
  (
    set -e
    cd "$work/$name"
    "$name"
  )
  case $? in
    0) echo "passed   $name" ;;
    77) echo "skipped  $name" ;;
    *) echo "FAILED   $name" && failed=1 ;;
  esac
done
exit $failed
