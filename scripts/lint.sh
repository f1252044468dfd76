#!/usr/bin/env bash
# Runs every linter, and fails if any of them does. Needs requirements.txt too.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/setup.sh

need_packages clang-tidy libopenmpi-dev shellcheck
need_python requirements-lint.txt

# Usage: check PATTERN... -- COMMAND...
check() {
  local patterns=()
  while [ "$1" != -- ]; do patterns+=("$1") && shift; done
  shift
  echo "lint: $*"
  git ls-files -z --cached --others --exclude-standard "${patterns[@]}" ':!merged.cu' |
    xargs -0 "$@" || status=1
}

# clang-tidy cannot parse current CUDA headers, so it sees the sources as the CPU build does.
cmake -S . -B build-lint -DONECU_CUDA=OFF -DONECU_MPI=ON -DONECU_PYTHON=ON \
  -DPython_EXECUTABLE="$(command -v python)" >/dev/null

status=0
check '*.sh' .ci/run -- shellcheck --external-sources
check '*.py' -- ruff check
check '*.py' -- ruff format --check
check '*.py' ':!tests' -- mypy
check '*.h' '*.cpp' '*.cc' '*.cuh' '*.cu' -- clang-format --dry-run --Werror
check '*.cpp' -- bash scripts/clang_tidy.sh build-lint
exit "$status"
