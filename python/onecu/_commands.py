"""What the package's own commands do. Each takes its parsed flags and returns an exit status."""

import csv
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from onecu import _native
from onecu._atomic import replacing
from onecu._datasets import Entry, class_names_of, entries_of, write_dataset
from onecu._errors import import_torch
from onecu._model import DEMO, PointNet
from onecu._native import Error
from onecu._weight_files import read_checkpoint, write_checkpoint

BATCH_POINTS = 1 << 22
TOLERANCES = {"fp16": 1e-3, "fp32": 1e-5}


def _refuse_overwriting(out: Path, *inputs: Path) -> None:
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise Error(f"{out}: would overwrite an input")


def _load(flags: Namespace) -> PointNet:
    return PointNet.load(
        flags.weights,
        device=flags.device or "auto",
        precision=flags.precision,
        normalize=flags.normalize,
        class_names=getattr(flags, "class_names", None),
    )


def _batches(entries: Iterator[Entry]) -> Iterator[list[Entry]]:
    batch, points = [], 0
    for entry in entries:
        batch.append(entry)
        points += len(entry.points)
        if points >= BATCH_POINTS:
            yield batch
            batch, points = [], 0
    if batch:
        yield batch


def _answers(model: PointNet, flags: Namespace) -> Iterator[tuple[Entry, np.ndarray]]:
    for batch in _batches(entries_of(flags.data, model.channels, flags.mesh_points, flags.seed)):
        try:
            logp = model.predict([entry.points for entry in batch])
        except Error as error:
            if not (found := re.fullmatch(r"cloud (\d+) (.*)", str(error))):
                raise
            raise Error(f"{batch[int(found[1])].name}: {found[2]}") from error
        yield from zip(batch, logp, strict=True)
    if not flags.device and model.device == "cpu":
        print(f"onecu: ran on the CPU: {_native.why_no_gpu()}", file=sys.stderr)


def _label_in_model(entry: Entry, data_names: list[str], model: PointNet) -> int | None:
    """Where the data and the model both name their classes, the names decide."""
    label = entry.label
    if label is not None and model.class_names and 0 <= label < len(data_names):
        if data_names[label] not in model.class_names:
            raise Error(f"{entry.name}: the model has no class {data_names[label]}")
        return model.class_names.index(data_names[label])
    if label is not None and not 0 <= label < model.classes:
        raise Error(
            f"{entry.name}: has label {label}, outside the model's classes 0 to {model.classes - 1}"
        )
    return label


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running it."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def predict(flags: Namespace) -> int:
    if flags.out:
        _refuse_overwriting(flags.out, flags.weights, *flags.data)
    model = _load(flags)
    data_names, names = class_names_of(flags.data), model.class_names
    rows = [
        (entry.name, _label_in_model(entry, data_names, model), int(logp.argmax()), logp)
        for entry, logp in _answers(model, flags)
    ]
    if flags.out:
        with (
            replacing(flags.out) as scratch,
            scratch.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.writer(file, lineterminator="\n")
            titles = [f"logp{i}" for i in range(model.classes)] + ["predicted_name"] * bool(names)
            writer.writerow(["name", "label", "predicted", *titles])
            for name, label, best, logp in rows:
                cells = [f"{x:.9g}" for x in logp] + ([_as_text(names[best])] if names else [])
                writer.writerow([_as_text(name), label, best, *cells])
    else:
        for name, _, best, logp in rows:
            print(f"{name}: {names[best] if names else f'class {best}'} ({np.exp(logp[best]):.1%})")
    if hits := [label == best for _, label, best, _ in rows if label is not None]:
        print(f"accuracy: {np.mean(hits):.4f} ({sum(hits)} of {len(hits)} labelled clouds)")
    return 0


def check(flags: Namespace) -> int:
    torch = import_torch("onecu check")
    from onecu._pytorch import PlainPointNet

    model = _load(flags)
    on_gpu = model.device == "cuda" and torch.cuda.is_available()
    plain = PlainPointNet(model._checkpoint, "cuda" if on_gpu else "cpu")
    rows = [(e.name, logp, plain.log_probabilities(e.points)) for e, logp in _answers(model, flags)]
    ours, theirs = np.array([row[1] for row in rows]), np.array([row[2] for row in rows])
    error = np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1)
    gaps = np.abs(ours - theirs).max(axis=1)
    tolerance = TOLERANCES[model.precision]
    print(f"model: {model!r}")
    same = np.sum(ours.argmax(1) == theirs.argmax(1))
    print(f"same class as PyTorch in float64: {same} of {len(rows)} clouds")
    print(f"largest difference of a log-probability: {gaps.max():.2e} ({rows[gaps.argmax()][0]})")
    print(f"relative L2 error: {error:.2e} (the limit in {model.precision} is {tolerance:.0e})")
    if error <= tolerance:
        print("agrees")
        return 0
    print("DISAGREES; try --precision fp32" if model.precision == "fp16" else "DISAGREES")
    return 1


def convert(flags: Namespace) -> int:
    checkpoint = read_checkpoint(flags.source)
    checkpoint = checkpoint.remembering(flags.normalize, flags.class_names)
    write_checkpoint(flags.destination, checkpoint)
    return 0


def pack(flags: Namespace) -> int:
    _refuse_overwriting(flags.out, *flags.data)
    names = class_names_of(flags.data)
    entries = entries_of(flags.data, flags.channels, flags.mesh_points, flags.seed, flags.split)
    print(f"clouds: {write_dataset(flags.out, entries, names)}")
    if names:
        print(f"classes: {', '.join(names)}")
    return 0


def demo(_: Namespace) -> int:
    model = PointNet.load(DEMO / "weights.h5")
    print(model)
    if model.device == "cpu":
        print(f"onecu: running on the CPU: {_native.why_no_gpu()}", file=sys.stderr)
    for entry in entries_of([DEMO / "digits.h5"], model.channels, 1, 0):
        logp = model.predict(entry.points)[0]
        print(f"digit {entry.label}: predicted {logp.argmax()} ({np.exp(logp.max()):.1%})")
    return 0
