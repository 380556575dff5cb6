# shellcheck shell=bash
# The virtual environment with torch, for the Python package's bindings, tests and types.

# shellcheck disable=SC2154  # common.sh sets build and root
readonly venv=$build/venv
# Or each process that a test starts would compile torch's and transformers' sources again, for 10 s.
unset PYTHONDONTWRITEBYTECODE

# Fills it with pyproject.toml's dev group, through uv, which is several times as fast as pip and shares
# files between environments. Where there is no GPU, UV_TORCH_BACKEND=cpu saves 2.5 GB of downloads.
prepare_python() {
  local wanted
  # It is made anew when its clone has moved. A worktree may link to another's, which must not count as that.
  wanted="$(realpath -m "$venv/../..") $(python3 --version) $(sed -n '/^dev = \[/,/^\]/p' "$root/pyproject.toml")"
  [[ $(cat "$venv/wanted" 2>/dev/null) != "$wanted" ]] || return 0
  [[ ${LOWMM_INSTALL:-} != 0 ]] || fail "$venv is out of date; run scripts/test"
  say "installing torch and the Python tests' packages into $venv"
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet "uv==0.13.15"
  "$venv/bin/uv" pip install --quiet --python "$venv" --group "$root/pyproject.toml:dev"
  echo "$wanted" >"$venv/wanted"
}
