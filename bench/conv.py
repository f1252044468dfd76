"""Time the conv program beside cuDNN, on the assignment's two shapes or on one that you give."""

import argparse
import re
from pathlib import Path

import torch

from bench.program import Program
from bench.timing import median_ms
from reference.command import InputError, positive, run

SHAPES = ((128, 3, 64, 112, 112, 3, 3, 2, 2), (128, 832, 128, 7, 7, 1, 1, 1, 1))
LAUNCHES = 50


def onecu_us(program: Program, shape: tuple[int, ...]) -> float:
    times = re.findall(r"Parallel time = ([\d.]+)", program.run(*shape))
    if not times:
        raise InputError(f"{program.path}: is not the conv program")
    return 1e3 * float(times[0])


def cudnn_us(shape: tuple[int, ...], *, tf32: bool) -> float:
    """The fastest algorithm that cuDNN finds, replayed from a CUDA graph."""
    n, c, k, h, w, r, s, u, v = shape
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = tf32
    x, weight = torch.randn(n, c, h, w, device="cuda"), torch.randn(k, c, r, s, device="cuda")
    torch.conv2d(x, weight, stride=(u, v))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(LAUNCHES):
            torch.conv2d(x, weight, stride=(u, v))
    return 1e3 * median_ms(graph.replay, "cuda", 5)[0] / LAUNCHES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/onecu-conv"))
    parser.add_argument("--shape", type=positive, nargs=9, metavar=tuple("NCKHWRSuv"))
    args = parser.parse_args()
    if not torch.cuda.is_available():
        raise InputError("this benchmark needs a GPU")
    if not args.program.is_file():
        raise InputError(f"{args.program}: no such program; CMake builds onecu-conv")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| N C K H W R S u v | onecu, fp32 | cuDNN, fp32 | Speed-up | cuDNN, tf32 |")
    print("|---|---|---|---|---|")
    for shape in [tuple(args.shape)] if args.shape else SHAPES:
        ours = onecu_us(Program(args.program), shape)
        fp32, tf32 = (cudnn_us(shape, tf32=allowed) for allowed in (False, True))
        sizes = " ".join(map(str, shape))
        print(f"| `{sizes}` | {ours:.1f} us | {fp32:.1f} us | {fp32 / ours:.2f} | {tf32:.1f} us |")
    return 0


if __name__ == "__main__":
    run(main)
