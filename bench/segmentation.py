"""Segmentation of a classified LAS or LAZ tile: its speed from file to file, and its accuracy.

speed: copies of the tile are laid side by side in one LAZ file, which a new process labels.
accuracy: onecu and PyTorch train on one side of the tile, and are scored on the rest. With each
seed, they get the same starting weights, blocks, class weights, recipe and voting, so only their
dropout and their rounding differ. PyTorch runs eagerly, in its default precision.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import laspy
import numpy as np

import onecu
from bench.table import markdown
from onecu._segmentation.progress import Progress
from onecu._segmentation.row_file import Scratch
from onecu._segmentation.training_data import DataOptions, read_training_data
from onecu._settings import parse_settings

STAGES = ("read", "sort", "clouds", "model", "vote", "write")
FIELDS = ("x", "y", "z", "intensity", "red", "green", "blue")
SIDES = {"west": ("X", 1), "east": ("X", -1), "south": ("Y", 1), "north": ("Y", -1)}
PEER_MODELS = ("pointnet2_sem_seg", "pointnet2_sem_seg_msg")
PEER_SETTINGS = ("centres", "radii", "neighbours")


class StandIn:
    """A model that costs next to nothing: it tells high points from low ones."""

    classes = 3

    def __init__(self, channels: int) -> None:
        self.channels = channels

    def predict(self, clouds: np.ndarray, /, *_: Any, **__: Any) -> np.ndarray:
        rows = np.log(np.array([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]], np.float32))
        return np.asarray(rows.take((clouds[..., 2] > 0.1).view(np.uint8), axis=0))


def write_copies(tile: Path, points: float, path: Path) -> None:
    las = laspy.read(tile)
    copies = max(round(points / len(las)), 1)
    x, y, across = np.array(las.X), np.array(las.Y), math.ceil(math.sqrt(copies))
    with laspy.open(path, "w", header=las.header) as file:
        for copy in range(copies):
            las.points.X = x + copy % across * (int(np.ptp(x)) + 1)
            las.points.Y = y + copy // across * (int(np.ptp(y)) + 1)
            file.write_points(las.points)


def peak_mib() -> str:
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return f"{int(kib) / 1024:.0f}"


def draw_batches(flags: argparse.Namespace, path: Path, fields: list[str]) -> dict[str, str]:
    """All that training does with the tile. The model's own memory does not depend on it."""
    with Scratch(path) as scratch:
        options = DataOptions(block=flags.block, fields=fields)
        sampler = read_training_data([path], options, scratch, Progress())
        for step in range(100):
            sampler.draw(16, np.random.default_rng(step))
    return {"Training's peak MiB": peak_mib()}


def label_file(flags: argparse.Namespace, path: Path, fields: list[str]) -> dict[str, str]:
    model: Any = StandIn(len(fields))
    if flags.model != "stand-in":
        model = onecu.new_model(flags.model, len(fields), 3, settings=flags.set)
        model.predict(np.random.default_rng(0).random((2, 4096, len(fields)), np.float32))
    divide = [flags.block] * 3 + [65536] * (len(fields) - 3)
    layout = {"frame": "block", "block": flags.block, "fields": fields, "divide": divide}
    start, cpu_start = time.perf_counter(), sum(os.times()[:4])
    result = onecu.segment(
        model, path, path.with_name("out.laz"), votes=flags.votes, codes=[2, 6, 1], **layout
    )
    seconds = time.perf_counter() - start
    cpu_seconds = sum(os.times()[:4]) - cpu_start  # The decompressor is a child process.
    return {
        "Points": f"{result.points:,}",
        "Seconds": f"{seconds:.1f}",
        "CPU seconds": f"{cpu_seconds:.0f}",
        "Million points/s": f"{result.points / seconds / 1e6:.2f}",
        **{stage: f"{result.seconds[stage] / seconds:.0%}" for stage in STAGES},
        "Peak MiB": peak_mib(),
    }


def speed(flags: argparse.Namespace) -> None:
    with laspy.open(flags.tile) as file:
        names = {name.lower() for name in file.header.point_format.dimension_names}
    fields = [field for field in FIELDS if field in names]
    rows: list[dict[str, str]] = []
    for millions in flags.millions:
        with tempfile.TemporaryDirectory() as folder:
            write_copies(flags.tile, millions * 1e6, path := Path(folder, "in.laz"))
            rows.append({})
            for measure in (label_file, draw_batches):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    rows[-1] |= process.submit(measure, flags, path, fields).result()
                print(rows[-1], file=sys.stderr)
    print(markdown(rows))


