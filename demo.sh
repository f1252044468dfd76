#!/usr/bin/env bash
# Sets up, builds ./onecu and classifies handwritten digits as 3D point clouds.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
source scripts/setup.sh

need_packages g++ libhdf5-dev
need_python requirements-demo.txt
# merged.cu may hold another program, such as the one to submit, so the demo merges its own.
mkdir -p build/demo
bash merge.sh main build/demo/main.cu
ONECU_SOURCE=build/demo/main.cu bash compile.sh

if [[ $(./onecu info) == *"device: cuda"* ]]; then
  count=1000
  echo "demo: classifying all $count demo digits on the GPU"
else
  count=200
  echo "demo: no GPU, so classifying the first $count of the 1000 demo digits, with all their points"
fi

python -m reference.mnist3d data/demo/images-idx3-ubyte.gz data/demo/labels-idx1-ubyte.gz \
  build/demo/clouds.h5 --count "$count" --no-compress --points-only
./onecu infer --weights data/demo/weights.h5 --data build/demo/clouds.h5 \
  --out build/demo/predictions.csv
echo "demo: each cloud's prediction is in build/demo/predictions.csv"
