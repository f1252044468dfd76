"""beat.py --gradients: three optimizer steps on each case, every tensor against autograd."""

import json
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from harness.autograd import RaggedTwin
from harness.cases import training_batch
from harness.dumps import is_per_point
from harness.gradient_errors import (
    BOUND,
    Errors,
    OptimizerTwin,
    Step,
    autocast_tensors,
    followed_errors,
    unfollowed_ratios,
)
from harness.program import find_program
from harness.report import print_result
from harness.settings import Settings
from harness.subject import Subject, load_subject
from reference.architecture import Tensors
from reference.command import InputError
from reference.weights import write_weights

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
            generator = np.random.default_rng([seed, case])
            clouds = training_batch(subject, case, settings.points, generator)
            labels = generator.integers(len(subject.tensors["fc3.bias"]), size=len(clouds))
            optimizer = OPTIMIZERS[case % len(OPTIMIZERS)]
            with tempfile.TemporaryDirectory() as scratch:
                dump = _dump(settings, subject, path, optimizer, clouds, labels, Path(scratch))
                _judge(dump, subject.tensors, clouds, labels, findings)
        failed |= _print_findings(findings)
    print_result(len(failed), settings.data_num)
    return 1 if failed else 0


def _dump(
    settings: Settings,
    subject: Subject,
    path: str,
    optimizer: str,
    clouds: list[np.ndarray],
    labels: np.ndarray,
    scratch: Path,
) -> Path:
    case = scratch / "in" / "case"
    case.mkdir(parents=True)
    np.save(case / "input.npy", np.concatenate(clouds))
    np.save(case / "offsets.npy", np.cumsum([0, *map(len, clouds)], dtype=np.int64))
    np.save(case / "labels.npy", labels.astype(np.int64))
    write_weights(scratch / "weights.h5", subject.tensors)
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


def _judge(
    dump: Path, weights: Tensors, clouds: list[np.ndarray], labels: np.ndarray, findings: Findings
) -> None:
    manifest = json.loads((dump / "manifest.json").read_bytes())
    findings.description = "path {path}, device {device}, {precision}".format_map(manifest)
    weights = {name: value.astype(np.float32) for name, value in weights.items()}
    parameters = {name: value for name, value in weights.items() if ".running_" not in name}
    optimizer = OptimizerTwin(manifest["name"], parameters, STEPS)

    no_dropout = np.ones((len(clouds), len(weights["fc2.bias"])))
    model = RaggedTwin(weights, torch.float64).run(clouds, labels, no_dropout)
    shapes = {name: value.shape for name, value in {**model, **weights}.items()}
    shapes["dropout.mask"] = no_dropout.shape
    if manifest["path"] == "fused":
        shapes = _fused_shapes(shapes, [*model], weights)

    for number in range(1, STEPS + 1):
        dumped = {name: _read(dump, f"step{number}.{name}", shapes[name]) for name in shapes}
        step = Step(weights, clouds, labels, dumped["dropout.mask"], dumped)
        autocast: Errors = {}
        if manifest["precision"] == "fp16":
            theirs = autocast_tensors(step)
            autocast = followed_errors(step, theirs)
            findings.unfollowed += unfollowed_ratios(step, theirs)
        findings.add(followed_errors(step, dumped) | optimizer.errors(step), autocast)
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


def _read(dump: Path, name: str, shape: Shape) -> np.ndarray:
    file = dump / f"{name}.npy"
    if not file.exists() or (value := np.load(file)).shape != shape:
        raise InputError(f"onecu dump wrote no tensor {name} of shape {list(shape)}")
    return np.asarray(value)


def _print_findings(findings: Findings) -> set[int]:
    print(f"\n{findings.description}\n{'tensor':<34}{'relative error':>15}{'bound':>10}")
    failed: set[int] = set()
    wrong = []
    for name in findings.ours:
        error, bound, cases = findings.verdict(name)
        print(f"{name:<34}{error:>15.1e}{bound:>10.1e}  {'WRONG' if cases else 'ok'}")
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
