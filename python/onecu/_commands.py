"""What the package's own commands do. Each takes its parsed flags and returns an exit status."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from onecu._cloud_files import Entry, write_dataset
from onecu._datasets import OnError, Sources
from onecu._errors import import_optional, note
from onecu._folders import class_numbers
from onecu._formats.scan import ReadOptions, split_names
from onecu._labels import match_classes
from onecu._native import Error
from onecu._outputs import (
    PREDICTION_TITLES,
    csv_text,
    printable,
    require_no_input,
    require_place_for_clouds,
    require_place_for_predictions,
    write_csv,
)
from onecu._pointnet import DEMO, PointNet
from onecu._settings import parse_settings
from onecu._weight_files import read_checkpoint, write_checkpoint

BATCH_POINTS = 1 << 22
Answer = tuple[str, int | None, np.ndarray]  # A name, a label and log-probabilities.
TOLERANCES = {"fp16": 1e-3, "fp32": 1e-5}


class Failures:
    """With --keep-going, it lists each faulty scan and lets the run go on."""

    def __init__(self, flags: Namespace) -> None:
        self.count = 0
        self.on_error: OnError | None = self._report if flags.keep_going else None

    def _report(self, error: Error) -> None:
        self.count += 1
        print("onecu:", printable(error), file=sys.stderr)

    def status(self) -> int:
        if self.count:
            note(f"left out {self.count} that failed, as listed above")
        return int(self.count > 0)


def _load(flags: Namespace) -> PointNet:
    model = PointNet.load(
        flags.weights,
        device=flags.device or "auto",
        precision=flags.precision,
        normalize=flags.normalize,
        class_names=getattr(flags, "class_names", None),
    )
    if flags.fields and model.fields and list(split_names(flags.fields)) != model.fields:
        note(f"{flags.weights}: was trained on the fields {', '.join(model.fields)}")
    return model


def _sources(flags: Namespace, model: PointNet | None) -> Sources:
    channels = model.channels if model else flags.channels
    fields = flags.fields or (model.fields if model else None)
    options = ReadOptions.of(
        channels, fields, flags.columns, flags.decimal, flags.mesh_points, flags.seed
    )
    return Sources(flags.data, options, flags.split, with_loose=model is not None)


def _batches(entries: Iterator[Entry]) -> Iterator[list[Entry]]:
    batch, points = [], 0
    for entry in entries:
        batch.append(entry)
        points += len(entry.cloud.points)
        if points >= BATCH_POINTS:
            yield batch
            batch, points = [], 0
    if batch:
        yield batch


def _run(
    model: PointNet, batch: list[Entry], on_error: OnError | None
) -> list[tuple[Entry, np.ndarray]]:
    try:
        return list(zip(batch, model.predict([e.cloud.points for e in batch]), strict=True))
    except Error as error:
        if not (found := re.fullmatch(r"cloud (\d+) (.*)", str(error))):
            raise
        named = Error(f"{batch[int(found[1])].name}: {found[2]}")
        if not on_error:
            raise named from error
    if len(batch) > 1:  # Any number of its clouds may be faulty.
        return [answer for entry in batch for answer in _run(model, [entry], on_error)]
    on_error(named)
    return []


def _answers(
    model: PointNet, sources: Sources, on_error: OnError | None
) -> Iterator[tuple[Entry, np.ndarray]]:
    answered = False
    for batch in _batches(sources.entries(on_error)):
        answers = _run(model, batch, on_error)
        answered = answered or bool(answers)
        yield from answers
    if not answered:
        raise Error("no cloud could be classified")


def _model_labels(names: list[str], used: set[int], model: PointNet) -> dict[int, int]:
    """The model's label for each `used` class of the data; none, with a note, if one is unknown."""
    model_names = model.class_names or []
    if (labels := match_classes(names, used, model_names, model.classes)) is not None:
        return labels
    # Numbered folders may leave gaps, which are no classes.
    order = sorted(used, key=lambda i: names[i]) if class_numbers(names) else range(len(names))
    if not model_names and len(order) == model.classes:
        note("the model has no class names, so the data's classes were numbered in sorted order")
        return {label: place for place, label in enumerate(order)}
    if model_names:
        unknown = next(names[label] for label in sorted(used) if names[label] not in model_names)
        note(f"no accuracy: the model has no class {unknown}")
    else:
        note(
            f"no accuracy: the data's {len(order)} classes cannot be matched with the model's "
            f"{model.classes}, which have no names; give those with --class-names"
        )
    return {}


