# shellcheck shell=bash
# What the scripts share. Two variables steer all of them:
#
#   FVM_PREBUILT_LIBRARY  a libfvm.so to use in place of running cargo
#   FVM_BUILD_DIR         where to build and to keep fetched tools, in place of build/
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
build=$(realpath -m "${FVM_BUILD_DIR:-$root/build}")
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
export FVM_BUILD_DIR=$build CARGO_TARGET_DIR=$target
export FVM_PREBUILT_LIBRARY=${FVM_PREBUILT_LIBRARY:+$(realpath -m "$FVM_PREBUILT_LIBRARY")}
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export CTEST_PARALLEL_LEVEL=${CTEST_PARALLEL_LEVEL:-$(nproc)}

have() { command -v "$1" >/dev/null; }

have_gpu() { nvidia-smi --list-gpus >/dev/null 2>&1; }

die() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

# Ends a step as skipped.
skip() {
  echo "skipped: $*" >&2
  exit 77
}

# Prints the comment at the top of the script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

# fetch PACKAGE... installs from PyPI into the build folder, and puts those programs and their python3 on the PATH.
fetch() {
  if [[ ! -x $build/tools/bin/pip ]]; then
    python3 -m venv "$build/tools" || die "fetching $* needs Python's venv module (on Debian, python3-venv)"
  fi
  PATH=$build/tools/bin:$PATH
  pip install --quiet --disable-pip-version-check --constraint "$root/scripts/versions.txt" "$@" >&2
}

need_cmake() {
  if ! have cmake || ! { echo 3.21 && cmake --version | grep -oP 'version \K[\d.]+'; } | sort -CV; then fetch cmake; fi
  have ninja || have make || fetch ninja
  if have ninja; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
}

# configure FOLDER [OPTION]... sets up a CMake build of the checkout.
configure() {
  need_cmake
  cmake -S "$root" -B "$1" --log-level=WARNING "-DFVM_PREBUILT_LIBRARY=$FVM_PREBUILT_LIBRARY" \
    "-DFVM_CARGO_TARGET_DIR=$target" -DFVM_BUILD_PROGRAMS=ON "${@:2}" >&2
}

# build_and_run FOLDER TARGET [ARGUMENT]... leaves standard output to the program.
build_and_run() {
  # A newer compiler's warning should not stand between someone and the demo.
  configure "$build/cmake" -DFVM_WERROR=OFF
  cmake --build "$build/cmake" --target "$2" >&2
  exec "$build/cmake/$1/$2" "${@:3}"
}

# install_package PYTHON FOLDER [PIP_OPTION]... builds libfvm and the stand-in driver, and installs the package there.
install_package() {
  configure "$build/cmake"
  cmake --build "$build/cmake" --target fvm_library fvm_standin
  rm -rf "$2"
  FVM_PREBUILT_LIBRARY=$(realpath "$build/cmake/lib/libfvm.so") \
    "$1" -m pip install --quiet --no-index --no-build-isolation --no-deps --target "$2" "${@:3}" .
}

# run_steps "NAME..." [NAME]... runs the function step_NAME for the chosen names, or for all, and then sums up.
run_steps() {
  local all=$1 names=("${@:2}") name status summary=() failed=0 start
  (($# > 1)) || read -ra names <<<"$all"
  for name in "${names[@]}"; do
    if [[ $name == -h || $name == --help ]]; then usage && return; fi
    [[ " $all " == *" $name "* ]] || die "there is no step '$name'. The steps are: $all"
  done

  cd "$root"
  for name in "${names[@]}"; do
    echo "==== $name"
    start=$SECONDS
    # Not `step || status=$?`, under which bash would ignore every failure inside the step but the last.
    set +e
    (
      set -e
      "step_$name"
    )
    status=$?
    set -e
    case $status in
      0) status=passed ;;
      77) status=skipped ;;
      *) status=FAILED failed=1 ;;
    esac
    summary+=("$status" "$name" $((SECONDS - start)))
  done
  echo "==== $(basename "$0")"
  printf '%-8s %-14s %4d s\n' "${summary[@]}"
  return $failed
}
