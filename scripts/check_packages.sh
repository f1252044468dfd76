#!/usr/bin/env bash
# Installs the C++ package and the Python package as a user would, and uses each outside the
# checkout. pip gets the last commit, and builds it without CUDA. With ccache, it reuses the objects
# of a build in the checkout that had the same options.
#
# Usage: check_packages.sh BUILD_FOLDER [CMAKE_ARGUMENT...]
set -euo pipefail
build=$(realpath "${1:?usage: check_packages.sh BUILD_FOLDER [CMAKE_ARGUMENT...]}")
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
git clone --quiet "$root" checkout
(
  cd checkout
  source scripts/setup.sh
  use_ccache
  CMAKE_ARGS="-DONECU_CUDA=OFF ${*:2}" ../venv/bin/pip install --quiet --disable-pip-version-check . \
    --config-settings=build-dir=build
)
rm -rf checkout
venv/bin/onecu demo | grep "digit 7: predicted 7"
venv/bin/onecu info | grep "device: cpu"
venv/bin/python - <<'END'
from importlib.util import find_spec
import numpy, onecu
assert find_spec("torch") is None
assert (onecu.DEMO.parent / "py.typed").exists()
numpy.savetxt("seven.xyz", onecu.read_dataset(onecu.DEMO / "digits.h5").clouds[7])
END
# Only the caller's Python has PyTorch. It captures a module with the installed package.
PYTHONPATH=$(venv/bin/python -c 'import site; print(site.getsitepackages()[0])') python3 - <<'END'
import os, numpy, onecu, torch
from torch import nn
assert onecu.__file__.startswith(os.getcwd())
module = nn.Sequential(nn.Conv1d(3, 32, 1), nn.GELU(), nn.AdaptiveMaxPool1d(1), nn.Flatten())
x = torch.tensor(numpy.loadtxt("seven.xyz"), dtype=torch.float32).T[None]

fast = onecu.from_module(module.eval(), torch.rand(2, 3, 16))
y = fast(x)
fast.save("model.h5")

torch.testing.assert_close(y, module(x))
numpy.save("y.npy", y)
END
venv/bin/python - <<'END'
import numpy, onecu
y = onecu.load("model.h5").predict(numpy.loadtxt("seven.xyz"))
numpy.testing.assert_array_equal(y, numpy.load("y.npy"))
END
venv/bin/onecu plot --data seven.xyz --weights model.h5 --out seven.png
example/build/classify "$root/data/demo/weights.h5" seven.xyz | grep "seven.xyz: class 7,"
venv/bin/python - <<'END'
import subprocess, numpy, onecu
model = onecu.new_model("pointnet2_part_seg_ssg", 3, 5, settings={"centres": [32, 8]})
model.save("parts.h5")
points = numpy.loadtxt("seven.xyz")
printed = subprocess.check_output(["example/build/label_parts", "parts.h5", "seven.xyz", "4"])
best = numpy.loadtxt(printed.splitlines())[:, 1]
right, other = (abs(model.predict(points, category=k).max(1) - best).max() for k in (4, 5))
assert right < 2e-3 and right < other, (right, other)
END