def split_tile(flags: argparse.Namespace, folder: Path) -> tuple[Path, Path]:
    las, (axis, sign) = laspy.read(flags.tile), SIDES[flags.side]
    position = sign * np.array(las[axis], np.int64)
    is_trained = position < np.quantile(position, flags.share)
    las[is_trained].write(folder / "trained.las")
    las[~is_trained].write(folder / "scored.las")
    return folder / "trained.las", folder / "scored.las"


def with_onecu(flags: argparse.Namespace, tile: Path, seed: int) -> tuple[Any, dict[str, Any]]:
    options = {"model": flags.model, "block": flags.block, "points": flags.points, "seed": seed}
    options |= {"epochs": flags.epochs, "steps": flags.steps, "settings": flags.set}
    return onecu.train_segmenter(tile, validation=0, **options), {}


def with_pytorch(flags: argparse.Namespace, tile: Path, seed: int) -> tuple[Any, dict[str, Any]]:
    from bench.segmenter_peer import train

    model, layout = train(flags, tile, seed)
    return model, {k: v for k, v in asdict(layout).items() if k not in ("label", "categories")}


def accuracy(flags: argparse.Namespace) -> None:
    if flags.model not in PEER_MODELS or flags.set.keys() - set(PEER_SETTINGS):
        raise SystemExit(
            f"accuracy takes {' or '.join(PEER_MODELS)}, and sets only {', '.join(PEER_SETTINGS)}"
        )
    trainers = {"onecu": with_onecu, "PyTorch": with_pytorch}
    mious: dict[str, list[float]] = {name: [] for name in trainers}
    seconds: dict[str, list[float]] = {name: [] for name in trainers}
    with tempfile.TemporaryDirectory() as folder:
        trained, scored = split_tile(flags, Path(folder))
        # They take turns, so a run that is cut short still compares them.
        for seed, (name, train) in itertools.product(range(flags.seeds), trainers.items()):
            start = time.perf_counter()
            model, layout = train(flags, trained, seed)
            seconds[name].append(time.perf_counter() - start)
            scores = onecu.segment(model, scored, **layout).scores
            if scores is None:
                raise SystemExit(f"{flags.tile}: the part to be scored has no labels")
            mious[name].append(scores.miou)
            print(f"{name}, seed {seed}: {seconds[name][-1]:.1f} s\n{scores}\n", flush=True)
    rows = [
        {
            "Trainer": name,
            "Mean mIoU": f"{statistics.mean(mious[name]):.3f}",
            "Lowest": f"{min(mious[name]):.3f}",
            "Highest": f"{max(mious[name]):.3f}",
            "Median seconds": f"{statistics.median(seconds[name]):.1f}",
        }
        for name in trainers
    ]
    print(markdown(rows))


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.segmentation",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("measure", choices=("speed", "accuracy"))
    add("tile", type=Path)
    add("--model", default="pointnet2_sem_seg", help="a preset; speed also takes stand-in")
    add("--set", nargs="+", metavar="NAME=VALUE", help="the preset's settings")
    add("--block", type=float, default=20, help="default: 20")
    add = parser.add_argument_group("speed").add_argument
    add("--millions", type=float, nargs="+", default=[5, 50], help="of points (default: 5 50)")
    add("--votes", type=int, default=3, help="default: 3")
    add = parser.add_argument_group("accuracy").add_argument
    add("--side", choices=SIDES, default="west", help="to train on (default: west)")
    add("--share", type=float, default=0.6, help="of the points, to train on (default: 0.6)")
    add("--seeds", type=int, default=5, help="default: 5")
    add("--epochs", type=int, default=30, help="default: 30")
    add("--steps", type=int, help="as in onecu train")
    add("--points", type=int, help="as in onecu train")
    add("--plain-searches", action="store_true", help="in PyTorch, in the place of onecu.ops")
    flags = parser.parse_args(words)
    flags.set = parse_settings(flags.set)
    (speed if flags.measure == "speed" else accuracy)(flags)


if __name__ == "__main__":
    main()
