# shellcheck shell=bash
# Installing Debian and Ubuntu packages.

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]; }

# False only if apt's lists are there and lack the package.
may_be_offered() {
  [[ ! $(apt-get indextargets 'Created-By: Packages') || $(apt-cache madison "$1") ]]
}

# Root, or sudo without a password, or sudo that can ask an administrator for theirs.
has_rights() {
  ((EUID == 0)) && return
  have sudo || return
  sudo -n true 2>/dev/null || { [[ -t 0 && " $(id -Gn) " =~ \ (sudo|admin|wheel)\  ]] && sudo -v; }
}

apt_get() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 -o Dpkg::Use-Pty=0)
  ((EUID == 0)) || command=(sudo "${command[@]}")
  "${command[@]}" "$@" </dev/null >/dev/null
}

# Prints those of the packages that are not installed and that this release may have.
missing_packages() {
  local package
  for package; do
    if ! is_installed "$package" && may_be_offered "$package"; then echo "$package"; fi
  done
}

# Installs what is missing and says so. Where it cannot, it prints the command and returns 1.
# Under LOWMM_INSTALL=0 it does nothing.
install_packages() {
  local missing
  [[ ${LOWMM_INSTALL:-} != 0 ]] || return 0
  if ! have apt-get; then
    say "no apt here; on Debian the packages would be: $*"
    return 1
  fi
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]})) || return 0
  if has_rights; then
    apt_get update || say "apt-get update failed; trying with the lists at hand"
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    apt_get install -y --no-install-recommends "${missing[@]}" && return
    say "that failed. To try again:"
  else
    say "packages are missing, and installing them takes root. The command is:"
  fi
  echo "  sudo apt-get update && sudo apt-get install ${missing[*]}" >&2
  return 1
}
