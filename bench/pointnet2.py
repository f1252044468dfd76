"""Times the searches, the segmenters and PointNet++ on a GPU, against PyTorch and Triton.

"As written" is the reference module, with its searches in PyTorch. "Best" has them in Triton, with
16-bit autocast and a CUDA graph, and is the faster of that with and without torch.compile. The exit
status is 1 if onecu's indices differ from the peer's, or its answers from those in float64.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import onecu
from bench import triton_searches
from bench.table import markdown
from bench.timing import graphed, median_ms
from reference import pointnet2, searches

CLASSES = 13
REPEATS = 20
CHECKED_CLOUDS = 4
TOLERANCE = 2e-3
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


def ellipsoids(clouds: int, points: int, channels: int = 3) -> Tensor:
    """Surfaces inside the unit sphere, with random further channels."""
    torch.manual_seed(0)
    xyz = nn.functional.normalize(torch.randn(clouds, points, 3), dim=2)
    xyz *= 0.2 + 0.8 * torch.rand(clouds, 1, 3)
    return torch.cat([xyz, torch.rand(clouds, points, channels - 3)], 2).cuda()


def replayed_ms(work: Callable[[], object]) -> float:
    return median_ms(graphed(work), "cuda", REPEATS)[0]


def search_rows(faults: list[str]) -> Iterator[dict[str, str]]:
    xyz = ellipsoids(128, 4096)
    centres = onecu.ops.gather(xyz, onecu.ops.farthest_points(xyz, 1024))
    works: list[tuple[str, str, tuple[Any, ...]]] = [
        ("1,024 of 4,096", "farthest_points", (xyz[:1], 1024)),
        ("the same in 128 clouds", "farthest_points", (xyz, 1024)),
        ("16,384 of 120,000", "farthest_points", (ellipsoids(1, 120000), 16384)),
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


def peer_cells(case: Case, inputs: list[Tensor]) -> dict[str, str]:
    def work(half: bool, compiles: bool = False) -> Callable[[], None]:
        search = triton_searches if half else searches
        module: Any = pointnet2.build(case.model, case.shape[2], CLASSES, search=search)
        module.cuda().train(case.trains)
        return peer_work(case, torch.compile(module) if compiles else module, inputs, half)

    torch.compiler.reset()
    best = min(replayed_ms(work(True, compiles)) for compiles in (False, True))
    return {
        "As written ms": f"{median_ms(work(False), 'cuda', 3)[0]:.1f}",
        "Best ms": f"{best:.3f}",
    }


def training_step_ms(model: onecu.Model, points: Tensor) -> float:
    """From the second epoch of REPEATS batches, which come from the host."""
    clouds = points.repeat(REPEATS, 1, 1).cpu().numpy()
    labels = torch.randint(CLASSES, clouds.shape[: 1 + model.per_point]).numpy()
    epochs: list[onecu.Epoch] = []
    onecu.train(clouds, labels, model=model, batch=len(points), epochs=2, on_epoch=epochs.append)
    return 1e3 * (epochs[1].seconds - epochs[0].seconds) / REPEATS


def model_row(case: Case, peers: bool, faults: list[str]) -> dict[str, str]:
    inputs = [ellipsoids(*case.shape)]
    if "part" in case.model:
        inputs.append(torch.eye(pointnet2.CATEGORIES)[[0] * case.shape[0]].cuda())
    model = onecu.new_model(case.model, case.shape[2], CLASSES, device="cuda")
    row = {"Work": str(case), "onecu ms": "", "As a graph ms": "", "Relative L2": ""}
    if case.trains:
        row["onecu ms"] = f"{training_step_ms(model, inputs[0]):.3f}"
    else:
        work = partial(model.predict, *inputs)
        milliseconds, logp = median_ms(work, "cuda", REPEATS)
        exact = pointnet2.build(case.model, case.shape[2], CLASSES).cuda().double().eval()
        exact.load_state_dict(model.state_dict())
        with torch.no_grad():
            expected = exact(*(x[:CHECKED_CLOUDS].double() for x in inputs))
        logp = logp[:CHECKED_CLOUDS]
        error = float((logp - expected).norm() / expected.norm())
        same = float((logp.argmax(-1) == expected.argmax(-1)).double().mean())
        if not (error <= TOLERANCE and same >= SAME_LABELS):
            faults.append(f"{case}: the error is {error:.1e}, and {same:.1%} of labels agree")
        row["onecu ms"], row["Relative L2"] = f"{milliseconds:.3f}", f"{error:.1e}"
        row["As a graph ms"] = f"{replayed_ms(work):.3f}"
    return row | (peer_cells(case, inputs) if peers else {})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help='keep the rows that hold one, such as "search"')
    parser.add_argument("--no-peers", action="store_true", help="of the models; they take minutes")
    flags = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("needs a GPU")
    faults: list[str] = []
    words = flags.words or [""]
    print(torch.cuda.get_device_name())
    if any(word in "searches" for word in words):
        print(f"\n{markdown(list(search_rows(faults)))}", flush=True)
    if cases := [case for case in CASES if any(word in str(case) for word in words)]:
        print(f"\n{markdown([model_row(case, not flags.no_peers, faults) for case in cases])}")
    for fault in faults:
        print(fault, file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
