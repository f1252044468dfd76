"""Time onecu on single clouds and small ones, beside folded fp16 PyTorch in a CUDA graph.

The clouds are uniform noise, and on the GPU already. Only times are compared.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import torch

from bench.folded import FoldedPointNet
from bench.program import ANY_WEIGHTS, Program
from bench.pytorch_peers import pool_batch
from bench.table import markdown
from bench.timing import median_ms
from harness.program import find_program
from reference.command import InputError, run
from reference.pointnet import PointNet
from reference.weights import read_pointnet, write_weights

SHAPES = [(1, 1024), (1, 22016), (1000, 128), (1000, 1024)]  # Clouds, and points in each.
REPEATS = 50


def graph_ms(model: FoldedPointNet, shape: tuple[int, int, int]) -> float:
    pool = partial(pool_batch, torch.rand(shape, device="cuda", dtype=torch.float16) * 2 - 1)
    model.log_probabilities(pool)  # cuBLAS cannot start up inside a capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model.log_probabilities(pool)
    return median_ms(graph.replay, "cuda", REPEATS)[0]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.batches", description=__doc__)
    parser.add_argument("--weights", required=True, help=ANY_WEIGHTS)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU")
    tensors = read_pointnet(args.weights)
    model = PointNet.from_tensors(tensors, torch.float32).to("cuda")
    program = Program(find_program())
    rows = []
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        weights = Path(folder, "weights.h5")
        write_weights(weights, tensors)
        command = [
            "bench",
            "--weights",
            weights,
            "--device",
            "cuda",
            "--repeats",
            REPEATS,
            "--json",
        ]
        for clouds, points in SHAPES:
            report = program.run(*command, "--clouds", clouds, "--cloud-points", points)
            ours = json.loads(report)["resident_ms"]
            theirs = graph_ms(FoldedPointNet(model), (clouds, points, model.feat.conv1.in_channels))
            rows.append(
                {
                    "Clouds x points": f"{clouds:,} x {points:,}",
                    "onecu ms": f"{ours:.3f}",
                    "CUDA graph ms": f"{theirs:.3f}",
                    "Ratio": f"{theirs / ours:.2f}",
                }
            )
    print(f"{torch.cuda.get_device_name()}; medians of {REPEATS}\n\n{markdown(rows)}")
    return 0


if __name__ == "__main__":
    run(main)
