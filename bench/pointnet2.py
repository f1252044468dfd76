"""Times the searches, the segmenters and PointNet++ on a GPU, against PyTorch and Triton.

"As written" is the reference module, with its searches in PyTorch. "Tuned" has them in Triton, with
its convolutions as matrix products, 16-bit autocast and a CUDA graph. "Compiled" also has
torch.compile. All the rows compile at once, in a process each, and nothing is timed until they end.

The exit status is 1 if onecu's indices differ from the peer's, or its answers from those in
float64. Those answers are of models that PyTorch first trains briefly.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import onecu
from bench import triton_searches
from bench.segmenter_peer import KERNELS
from bench.table import markdown
from bench.timing import graphed, median_ms
from bench.timing_process import TimingProcess
from reference import pointnet2, searches

CLASSES = 13
REPEATS = 20
TRAINING_STEPS, TRAINING_BATCH = 200, 16
CHECKED_CLOUDS = 128  # Eight times as many for a classifier, since each gives it only one label.
TOLERANCES = {"fp16": 2e-3, "fp32": 1e-5}
SAME_LABELS = 0.995


@dataclass(frozen=True)
class Case:
    model: str
    shape: tuple[int, int, int]
    trains: bool = False

    def __str__(self) -> str:
        return f"{'train ' * self.trains}{self.model}, {' x '.join(map(str, self.shape))}"


CASES = [
    Case("pointnet_sem_seg", (32, 4096, 9)),
    Case("pointnet_part_seg", (32, 2048, 6)),
    Case("pointnet2_cls_ssg", (128, 1024, 3)),
    Case("pointnet2_cls_msg", (128, 1024, 6)),
    Case("pointnet2_sem_seg", (128, 4096, 9)),
    Case("pointnet2_cls_ssg", (1, 1024, 3)),
    Case("pointnet2_sem_seg", (1, 4096, 9)),
    Case("pointnet_sem_seg", (16, 4096, 9), trains=True),
    Case("pointnet2_cls_ssg", (32, 1024, 3), trains=True),
    Case("pointnet2_sem_seg", (16, 4096, 9), trains=True),
]


def ellipsoids(clouds: int, points: int, channels: int = 3, seed: int = 0) -> Tensor:
    """Surfaces inside the unit sphere, with random further channels."""
    rng = torch.Generator().manual_seed(seed)
    xyz = nn.functional.normalize(torch.randn(clouds, points, 3, generator=rng), dim=2)
    xyz *= 0.2 + 0.8 * torch.rand(clouds, 1, 3, generator=rng)
    return torch.cat([xyz, torch.rand(clouds, points, channels - 3, generator=rng)], 2)


def inputs_of(name: str, points: Tensor) -> list[Tensor]:
    category = points.new_zeros(len(points), pointnet2.CATEGORIES)
    category[:, 0].fill_(1)
    return [points, category] if "part" in name else [points]


def labels_of(name: str, points: Tensor) -> Tensor:
    """A cloud's longest axis, with its shortest one or with each point's quadrant."""
    axes = points[..., :3].amax(1)
    if "cls" in name:
        return 3 * axes.argmax(1) + axes.argmin(1)
    return 4 * axes.argmax(1, True) + 2 * (points[..., 0] > 0) + (points[..., 1] > 0)


def train(name: str, module: nn.Module, points: int, channels: int, steps: int) -> nn.Module:
    """New weights give every point almost the same scores, which hides a fault in a deep layer."""
    device = next(module.parameters()).device
    optimizer = torch.optim.AdamW(module.parameters(), 3e-3, fused=device.type == "cuda")
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    # An upload in each step would make it wait for the GPU.
    batches = [ellipsoids(TRAINING_BATCH, points, channels, 1 + step) for step in range(steps)]
    for clouds in torch.stack(batches).to(device):
        logp = module(*inputs_of(name, clouds)).flatten(0, -2)
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.nll_loss(logp, labels_of(name, clouds).flatten()))
        optimizer.step()
        schedule.step()
    return module.eval().requires_grad_(False)


@cache
def trained_state(name: str, points: int, channels: int) -> dict[str, Tensor]:
    torch.manual_seed(0)
    module = pointnet2.build(name, channels, CLASSES, search=KERNELS).cuda()
    return train(name, module, points, channels, TRAINING_STEPS).cpu().state_dict()


def loaded(state: dict[str, Tensor], **options: Any) -> onecu.Model:
    with tempfile.TemporaryDirectory() as folder:
        torch.save(state, path := Path(folder, "weights.pth"))
        return onecu.load(path, **options)


def in_batches(case: Case, run: Callable[..., Any], points: Tensor, size: int) -> Tensor:
    batches = torch.split(points, size)
    return torch.cat([torch.as_tensor(run(*inputs_of(case.model, x))) for x in batches])


def error_cells(
    case: Case, module: nn.Module, models: list[onecu.Model], points: Tensor, faults: list[str]
) -> dict[str, str]:
    """Compares `models`, at the timed batch size, with `module`, which becomes float64."""
    with torch.no_grad():
        expected = in_batches(case, module.double().eval(), points.double(), 64)
    accuracy = float((expected.argmax(-1) == labels_of(case.model, points)).double().mean())
    if not accuracy > 0.5:
        faults.append(f"{case}: the model gets {accuracy:.0%} right, so its errors mean little")
    cells: dict[str, str] = {}
    for model in models:
        logp, precision = in_batches(case, model.predict, points, case.shape[0]), model.precision
        error = float((logp - expected).norm() / expected.norm())
        same = float((logp.argmax(-1) == expected.argmax(-1)).double().mean())
        if not (error <= TOLERANCES[precision] and same >= SAME_LABELS):
            faults.append(
                f"{case}, {precision}: the error is {error:.1e}, and {same:.2%} of labels agree"
            )
        cells |= {f"{precision} L2": f"{error:.1e}", f"{precision} labels": f"{same:.2%}"}
    return cells


def replayed_ms(work: Callable[[], object]) -> float:
    return median_ms(graphed(work), "cuda", REPEATS)[0]


def search_rows(faults: list[str]) -> Iterator[dict[str, str]]:
    xyz = ellipsoids(128, 4096).cuda()
    centres = onecu.ops.gather(xyz, onecu.ops.farthest_points(xyz, 1024))
    works: list[tuple[str, str, tuple[Any, ...]]] = [
        ("1,024 of 4,096", "farthest_points", (xyz[:1], 1024)),
        ("the same in 128 clouds", "farthest_points", (xyz, 1024)),
        ("16,384 of 120,000", "farthest_points", (ellipsoids(1, 120000).cuda(), 16384)),
        ("128 x 1,024 balls of 32 in 4,096", "ball_query", (xyz, centres, 0.1, 32)),
        ("3 of 1,024 for 128 x 4,096", "nearest_neighbours", (centres, xyz, 3)),
    ]
    for title, name, arguments in works:
        ours, peer = (partial(getattr(x, name), *arguments) for x in (onecu.ops, triton_searches))
        fits_triton = arguments[0].shape[1] <= 16384  # It keeps a cloud in registers.
        expected = peer() if fits_triton else getattr(searches, name)(*arguments)
        indices = ours()[1] if name == "nearest_neighbours" else ours()
        if not torch.equal(indices.long(), expected):
            faults.append(f"{name}, {title}: the indices differ")
        yield {
            "Search": f"{name}, {title}",
            "onecu ms": f"{replayed_ms(ours):.3f}",
            "Triton ms": f"{replayed_ms(peer):.3f}" if fits_triton else "",
        }


class Product(nn.Module):
    """A 1 x 1 convolution whose channels stay last in memory, as tensor cores take them."""

    weight: Tensor
    bias: Tensor | None

    def forward(self, x: Tensor) -> Tensor:
        rows = nn.functional.linear(x.movedim(1, -1), self.weight.flatten(1), self.bias)
        return rows.movedim(-1, 1)


def with_products(module: nn.Module) -> nn.Module:
    """Each layer changes in place, since a PointNet++ also keeps its layers in plain lists."""
    for layer in module.modules():
        if type(layer) in (nn.Conv1d, nn.Conv2d):
            layer.__class__ = Product
    return module


def peer_work(case: Case, module: Any, inputs: list[Tensor], half: bool) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(module.parameters(), fused=True, capturable=True)
    dtype = torch.bfloat16 if case.trains else torch.float16

    def work() -> None:
        with torch.set_grad_enabled(case.trains), torch.autocast("cuda", dtype, half, False):
            logp = module(*inputs)
        if case.trains:
            optimizer.zero_grad()
            logp[..., 0].float().mean().neg().backward()
            optimizer.step()

    return work


def case_inputs(case: Case) -> list[Tensor]:
    return inputs_of(case.model, ellipsoids(*case.shape).cuda())


def new_peer(case: Case, tuned: bool, compiles: bool = False) -> Callable[[], None]:
    search = triton_searches if tuned else searches
    module: Any = pointnet2.build(case.model, case.shape[2], CLASSES, search=search)
    (with_products(module) if tuned else module).cuda().train(case.trains)
    module = torch.compile(module, dynamic=False) if compiles else module
    return peer_work(case, module, case_inputs(case), tuned)


def compile_peer(case: Case) -> Callable[[], float]:
    work = new_peer(case, tuned=True, compiles=True)
    work()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return partial(replayed_ms, work)


def peer_cells(case: Case, compiled: TimingProcess, ours_ms: float) -> dict[str, str]:
    """A row whose peer was not compiled gets no ratio, since that would flatter onecu."""
    compiled_ms, tuned_ms = compiled.milliseconds(), replayed_ms(new_peer(case, tuned=True))
    best_ms = None if compiled_ms is None else min(compiled_ms, tuned_ms)
    return {
        "As written ms": f"{median_ms(new_peer(case, tuned=False), 'cuda', 1)[0]:.1f}",
        "Tuned ms": f"{tuned_ms:.3f}",
        "Compiled ms": "none" if compiled_ms is None else f"{compiled_ms:.3f}",
        "Times as fast": "" if best_ms is None else f"{best_ms / ours_ms:.2f}",
    }


def training_step_ms(model: onecu.Model, points: Tensor) -> float:
    """From the second epoch of REPEATS batches, which come from the host."""
    clouds = points.repeat(REPEATS, 1, 1).cpu().numpy()
    labels = torch.randint(CLASSES, clouds.shape[: 1 + model.per_point]).numpy()
    epochs: list[onecu.Epoch] = []
    onecu.train(clouds, labels, model=model, batch=len(points), epochs=2, on_epoch=epochs.append)
    return 1e3 * (epochs[1].seconds - epochs[0].seconds) / REPEATS


def checked_cells(case: Case, faults: list[str]) -> dict[str, str]:
    if case.trains:
        return {f"{precision} {kind}": "" for precision in TOLERANCES for kind in ("L2", "labels")}
    _, points, channels = case.shape
    state = trained_state(case.model, points, channels)
    models = [loaded(state, device="cuda", precision=precision) for precision in TOLERANCES]
    module = with_products(pointnet2.build(case.model, channels, CLASSES)).cuda()
    module.load_state_dict(state)
    checked = ellipsoids(CHECKED_CLOUDS * (1 if models[0].per_point else 8), points, channels)
    cells = error_cells(case, module, models, checked.cuda(), faults)
    torch.cuda.empty_cache()
    print(case, cells, file=sys.stderr)
    return cells


def timed_cells(case: Case, compiled: TimingProcess | None) -> dict[str, str]:
    inputs, (_, points, channels) = case_inputs(case), case.shape
    if case.trains:
        model = onecu.new_model(case.model, channels, CLASSES, device="cuda")
        fastest = training_step_ms(model, inputs[0])
        cells = {"onecu ms": f"{fastest:.3f}", "As a graph ms": ""}
    else:
        model = loaded(trained_state(case.model, points, channels), device="cuda", precision="fp16")
        work = partial(model.predict, *inputs)
        call_ms, fastest = median_ms(work, "cuda", REPEATS)[0], replayed_ms(work)
        cells = {"onecu ms": f"{call_ms:.3f}", "As a graph ms": f"{fastest:.3f}"}
    return cells | (peer_cells(case, compiled, fastest) if compiled else {})


def print_models(cases: list[Case], peers: bool, limit: float | None, faults: list[str]) -> None:
    start = time.monotonic()
    # Each process would otherwise start a compiler for every core.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    with ExitStack() as stack:
        compiled = {
            case: stack.enter_context(closing(TimingProcess(partial(compile_peer, case))))
            for case in (cases if peers else [])
        }
        errors = {case: checked_cells(case, faults) for case in cases}
        for process in compiled.values():
            process.wait(None if limit is None else max(start + limit - time.monotonic(), 0))
        print_table(
            {"Work": str(case)} | timed_cells(case, compiled.get(case)) | errors[case]
            for case in cases
        )


def print_table(rows: Iterator[dict[str, str]]) -> None:
    """Each row also goes to stderr at once, so a run that is cut short keeps what it measured."""
    done = []
    for row in rows:
        print(row, file=sys.stderr)
        done.append(row)
    print(f"\n{markdown(done)}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help='keep the rows that hold one, such as "search"')
    parser.add_argument("--no-peers", action="store_true", help="of the models; they take minutes")
    parser.add_argument("--compile-seconds", type=float, help="give up on peers that take longer")
    flags = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("needs a GPU")
    faults: list[str] = []
    words = flags.words or [""]
    torch.set_num_threads(1)  # The compilers need the other cores.
    print(torch.cuda.get_device_name())
    if cases := [case for case in CASES if any(word in str(case) for word in words)]:
        print_models(cases, not flags.no_peers, flags.compile_seconds, faults)
    if any(word in "searches" for word in words):
        print_table(search_rows(faults))
    for fault in faults:
        print(fault, file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
