# shellcheck shell=bash
# Set-up steps for the scripts that source this file from the top of the checkout.

# Installs those of the given Debian packages that are missing, if it may do so without a password.
need_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "setup: not a Debian system; assuming that it has the equivalents of: $*" >&2
    return
  fi
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
      missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" = 0 ] || as_root=(sudo -n)
  if ! "${as_root[@]}" true 2>/dev/null ||
    ! "${as_root[@]}" apt-get update -qq ||
    ! "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${missing[@]}"; then
    echo "setup: going on without some packages; if a step fails, run:" \
      "sudo apt-get install ${missing[*]}" >&2
  fi
}

# Installs a requirements file in ONECU_VENV (default: .venv), and puts that first on PATH.
need_python() {
  local venv=${ONECU_VENV:-$PWD/.venv}
  if [ ! -x "$venv/bin/pip" ]; then
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    python3 -m venv "$venv"
  fi
  PATH=$(cd "$venv" && pwd)/bin:$PATH
  echo "setup: installing $1 in $venv" >&2
  python -m pip install --quiet --disable-pip-version-check --requirement "$1"
}
