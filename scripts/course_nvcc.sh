#!/usr/bin/env bash
# Runs nvcc as the course's server has it: nvcc 12.1 over gcc 7.5, with HDF5 1.10 on its paths.
# The first call installs them from conda-forge, with micromamba, in ONECU_COURSE_PREFIX.
#
# Usage: course_nvcc.sh NVCC_ARGUMENT...
set -euo pipefail

prefix=${ONECU_COURSE_PREFIX:-$HOME/.cache/onecu/course}
host_compiler=$prefix/bin/x86_64-conda-linux-gnu-g++
packages=(
  cuda-version=12.1 cuda-nvcc=12.1 cuda-cccl cuda-cudart-dev
  gxx_linux-64=7.5 sysroot_linux-64=2.17
  hdf5=1.10
)

if [ ! -x "$prefix/bin/nvcc" ] || [ ! -x "$host_compiler" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "course_nvcc.sh: micromamba is needed to install the course's compilers" >&2
    exit 1
  fi
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "${packages[@]}" >&2
fi

exec "$prefix/bin/nvcc" -ccbin "$host_compiler" "-I$prefix/include" "-L$prefix/lib" \
  -Xlinker "-rpath=$prefix/lib" "$@"
