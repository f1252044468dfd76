#!/usr/bin/env bash
# Installs the C++ package and the Python package as a user would, and uses each outside the
# checkout. pip gets the last commit, and builds it quickly: without CUDA, and little optimised.
#
# Usage: check_packages.sh BUILD_FOLDER
set -euo pipefail
build=$(realpath "${1:?usage: check_packages.sh BUILD_FOLDER}")
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

cmake --install "$build" --prefix prefix
cp -r "$root/examples/cpp" example
cmake -S example -B example/build -DCMAKE_PREFIX_PATH="$scratch/prefix" \
  -DCMAKE_CXX_FLAGS="-Wall -Wextra -Werror"
cmake --build example/build
example/build/regress

python3 -m venv venv
venv/bin/pip install --quiet --disable-pip-version-check "git+file://$root" \
  --config-settings=cmake.define.ONECU_CUDA=OFF \
  --config-settings=cmake.define.CMAKE_UNITY_BUILD=ON \
  --config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE=-O1
venv/bin/onecu demo | grep "digit 7: predicted 7"
venv/bin/onecu info | grep "device: cpu"
venv/bin/python - <<'END'
from importlib.util import find_spec
import numpy, onecu
assert find_spec("torch") is None
assert (onecu.DEMO.parent / "py.typed").exists()
numpy.savetxt("seven.xyz", onecu.read_dataset(onecu.DEMO / "digits.h5").clouds[7])
END
example/build/classify "$root/data/demo/weights.h5" seven.xyz | grep "seven.xyz: class 7,"
