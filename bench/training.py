"""Time onecu's training step beside PyTorch's, and train from scratch with several seeds."""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from bench.program import Program
from bench.table import markdown
from bench.timing import graphed, median_ms
from harness.program import find_program
from reference.command import InputError, positive, run
from reference.pointnet import PointNet, regulariser

STEPS_PER_RUN = 10  # As in `onecu bench --train`.
# For a few thousand simple shapes. docs/training.md says how it was chosen.
SMALL_SET_RECIPE = (
    "--epochs 170 --batch 128 --points 512 --dense-points 8192 --dense-share 0.07 "
    "--warp 0.18 --stretch 0.18 --rotate 15"
)


class PyTorchStep:
    """Both passes and AdamW. On a GPU it has bf16, torch.compile and a CUDA graph."""

    def __init__(self, clouds: int, points: int, device: str) -> None:
        self.on_gpu = device == "cuda"
        self.model = PointNet().to(device)
        self.x = torch.rand(clouds, 3, points, device=device) - 0.5
        self.labels = torch.randint(10, (clouds,), device=device)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), fused=True, capturable=self.on_gpu
        )
        self.loss = torch.compile(self._loss, dynamic=False) if self.on_gpu else self._loss

    def _loss(self) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, self.on_gpu, cache_enabled=False):
            logp, transform = self.model(self.x)
            return nn.functional.nll_loss(logp, self.labels) + regulariser(transform)

    def _step(self) -> None:
        self.optimizer.zero_grad()
        torch.autograd.backward(self.loss())
        self.optimizer.step()

    def prepared(self) -> Callable[[], None]:
        return graphed(self._step) if self.on_gpu else self._step


def time_pytorch(args: argparse.Namespace, points: int) -> tuple[float, int]:
    """A step's milliseconds, and the peak bytes of its tensors on the GPU."""
    on_gpu = args.device == "cuda"
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    peer = PyTorchStep(args.batch, points, args.device)
    step = peer.prepared()

    def steps() -> None:
        for _ in range(STEPS_PER_RUN):
            step()

    ms = median_ms(steps, args.device, args.repeats)[0] / STEPS_PER_RUN
    return ms, torch.cuda.max_memory_allocated() if on_gpu else 0


def step_row(program: Program, args: argparse.Namespace, points: int) -> dict[str, str]:
    print(f"timing {args.batch} x {points}", file=sys.stderr)
    ms, peak = time_pytorch(args, points)
    sizes = ("--clouds", args.batch, "--cloud-points", points, "--repeats", args.repeats)
    ours = json.loads(program.run("bench", "--train", *sizes, "--device", args.device, "--json"))
    return {
        "Step": f"{args.batch} x {points:,}",
        "onecu ms": f"{ours['step_ms']:.2f}",
        "PyTorch ms": f"{ms:.2f}",
        "Times faster": f"{ms / ours['step_ms']:.1f}",
        "onecu GiB": f"{ours['peak_device_bytes'] / 2**30:.2f}" if peak else "",
        "PyTorch GiB": f"{peak / 2**30:.2f}" if peak else "",
    }


def figure(name: str, output: str) -> float:
    return float(re.findall(rf"^{name}: ([\d.]+)", output, re.MULTILINE)[-1])


def train_and_score(program: Program, args: argparse.Namespace, seed: int) -> list[float]:
    """The seconds of training, those of the whole command, and the test set's accuracy."""
    print(f"training with seed {seed}", file=sys.stderr)
    device = ("--device", args.device)
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        flags = ("--data", args.data, "--out", out, "--seed", seed, *args.recipe.split())
        log = program.run("train", *flags, *device)
        whole = time.perf_counter() - start
        scores = program.run("infer", "--weights", out, "--data", args.test, *device)
    return [figure("time", log), whole, figure("accuracy", scores)]


def accuracy_rows(program: Program, args: argparse.Namespace) -> list[dict[str, str]]:
    runs = {str(seed): train_and_score(program, args, seed) for seed in range(args.seeds)}
    runs["median"] = [statistics.median(column) for column in zip(*runs.values(), strict=True)]
    return [
        {"Seed": seed, "Training s": f"{a:.1f}", "With files s": f"{b:.1f}", "Accuracy": f"{c:.4f}"}
        for seed, (a, b, c) in runs.items()
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.training", description=__doc__)
    add = parser.add_argument
    add("--data", help="a training set: with --test, also train from scratch")
    add("--test", help="the clouds to score each seed's weights on, with all their points")
    add(
        "--recipe",
        default=SMALL_SET_RECIPE,
        metavar="FLAGS",
        help="onecu train's flags; --recipe= leaves its defaults (default: %(default)s)",
    )
    add("--seeds", type=positive, default=3, help="default: 3")
    add("--batch", type=positive, default=32, help="clouds in a timed step (default: 32)")
    add("--points", type=positive, nargs="*", default=[1024, 22016], help="default: 1024 22016")
    add("--repeats", type=positive, default=5, help="timed runs of ten steps (default: 5)")
    add("--program", type=Path, help="default: ONECU_BIN or ./onecu")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="default: cuda")
    args = parser.parse_args()
    if bool(args.data) != bool(args.test):
        parser.error("--data and --test go together")
    return args


def main() -> None:
    args = parse_arguments()
    if args.device == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU; use --device cpu")
    program = Program(args.program or find_program())
    torch.backends.cudnn.benchmark = True
    machine = torch.cuda.get_device_name() if args.device == "cuda" else "CPU"
    print(f"{machine}; PyTorch {torch.__version__}", flush=True)
    if args.points:
        print(f"\n{markdown([step_row(program, args, n) for n in args.points])}", flush=True)
    if args.data:
        print(f"\nrecipe: {args.recipe or 'the default'}")
        print(f"\n{markdown(accuracy_rows(program, args))}")


if __name__ == "__main__":
    run(main)
