"""beat.py --gradients: three optimizer steps on each case, every tensor against autograd."""

import json
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn

from harness.autograd import Batch, TrainingTwin
from harness.cases import training_batch
from harness.dumps import is_per_point
from harness.gradient_errors import (
    BOUND,
    Errors,
    OptimizerTwin,
    Step,
    autocast_tensors,
    followed_errors,
    loss_error,
    unfollowed_ratios,
)
from harness.program import find_program
from harness.report import print_result
from harness.settings import Settings
from harness.subject import Subject, load_subject
from reference.architecture import Tensors
from reference.command import InputError
from reference.pointnet import MaxOverPoints

OPTIMIZERS = ("adamw", "sgd", "adam")  # The cases take turns.
STEPS = 3

Shape = tuple[int, ...]


@dataclass
class Findings:
    """One path's errors: for each tensor, one for each step of each case."""

    description: str = ""
    ours: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    autocast: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    unfollowed: list[float] = field(default_factory=list)

    def add(self, ours: Errors, autocast: Errors) -> None:
        for name, error in ours.items():
            self.ours[name].append(error)
            if name in autocast:
                self.autocast[name].append(autocast[name])

    def verdict(self, name: str) -> tuple[float, float, set[int]]:
        """The error, its bound and the cases that fail."""
        errors = np.array(self.ours[name])
        if name not in self.autocast:
            return errors.max(), BOUND, set((np.flatnonzero(errors > BOUND) // STEPS).tolist())
        # A tensor of a few numbers can be lucky in one step, so all steps count together.
        ours, theirs = (np.sqrt(np.mean(np.square(e))) for e in (errors, self.autocast[name]))
        bound = max(theirs, BOUND)
        passed = np.isfinite(ours) and ours <= bound
        return ours, bound, set() if passed else set(range(len(errors) // STEPS))


def check_gradients(settings: Settings) -> int:
    subject = load_subject(settings, Path())
    seed = settings.seed or 0
    print(f"{subject}: {STEPS} training steps on {settings.data_num} cases from --seed {seed}")
    failed: set[int] = set()
    for path in settings.paths:
        findings = Findings()
        for case in range(settings.data_num):
            batch = _batch(subject, case, settings.points, np.random.default_rng([seed, case]))
            optimizer = OPTIMIZERS[case % len(OPTIMIZERS)]
            with tempfile.TemporaryDirectory() as scratch:
                dump = _dump(settings, subject, path, optimizer, batch, Path(scratch))
                _judge(dump, subject, batch, findings)
        failed |= _print_findings(findings)
    print_result(len(failed), settings.data_num)
    return 1 if failed else 0


def _batch(
    subject: Subject, case: int, points: int | None, generator: np.random.Generator
) -> Batch:
    clouds, preset = training_batch(subject, case, points, generator), subject.preset
    classes = preset.classes if preset else len(subject.tensors["fc3.bias"])
    if not preset or not preset.labels_points:
        return Batch(clouds, generator.integers(classes, size=len(clouds)))
    labels = generator.integers(-1, classes, size=sum(map(len, clouds)))
    if not preset.categories:
        return Batch(clouds, labels)
    return Batch(clouds, labels, generator.integers(preset.categories, size=len(clouds)))


def _dump(
    settings: Settings, subject: Subject, path: str, optimizer: str, batch: Batch, scratch: Path
) -> Path:
    case = scratch / "in" / "case"
    case.mkdir(parents=True)
    np.save(case / "input.npy", np.concatenate(batch.clouds))
    np.save(case / "offsets.npy", np.cumsum([0, *map(len, batch.clouds)], dtype=np.int64))
    np.save(case / "labels.npy", batch.labels)
    if batch.categories is not None:
        np.save(case / "categories.npy", batch.categories)
    subject.write_weights(scratch / "weights.h5")
    flags = {
        "--target": "training",
        "--name": optimizer,
        "--weights": scratch / "weights.h5",
        "--input": case.parent,
        "--out": scratch / "out",
        "--path": path,
        "--device": settings.device,
        "--precision": settings.precision,
    }
    words = [str(word) for flag, value in flags.items() if value for word in (flag, value)]
    result = subprocess.run(
        [find_program(), "dump", *words], capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise InputError(f"dump --path {path} failed: {result.stderr.strip()}")
    return scratch / "out" / case.name


def _judge(dump: Path, subject: Subject, batch: Batch, findings: Findings) -> None:
    manifest = json.loads((dump / "manifest.json").read_bytes())
    findings.description = "path {path}, device {device}, {precision}".format_map(manifest)
    weights = {name: value.astype(np.float32) for name, value in subject.tensors.items()}
    parameters = {name: value for name, value in weights.items() if ".running_" not in name}
    optimizer = OptimizerTwin(manifest["name"], parameters, STEPS)

    twin = TrainingTwin(weights, torch.float64, preset=subject.preset)
    model = twin.run(batch)
    shapes = {name: value.shape for name, value in {**model, **weights}.items()} | twin.mask_shapes
    if manifest["path"] == "fused" and subject.preset:
        listed = {name.removeprefix("step1.") for name in manifest["tensors"]}
        shapes = _fused_preset_shapes(shapes, twin, listed)
    elif manifest["path"] == "fused":
        shapes = _fused_shapes(shapes, [*model], weights)

    for number in range(1, STEPS + 1):
        dumped = {name: _read(dump, f"step{number}.{name}", shapes[name]) for name in shapes}
        masks = {name: dumped[name] for name in twin.mask_shapes}
        step = Step(weights, replace(batch, masks=masks), dumped, subject.preset)
        ours = followed_errors(step, dumped) | optimizer.errors(step)
        autocast: Errors = {}
        if manifest["precision"] == "fp16":
            theirs = autocast_tensors(step)
            autocast = followed_errors(step, theirs)
            findings.unfollowed += unfollowed_ratios(step, theirs)
            if subject.preset:
                # The outputs' errors cancel in this one number by chance, so autocast's is no
                # bound. The outputs are held to autocast's errors, and the loss to the outputs.
                ours["loss"] = loss_error(step)
                del autocast["loss"]
        findings.add(ours, autocast)
        weights = {name: dumped[name] for name in weights}


def _fused_shapes(shapes: dict[str, Shape], order: list[str], weights: Tensors) -> dict[str, Shape]:
    """Of the points' tensors, the fused path has only the hidden ReLUs and the winning rows."""
    kept = dict(shapes)
    for name, following in pairwise([*order, ""]):
        owner = name.removesuffix(".grad")
        stored = name == owner and ".relu" in name and not following.endswith(".pool")
        if owner not in weights and is_per_point(owner) and not stored:
            del kept[name]
        if name.endswith(".pool"):
            kept[f"{name}.rows"] = shapes[name]
    return kept


def _fused_preset_shapes(
    shapes: dict[str, Shape], twin: TrainingTwin, listed: set[str]
) -> dict[str, Shape]:
    """A layer's tensors may be absent, unless the reference needs them to follow a kink."""
    kept = dict(shapes)
    for name, following in pairwise([*twin.outputs, ""]):
        has_kink = isinstance(twin.layers[name], nn.ReLU | MaxOverPoints)
        is_needed = name == "logp" or (has_kink and f"{following}.rows" not in listed)
        for absent in ({f"{name}.grad"} if is_needed else {name, f"{name}.grad"}) - listed:
            kept.pop(absent, None)
        if isinstance(twin.layers[name], nn.ReLU):
            # A fused kernel may hand on this gradient with the ReLU's zeros already in it.
            kept.pop(f"{name}.grad", None)
        if f"{name}.rows" in listed:
            kept[f"{name}.rows"] = shapes[name]
    return kept


def _read(dump: Path, name: str, shape: Shape) -> np.ndarray:
    file = dump / f"{name}.npy"
    if not file.exists() or (value := np.load(file)).shape != shape:
        raise InputError(f"onecu dump wrote no tensor {name} of shape {list(shape)}")
    return np.asarray(value)


def _print_findings(findings: Findings) -> set[int]:
    width = max(34, *(len(name) + 1 for name in findings.ours))
    print(f"\n{findings.description}\n{'tensor':<{width}}{'relative error':>15}{'bound':>10}")
    failed: set[int] = set()
    wrong = []
    for name in findings.ours:
        error, bound, cases = findings.verdict(name)
        print(f"{name:<{width}}{error:>15.1e}{bound:>10.1e}  {'WRONG' if cases else 'ok'}")
        failed |= cases
        wrong += [f"{name}, case {min(cases)}"] if cases else []
    if findings.unfollowed:
        ratios = np.array(findings.unfollowed)
        print(
            f"where float64 decides for itself, the weights' gradients have a median of "
            f"{np.median(ratios):.2f} times autocast's error, and more in {np.mean(ratios > 1):.0%}"
        )
    if wrong:
        print(f"first wrong tensor: {wrong[0]}")
    return failed
