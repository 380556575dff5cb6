# shellcheck shell=bash
# What every script starts with. Messages go to standard error, so that standard output is the
# program's alone.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
# shellcheck disable=SC2034  # the scripts use them
readonly build=$root/build test_packages=(libgtest-dev libgmock-dev librapidcheck-dev)
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(env -u OMP_NUM_THREADS nproc)}

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

fail() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# shellcheck source=scripts/lib/packages.sh
source "$root/scripts/lib/packages.sh"
# shellcheck source=scripts/lib/python.sh
source "$root/scripts/lib/python.sh"
# shellcheck source=scripts/lib/kernels.sh
source "$root/scripts/lib/kernels.sh"

# The tests' build keeps its objects: for a change of branch or of LOWMM_KERNELS, and for the builds that check
# how the Python package installs.
export CCACHE_DIR=${CCACHE_DIR:-$build/ccache} CCACHE_BASEDIR=$root

# Installs the compiler, CMake and the libraries, and any further packages that are named. Only the
# tools are a must: CMake downloads a library that is missing, and oneDNN is just a peer to time.
prepare_toolchain() {
  local tools=()
  have "${CXX:-c++}" || tools+=(g++)
  have cmake || tools+=(cmake)
  have ninja || have make || tools+=(ninja-build)
  install_packages "${tools[@]}" ca-certificates libhwy-dev libfmt-dev libcli11-dev nlohmann-json3-dev \
    libicu-dev libdnnl-dev "$@" && return
  if ! have "${CXX:-c++}" || ! have cmake || ! { have ninja || have make; }; then
    fail "cannot build without ${tools[*]}"
  fi
  say "going on without them; CMake downloads the libraries that it needs"
}

# cached FOLDER NAME: prints an entry of a CMake cache, or nothing.
cached() {
  [[ ! -f $1/CMakeCache.txt ]] || sed -n "s/^$2:[A-Z]*=//p" "$1/CMakeCache.txt"
}

# configure FOLDER [cmake arguments]
configure() {
  local folder=$1 nvcc generator=()
  shift
  # CMake cannot recover a cache after the clone has moved or its nvcc has gone.
  nvcc=$(cached "$folder" CMAKE_CUDA_COMPILER)
  if [[ ! $(cached "$folder" CMAKE_HOME_DIRECTORY) -ef $root || ($nvcc && ! -x $nvcc) ]]; then
    rm -rf "$folder/CMakeCache.txt" "$folder/CMakeFiles" "$folder"/_deps/*-subbuild
  fi
  if [[ ! -f $folder/CMakeCache.txt && ! ${CMAKE_GENERATOR:-} ]] && have ninja; then generator=(-G Ninja); fi
  mkdir -p "$folder"
  if ! cmake -S "$root" -B "$folder" "${generator[@]}" "$@" >"$folder/configure.log" 2>&1; then
    cat "$folder/configure.log" >&2
    fail "CMake could not configure $folder"
  fi
  grep '^-- No suitable' "$folder/configure.log" >&2 || true
}

# Installs all that the tests need, and configures build/ for them.
prepare_test_build() {
  local reason
  prepare_toolchain "${test_packages[@]}" ccache git python3-venv python3-dev
  prepare_python
  configure "$build" -DLOWMM_CUDA="${LOWMM_CUDA:-AUTO}" -DLOWMM_BENCH=ON -DLOWMM_TESTS=ON -DLOWMM_PYTHON=ON \
    -DPython_EXECUTABLE="$venv/bin/python" -DLOWMM_KERNELS="${LOWMM_KERNELS:-}" \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache)" -DCMAKE_CUDA_COMPILER_LAUNCHER="$(command -v ccache)"
  reason=$(cached "$build" LOWMM_NO_CUDA_REASON)
  [[ ! $reason ]] || say "building for the CPU only: $reason"
}

# compile FOLDER [cmake --build arguments]
compile() { cmake --build "$@" --parallel "$jobs" >&2; }
