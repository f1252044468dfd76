#!/usr/bin/env bash
# Sets up, builds into build/ and runs every test: on the GPU too, if there is one.
#
# Usage: test.sh [CMAKE_ARGUMENT...]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
source scripts/setup.sh

need_packages cmake g++ libgtest-dev libhdf5-dev make pkg-config python3-dev
need_packages libcsv-dev libexif-dev libkissfft-dev libopenmpi-dev libsndfile1-dev libsoxr-dev libstb-dev openmpi-bin
need_python requirements.txt

cmake -S . -B build -DONECU_MPI="$(command -v mpirun >/dev/null && echo ON || echo OFF)" \
  -DONECU_PYTHON=ON -DPython_EXECUTABLE="$(command -v python)" "$@"
cmake --build build --parallel "$(nproc)"
(cd build && ctest --output-on-failure --no-tests=error)
ONECU_BIN=$PWD/build/onecu PYTHONPATH=$PWD/build/python python -m pytest
