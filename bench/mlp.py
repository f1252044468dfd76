"""Time the MLP trainers' steps beside PyTorch's."""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from bench.program import Program
from bench.table import markdown
from bench.timing import graphed, median_ms
from harness.program import find_beside
from reference.command import InputError, positive, run
from reference.mlp import network


@dataclass(frozen=True)
class Job:
    widths: tuple[int, ...]
    batch: int
    optimizer: str


JOBS = (
    Job((23, 256, 256, 256, 1), 1024, "adam"),
    Job((1548, 2048, 2048, 2048, 129), 128, "momentum"),
)


def pytorch_step(job: Job, device: str) -> Callable[[], None]:
    """With a fused optimiser, on one batch that is in place already."""
    net = network(job.widths).to(device)
    x, y = (torch.randn(job.batch, job.widths[end], device=device) for end in (0, -1))
    optimizer = (
        torch.optim.Adam(net.parameters(), fused=True, capturable=device == "cuda")
        if job.optimizer == "adam"
        else torch.optim.SGD(net.parameters(), 1e-3, 0.9, fused=True)
    )

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(net(x), y))
        optimizer.step()

    return step


def pytorch_us(job: Job, math: str, args: argparse.Namespace) -> float:
    torch.backends.cuda.matmul.allow_tf32 = math == "tf32"
    eager = pytorch_step(job, args.device)  # It keeps the graph's tensors alive.
    step = graphed(eager) if args.device == "cuda" else eager

    def steps() -> None:
        for _ in range(args.steps):
            step()

    return float(1e3 * median_ms(steps, args.device, 5)[0] / args.steps)


def onecu_us(program: Program, job: Job, math: str, args: argparse.Namespace) -> float:
    inputs, *hidden, outputs = job.widths
    shape = ("--inputs", inputs, "--hidden", ",".join(map(str, hidden)), "--outputs", outputs)
    step = ("--batch", job.batch, "--optimizer", job.optimizer, "--math", math)
    timing = program.run("bench", *shape, *step, "--steps", args.steps, "--device", args.device)
    return float(json.loads(timing)["step_us"])


def rows_of(program: Program, job: Job, args: argparse.Namespace) -> list[dict[str, str]]:
    peer = {math: pytorch_us(job, math, args) for math in ("tf32", "fp32")}
    rows = []
    for math in args.math:
        ours, theirs = onecu_us(program, job, math, args), peer.get(math, peer["fp32"])
        rows.append(
            {
                "Step": f"{'-'.join(map(str, job.widths))}, batch {job.batch}, {job.optimizer}",
                "Math": math,
                "onecu us": f"{ours:.1f}",
                "PyTorch us": f"{theirs:.1f}",
                "Times faster": f"{theirs / ours:.2f}",
                "Than its tf32": f"{peer['tf32'] / ours:.2f}",
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.mlp", description=__doc__)
    add = parser.add_argument
    choices = ("tf32", "fp32", "plain")
    add("--math", nargs="+", choices=choices, default=choices, help="default: all")
    add("--steps", type=positive, default=50, help="in each of five timed runs (default: 50)")
    add("--program", type=Path, help="default: onecu-mlp, beside ONECU_BIN or in build/")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="default: cuda")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU; use --device cpu")
    program = Program(args.program or find_beside("mlp"))
    machine = torch.cuda.get_device_name() if args.device == "cuda" else "CPU"
    print(f"{machine}; PyTorch {torch.__version__}\n", flush=True)
    print(markdown([row for job in JOBS for row in rows_of(program, job, args)]))


if __name__ == "__main__":
    run(main)
