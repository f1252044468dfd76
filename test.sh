#!/usr/bin/env bash
# Sets up, builds into build/ and runs every test: on the GPU too, if there is one.
#
# Usage: test.sh [--gpu] [CMAKE_ARGUMENT...]
#
# With --gpu, a test that would skip for want of a GPU fails.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
source scripts/setup.sh

if [ "${1:-}" = --gpu ]; then
  export ONECU_REQUIRE_GPU=1
  shift
fi

need_build_packages
need_python requirements.txt
use_ccache

cmake -S . -B build -DONECU_MPI="$(command -v mpirun >/dev/null && echo ON || echo OFF)" \
  -DONECU_PYTHON=ON -DPython_EXECUTABLE="$(command -v python)" "$@"
cmake --build build --parallel "$(nproc)"
(cd build && ctest --output-on-failure --no-tests=error)
ONECU_BIN=$PWD/build/onecu PYTHONPATH=$PWD/build/python python -m pytest
