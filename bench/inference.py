"""Time onecu's inference beside PyTorch, Triton and ONNX Runtime, and check all log-probabilities.

The exit status is 1 if a row of onecu's breaks its bound on error or on memory. Times are only
reported.
"""

import argparse
import importlib.util
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bench.folded import FoldedPointNet
from bench.program import Program, add_input_flags
from bench.pytorch_peers import Batches, run_folded, run_modules
from bench.table import Row, markdown
from bench.timing import median_ms, sustained_fp16_tflops
from harness.program import find_program
from reference.architecture import Tensors
from reference.clouds import Cloud, read_clouds, write_clouds
from reference.command import InputError, positive, reading, run
from reference.pointnet import PointNet
from reference.weights import read_pointnet, write_weights


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.inference", description=__doc__)
    add_input_flags(parser)
    add = parser.add_argument
    add(
        "--expected",
        type=Path,
        help='a .npy file whose row i is the log-probabilities of the cloud named "i" '
        "(default: PyTorch's, in float64)",
    )
    add(
        "--program",
        type=Path,
        nargs="+",
        action="extend",
        help="builds of onecu: every kernel of the first is timed, and the default of the others "
        "(default: ONECU_BIN or ./onecu)",
    )
    add("--device", choices=("cuda", "cpu"), default="cuda", help="default: cuda")
    add("--count", type=positive, help="use only the file's first COUNT clouds")
    add("--repeats", type=positive, default=5, help="timed runs of each row (default: 5)")
    return parser.parse_args()


def read_expected(path: Path, clouds: list[Cloud], classes: int) -> np.ndarray:
    with reading(path, "a .npy file"):
        table: np.ndarray = np.load(path).astype(np.float64)
    if table.ndim != 2 or table.shape[1] != classes:
        raise InputError(f"{path}: has shape {list(table.shape)}, not [clouds, {classes}]")
    for cloud in clouds:
        if not cloud.name.isdecimal() or int(cloud.name) >= len(table):
            raise InputError(f'{path}: has no row for the cloud "{cloud.name}"')
    return table[[int(cloud.name) for cloud in clouds]]


def tiers(programs: list[Program], device: str) -> Iterator[tuple[Program, str, list[str]]]:
    """Each row of ours: the program, the row's name and the flags that choose it."""
    first, *others = programs
    if device == "cuda":
        kernels = first.info()["kernels"].split()
        for kernel in kernels:
            yield first, f"onecu, {kernel}", ["--kernel", kernel]
            if kernel != "fma":
                yield first, f"onecu, {kernel}, dense", ["--kernel", kernel, "--dense"]
        if "mma" in kernels:
            yield first, "onecu, fp16x3", ["--precision", "fp32"]
            yield first, "onecu, fp16x3, dense", ["--precision", "fp32", "--dense"]
    else:
        yield first, "onecu, fused", []
        yield first, "onecu, fused, dense", ["--dense"]
    for program in others:
        kernel = program.info()["kernels"].split()[0] if device == "cuda" else "fused"
        yield program, f"{program.path.name}, {kernel}", []
        if device == "cuda":
            yield program, f"{program.path.name}, {kernel}, dense", ["--dense"]


def peers(
    model: PointNet, points: list[np.ndarray], batches: Batches, device: str
) -> Iterator[tuple[str, str, Callable[[], Tensor]]]:
    """Each peer's name, precision and work."""
    folded = FoldedPointNet(model)
    if device == "cpu":
        yield "PyTorch, defaults", "fp32", lambda: run_modules(model, batches)
        yield "PyTorch, folded", "fp32", lambda: run_folded(folded, batches, torch.float32)
        if importlib.util.find_spec("onnxruntime") is None:
            print("The ONNX Runtime peer is left out: it is not installed.", file=sys.stderr)
            return

        from bench.onnx_peer import onnx_runtime

        yield "ONNX Runtime", "fp32", onnx_runtime(model, batches, torch.get_num_threads())
        return
    # By default, cuDNN's convolutions round their operands to TF32.
    yield "PyTorch, defaults", "tf32", lambda: run_modules(model, batches)
    yield "PyTorch, folded", "fp16", lambda: run_folded(folded, batches, torch.float16)

    from bench import triton_peer  # Only PyTorch's GPU builds bring Triton.

    if triton_peer.supports(folded):
        pool = triton_peer.TritonPool(points, device)
        yield "Triton, hand-written", "fp16", lambda: folded.log_probabilities(pool)
    else:
        print("The Triton peer is left out: it takes only the stock widths.", file=sys.stderr)


def measure_programs(
    programs: list[Program], args: argparse.Namespace, tensors: Tensors, clouds: list[Cloud]
) -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        # Plain copies: just the chosen clouds, quick to read, and weights in a format onecu reads.
        weights, data = Path(folder, "weights.h5"), Path(folder, "clouds.h5")
        write_weights(weights, tensors)
        write_clouds(data, (Cloud(str(i), c.points, c.label) for i, c in enumerate(clouds)))
        common = ["--weights", str(weights), "--data", str(data), "--device", args.device]
        for program, name, flags in tiers(programs, args.device):
            print("timing", name, file=sys.stderr)
            rows.append(program.measure(name, common + flags, args.repeats, Path(folder)))
    return rows


def main() -> int:
    args = parse_arguments()
    device = args.device
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU; use --device cpu")
    tensors = read_pointnet(args.weights)
    model = PointNet.from_tensors(tensors, torch.float32).to(device)
    clouds = [
        Cloud(cloud.name, cloud.points.astype(np.float32), cloud.label)
        for cloud in islice(read_clouds(args.data), args.count)
    ]
    classes, channels = model.fc3.out_features, model.feat.conv1.in_channels
    expected = read_expected(args.expected, clouds, classes) if args.expected else None
    programs = [Program(path) for path in args.program or [find_program()]]
    info = programs[0].info()
    if device == "cuda" and info["device"] != "cuda":
        raise InputError(f"{programs[0].path}: has no usable GPU; see its `info` command")
    ours = measure_programs(programs, args, tensors, clouds)

    torch.set_num_threads(int(info["threads"]))
    points = [cloud.points[:, :channels] for cloud in clouds]
    batches = Batches(points, device)
    theirs = []
    for name, precision, work in peers(model, points, batches, device):
        print("timing", name, file=sys.stderr)
        ms, logp = median_ms(work, device, args.repeats)
        theirs.append(Row(name, precision, logp.cpu().numpy(), ms))
    machine = f"CPU, {info['threads']} threads"
    if device == "cuda":
        rate = sustained_fp16_tflops(args.repeats)
        machine = f"{torch.cuda.get_device_name()}, where cuBLAS sustains {rate:.0f} fp16 TFLOP/s"
    if expected is None:
        expected = run_modules(model.double(), batches).cpu().numpy()

    print(f"{machine}; PyTorch {torch.__version__}")
    print(f"{len(clouds):,} clouds, {sum(map(len, points)):,} points; medians of {args.repeats}\n")
    print(markdown([row.cells(expected) for row in ours + theirs]))
    faults = [fault for row in ours for fault in row.faults(expected)]
    for fault in faults:
        print("FAILED", fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    run(main)
