#!/usr/bin/env bash
# Runs the README's shell and Python blocks, in order, in a fresh clone of the last commit.
#
# The clone's environment borrows the packages of the `python` on PATH, so that pip need not download
# PyTorch again. The Python package is built without CUDA, through ccache if that is installed.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet "$root" "$scratch/clone"
cd "$scratch/clone"

packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
python -m venv .venv
packages python >"$(packages .venv/bin/python)/borrowed.pth"
source scripts/setup.sh
use_ccache
unset ONECU_VENV ONECU_BIN PYTHONPATH
export CMAKE_ARGS="-DONECU_CUDA=OFF -DONECU_WERROR=ON" SKBUILD_BUILD_DIR=build

awk '
  /^```$/ { if (language == "python") print "PYTHON"; language = "" }
  language { print }
  /^```(sh|python)$/ { if ((language = substr($0, 4)) == "python") print "python - <<\047PYTHON\047" }
' README.md >"$scratch/readme.sh"
bash -ex -o pipefail "$scratch/readme.sh"
