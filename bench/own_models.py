"""Times PyTorch modules of users' kinds through onecu.from_module, against PyTorch on a GPU.

The peer has 16-bit autocast and a CUDA graph, and is the faster of that with and without
torch.compile. The exit status is 1 if onecu's answers differ from those in float64, or if the stock
PointNet under other names gets another plan than the preset.
"""

import argparse
import copy
import multiprocessing
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

import onecu
from bench.program import Program
from bench.table import TOLERANCES, markdown
from bench.timing import graphed, median_ms
from harness.program import find_program
from reference.pointnet import PointNet

REPEATS = 20
CHECKED_POINTS = 1 << 16


class Encoder(nn.Module):
    """Point layers, a maximum over the cloud and, unless `features` is 0, one dense layer."""

    def __init__(
        self, widths: tuple[int, ...], norm: Callable[[int], nn.Module], features: int = 64
    ) -> None:
        super().__init__()
        blocks = [(nn.Linear(a, b), norm(b), nn.ReLU()) for a, b in pairwise(widths)]
        self.points = nn.Sequential(*(layer for block in blocks for layer in block))
        self.head = nn.Linear(widths[-1], features) if features else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        rows = self.points(x.flatten(0, 1))
        result: Tensor = self.head(rows.unflatten(0, x.shape[:2]).amax(1))
        return result


class PatchEncoder(nn.Module):
    """Point-BERT's, with its channels last, which is PyTorch's faster layout."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU(), nn.Linear(b, c))
            for a, b, c in ((3, 128, 256), (512, 512, 384))
        )

    def forward(self, x: Tensor) -> Tensor:
        local = self.first(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        both = torch.cat([local.amax(1, keepdim=True).expand_as(local), local], 2)
        result: Tensor = self.second(both.flatten(0, 1)).unflatten(0, x.shape[:2]).amax(1)
        return result


class Classifier(nn.Module):
    """A PointNet with both T-Nets and its channels last, under names that no preset has."""

    def __init__(self, a: int, b: int, c: int) -> None:
        super().__init__()
        self.turn, self.mix = self.scores(3, (a, b, c), 9), self.scores(a, (a, b, c), a * a)
        self.lift = nn.Sequential(nn.Linear(3, a), nn.BatchNorm1d(a), nn.ReLU())
        self.rest = self.scores(a, (b, c), 10)

    @staticmethod
    def scores(channels: int, widths: tuple[int, ...], count: int) -> nn.Sequential:
        return nn.Sequential(
            Encoder((channels, *widths), nn.BatchNorm1d, 512),
            *(nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 256)),
            *(nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, count)),
        )

    @staticmethod
    def aligned(x: Tensor, offsets: Tensor) -> Tensor:
        k = x.shape[2]
        return x @ (offsets.view(-1, k, k) + torch.eye(k, dtype=x.dtype, device=x.device))

    def forward(self, x: Tensor) -> Tensor:
        x = self.aligned(x, self.turn(x))
        x = self.lift(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        result: Tensor = self.rest(self.aligned(x, self.mix(x))).log_softmax(1)
        return result


class Renamed(nn.Module):
    """A reference PointNet with its channels last, inside a module of the user's."""

    def __init__(self, network: PointNet) -> None:
        super().__init__()
        self.parts = nn.ModuleList([network])

    def forward(self, x: Tensor) -> Tensor:
        logp: Tensor = self.parts[0](x.transpose(1, 2))[0]
        return logp


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, int, int]
    build: Callable[[], nn.Module]

    def module(self) -> nn.Module:
        """With the same random weights each time, and BatchNorms that are not the identity."""
        torch.manual_seed(0)
        module = self.build().cuda()
        for norm in module.modules():
            if isinstance(norm, nn.BatchNorm1d):
                norm.get_buffer("running_mean").uniform_(-0.1, 0.1)
                norm.get_buffer("running_var").uniform_(0.2, 1)
        return module.eval().requires_grad_(False)

    def points(self) -> Tensor:
        torch.manual_seed(1)
        return 2 * torch.rand(self.shape, device="cuda") - 1


WIDE = Case("wide_pointnet", (64, 16384, 3), partial(Classifier, 128, 256, 1024))
CASES = [
    Case("wide_encoder", (64, 8192, 3), partial(Encoder, (3, 128, 256, 512, 1024), nn.BatchNorm1d)),
    Case(
        "layernorm_encoder", (256, 1024, 6), partial(Encoder, (6, 64, 128, 256, 512), nn.LayerNorm)
    ),
    WIDE,
    Case("patch_encoder", (8192, 32, 3), PatchEncoder),
    Case("pillar_encoder", (30000, 32, 10), partial(Encoder, (10, 64), nn.BatchNorm1d, 0)),
]
STOCK = Case("stock_pointnet", (64, 16384, 3), PointNet)


def replayed_ms(work: Callable[[], object]) -> float:
    return median_ms(graphed(work), "cuda", REPEATS)[0]


