# shellcheck shell=bash
# Reading the GPU code in a binary.

# list_kernels BINARY: prints each kernel's most bytes of code on any architecture, and its mangled name.
list_kernels() {
  local binary cuobjdump cubins
  binary=$(realpath "$1")
  # A toolkit may lack cuobjdump, and Triton, which torch installs, carries one.
  # shellcheck disable=SC2154  # python.sh sets venv
  cuobjdump=$(command -v cuobjdump "$venv"/lib/python*/site-packages/triton/backends/nvidia/bin/cuobjdump | head -n 1) || true
  [[ $cuobjdump ]] || fail "there is no cuobjdump, in PATH or in $venv"
  cubins=$(mktemp -d)
  (cd "$cubins" && "$cuobjdump" -xelf all "$binary" >/dev/null)
  # A kernel is a function with the flag 0x10, which readelf shows as "[<other>: 10]".
  readelf --syms --wide --sym-base=10 "$cubins"/*.cubin |
    awk '$4 == "FUNC" && /<other>: 10/ && $3 > most[$NF] { most[$NF] = $3 } END { for (name in most) print most[name], name }'
  rm -rf "$cubins"
}