def _labelled_answers(model: PointNet, sources: Sources, on_error: OnError | None) -> list[Answer]:
    """The labels are the model's."""
    answers, named = [], range(len(sources.class_names))
    for entry, logp in _answers(model, sources, on_error):
        if entry.label is None or entry.label in named or 0 <= entry.label < model.classes:
            answers.append((entry.name, entry.label, logp))
            continue
        highest = model.classes - 1
        error = Error(
            f"{entry.name}: has label {entry.label}, outside the model's classes 0 to {highest}"
        )
        if not on_error:
            raise error
        on_error(error)
    used = {label for _, label, _ in answers if label is not None and label in named}
    labels = _model_labels(sources.class_names, used, model) if used else {}
    return [(name, labels.get(i) if i in used else i, logp) for name, i, logp in answers]


def _prediction_rows(model: PointNet, answers: list[Answer]) -> Iterator[list[str]]:
    names = model.class_names
    logp_titles = [f"logp{i}" for i in range(model.classes)]
    yield [*PREDICTION_TITLES, *logp_titles] + ["predicted_name"] * bool(names)
    for name, label, logp in answers:
        row = [csv_text(name), "" if label is None else str(label), str(logp.argmax())]
        yield row + [f"{x:.9g}" for x in logp] + ([csv_text(names[logp.argmax()])] if names else [])


def predict(flags: Namespace) -> int:
    model, failures = _load(flags), Failures(flags)
    sources, names = _sources(flags, model), model.class_names
    if flags.out:
        require_no_input(flags.out, [flags.weights, *(file for file, _ in sources.files)])
        require_place_for_predictions(flags.out)
    answers = _labelled_answers(model, sources, failures.on_error)
    if flags.out:
        write_csv(flags.out, _prediction_rows(model, answers))
    else:
        for name, _, logp in answers:
            answer = names[logp.argmax()] if names else f"class {logp.argmax()}"
            print(printable(f"{name}: {answer} ({np.exp(logp.max()):.1%})"))
    if hits := [label == logp.argmax() for _, label, logp in answers if label is not None]:
        print(f"accuracy: {np.mean(hits):.4f} ({sum(hits)} of {len(hits)} labelled clouds)")
    return failures.status()


def check(flags: Namespace) -> int:
    torch = import_optional("torch", "onecu check")
    from onecu._pytorch import PlainPointNet

    model, failures = _load(flags), Failures(flags)
    on_gpu = model.device == "cuda" and torch.cuda.is_available()
    plain = PlainPointNet(model._checkpoint, "cuda" if on_gpu else "cpu")
    rows = [
        (printable(entry.name), logp, plain.log_probabilities(entry.cloud.points))
        for entry, logp in _answers(model, _sources(flags, model), failures.on_error)
    ]
    ours, theirs = np.array([row[1] for row in rows]), np.array([row[2] for row in rows])
    error = np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1)
    gaps = np.abs(ours - theirs).max(axis=1)
    tolerance = TOLERANCES[model.precision]
    print(f"model: {model!r}")
    same = np.sum(ours.argmax(1) == theirs.argmax(1))
    print(f"same class as PyTorch in float64: {same} of {len(rows)} clouds")
    print(f"largest difference of a log-probability: {gaps.max():.2e} ({rows[gaps.argmax()][0]})")
    print(f"relative L2 error: {error:.2e} (the limit in {model.precision} is {tolerance:.0e})")
    status = failures.status()
    if error <= tolerance:
        print("agrees")
        return status
    print("DISAGREES; try --precision fp32" if model.precision == "fp16" else "DISAGREES")
    return 1


def convert(flags: Namespace) -> int:
    require_no_input(flags.destination, [flags.source])
    checkpoint = read_checkpoint(flags.source, parse_settings(flags.set))
    checkpoint = checkpoint.remembering(flags.normalize, flags.class_names, flags.fields)
    write_checkpoint(flags.destination, checkpoint)
    return 0


def pack(flags: Namespace) -> int:
    sources, failures = _sources(flags, None), Failures(flags)
    require_no_input(flags.out, (file for file, _ in sources.files))
    require_place_for_clouds(flags.out)
    count = write_dataset(flags.out, sources.entries(failures.on_error), sources.class_names)
    print(f"clouds: {count}")
    if sources.class_names:
        print(printable(f"classes: {', '.join(sources.class_names)}"))
    return failures.status()


def demo(_: Namespace) -> int:
    model = PointNet.load(DEMO / "weights.h5")
    print(model)
    for entry in Sources([DEMO / "digits.h5"], ReadOptions()).entries():
        logp = model.predict(entry.cloud.points)[0]
        print(f"digit {entry.label}: predicted {logp.argmax()} ({np.exp(logp.max()):.1%})")
    return 0