def in_half(module: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with torch.no_grad(), torch.autocast("cuda", torch.float16, cache_enabled=False):
        return module(x)


def warm_compiler_cache(case: Case) -> None:
    in_half(torch.compile(case.module(), dynamic=False), case.points())


def case_row(case: Case, faults: list[str]) -> dict[str, str]:
    module, x = case.module(), case.points()
    checked = x[: CHECKED_POINTS // case.shape[1]]
    expected = copy.deepcopy(module).double()(checked.double())
    model = onecu.from_module(module, x[:2, :32])
    exact = onecu.from_module(module, x[:2, :32], precision="fp32")
    call_ms, y = median_ms(partial(model, x), "cuda", REPEATS)
    errors = {}
    for precision, result in (("fp16", y[: len(checked)]), ("fp32", exact(checked))):
        errors[precision] = float((result - expected).norm() / expected.norm())
        if not errors[precision] <= TOLERANCES[precision]:
            faults.append(f"{case.name}: the error in {precision} is {errors[precision]:.1e}")
    ours = replayed_ms(partial(model, x))
    torch.compiler.reset()
    peers = (module, torch.compile(module, dynamic=False))
    peer = min(replayed_ms(partial(in_half, each, x)) for each in peers)
    return {
        "Model": f"{case.name}, {' x '.join(map(str, case.shape))}",
        "Call ms": f"{call_ms:.3f}",
        "Graph ms": f"{ours:.3f}",
        "Peer ms": f"{peer:.3f}",
        "Speed-up": f"{peer / ours:.2f}",
        "fp16 error": f"{errors['fp16']:.1e}",
        "fp32 error": f"{errors['fp32']:.1e}",
    }


def stock_rows(faults: list[str]) -> list[dict[str, str]]:
    """The same PointNet as a preset, and captured from a module that hides its names."""
    stock, x = STOCK.module(), STOCK.points()
    assert isinstance(stock, PointNet)
    models = {
        "The preset": onecu.PointNet.from_state_dict(stock.state_dict(), device="cuda"),
        "Under other names": onecu.from_module(Renamed(stock).eval(), x[:2, :32]),
    }
    preset, captured = (re.findall(r"^step.*", model.plan(), re.M) for model in models.values())
    if preset != captured:
        faults.append(f"the preset has the steps {preset}, and the captured module {captured}")
    return [
        {
            "Stock PointNet": name,
            "Call ms": f"{median_ms(partial(model.predict, x), 'cuda', REPEATS)[0]:.3f}",
            "Graph ms": f"{replayed_ms(partial(model.predict, x)):.3f}",
        }
        for name, model in models.items()
    ]


def make_unprunable(module: nn.Module) -> None:
    """Every point then has nearly the same features, and no ReLU hides a pooled channel."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear) and layer.in_features == 3:
            layer.weight.mul_(1e-3)
        if isinstance(layer, nn.BatchNorm1d) and layer.num_features == 1024:
            layer.bias.add_(3)


def pruning_rows() -> list[dict[str, str]]:
    """The wide PointNet in `onecu bench`, with and without --dense."""
    program, rows = Program(find_program()), []
    random, worst = WIDE.module(), WIDE.module()
    make_unprunable(worst)
    with tempfile.TemporaryDirectory() as folder:
        for name, module in (("Random", random), ("Worst", worst)):
            path = Path(folder, f"{name}.h5")
            onecu.from_module(module, WIDE.points()[:2, :32]).save(path)
            for clouds, points in (WIDE.shape[:2], (128, 32768)):
                flags = f"--clouds {clouds} --cloud-points {points}".split()
                pruned, dense = (
                    program.timing(["--weights", str(path), *flags, *more], 10)["resident_ms"]
                    for more in ([], ["--dense"])
                )
                rows.append(
                    {
                        "Wide PointNet": f"{name} weights, {clouds} x {points}",
                        "Pruned ms": f"{pruned:.3f}",
                        "Dense ms": f"{dense:.3f}",
                        "Speed-up": f"{dense / pruned:.2f}",
                    }
                )
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.own_models", description=__doc__)
    parser.add_argument("words", nargs="*", help='keep the rows that hold one, such as "stock"')
    words = parser.parse_args().words or [""]
    if not torch.cuda.is_available():
        parser.error("needs a GPU")
    faults: list[str] = []
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    if cases := [case for case in CASES if any(word in case.name for word in words)]:
        with multiprocessing.get_context("spawn").Pool(len(cases)) as pool:
            pool.map(warm_compiler_cache, cases)
        print(f"\n{markdown([case_row(case, faults) for case in cases])}", flush=True)
    if any(word in STOCK.name for word in words):
        print(f"\n{markdown(stock_rows(faults))}")
    if any(word in "pruning" for word in words):
        print(f"\n{markdown(pruning_rows())}")
    for fault in faults:
        print(fault, file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
