# shellcheck shell=bash
# Set-up steps for the scripts that source this file from the top of the checkout. With
# ONECU_NO_INSTALL=1 they install nothing, and the scripts use the `python` on PATH.

# Installs those of the given Debian packages that are missing, if it may do so without a password.
need_packages() {
  local package missing=() as_root=()
  [ -z "${ONECU_NO_INSTALL:-}" ] || return 0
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
# Where there is no such environment and the `python` on PATH has the packages, it needs no network.
need_python() {
  local venv=${ONECU_VENV:-$PWD/.venv}
  [ -z "${ONECU_NO_INSTALL:-}" ] || return 0
  if [ ! -d "$venv" ] && python -m pip install --dry-run --no-index --requirement "$1" &>/dev/null; then
    return
  fi
  if [ ! -x "$venv/bin/pip" ]; then
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    python3 -m venv "$venv"
  fi
  PATH=$(cd "$venv" && pwd)/bin:$PATH
  echo "setup: installing $1 in $venv" >&2
  python -m pip install --quiet --disable-pip-version-check --requirement "$1"
}

# What the programs and their tests link, and build with.
need_build_packages() {
  need_packages cmake g++ libgtest-dev libhdf5-dev make pkg-config python3-dev libcsv-dev \
    libexif-dev libkissfft-dev libopenmpi-dev libsndfile1-dev libsoxr-dev libstb-dev openmpi-bin
}

# Has CMake's new build folders compile through ccache, if it is there. Paths inside the checkout
# count as relative, so that other build folders and clones reuse the objects.
use_ccache() {
  command -v ccache >/dev/null || return 0
  export CCACHE_BASEDIR=$PWD CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
}
