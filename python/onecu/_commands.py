"""What the package's own commands do. Each takes its parsed flags and returns an exit status."""

import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from onecu._checkpoint import Checkpoint
from onecu._cloud_files import Entry, write_dataset
from onecu._datasets import OnError, Sources
from onecu._errors import note
from onecu._folders import class_numbers
from onecu._formats.scan import ReadOptions, split_names
from onecu._labels import match_classes
from onecu._loading import model_of
from onecu._model import Model
from onecu._model_files import Opened, open_file, open_with_module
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
from onecu._weight_files import write_checkpoint

BATCH_POINTS = 1 << 22
Answer = tuple[str, int | None, np.ndarray]  # A name, a label and log-probabilities.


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


def open_model(flags: Namespace, path: Path) -> Opened:
    settings = parse_settings(getattr(flags, "set", None))
    if not flags.module:
        if flags.example:
            raise Error("--example goes with --module")
        return open_file(path, settings)
    if settings:
        raise Error("--set does not go with --module, since the module has its own settings")
    return open_with_module(path, flags.module, flags.example)


def load_model(flags: Namespace, checkpoint: Checkpoint | None = None) -> Model:
    checkpoint = checkpoint or open_model(flags, flags.weights).checkpoint
    if not checkpoint.channels:
        raise Error(f"{flags.weights}: takes no clouds; onecu infer --input runs it on arrays")
    checkpoint = checkpoint.remembering(flags.normalize, getattr(flags, "class_names", None))
    model = model_of(checkpoint, flags.device or "auto", flags.precision)
    if flags.fields and model.fields and list(split_names(flags.fields)) != model.fields:
        note(f"{flags.weights}: was trained on the fields {', '.join(model.fields)}")
    return model


def sources_for(flags: Namespace, model: Model | None, with_loose: bool = True) -> Sources:
    channels = model.channels if model else getattr(flags, "channels", None)
    fields = flags.fields or (model.fields if model else None)
    options = ReadOptions.of(
        channels, fields, flags.columns, flags.decimal, flags.mesh_points, flags.seed
    )
    return Sources(flags.data, options, flags.split, with_loose=with_loose)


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
    predict: Callable[[list[np.ndarray]], Any], batch: list[Entry], on_error: OnError | None
) -> list[tuple[Entry, np.ndarray]]:
    try:
        return list(zip(batch, predict([e.cloud.points for e in batch]), strict=True))
    except Error as error:
        if not (found := re.fullmatch(r"cloud (\d+) (.*)", str(error))):
            raise
        named = Error(f"{batch[int(found[1])].name}: {found[2]}")
        if not on_error:
            raise named from error
    if len(batch) > 1:  # Any number of its clouds may be faulty.
        return [answer for entry in batch for answer in _run(predict, [entry], on_error)]
    on_error(named)
    return []


def answers_of(
    model: Model, sources: Sources, on_error: OnError | None, category: int | None = None
) -> Iterator[tuple[Entry, np.ndarray]]:
    inputs = 0 if isinstance(model, PointNet) else len(model._sample_arguments)
    if inputs != (category is not None):
        takes = ["no --category", "--category K", f"{inputs} inputs; see onecu infer --input"]
        raise Error(f"{model._checkpoint.origin}: takes {takes[min(inputs, 2)]}")
    predict = partial(model.predict, category=category) if inputs else model.predict
    answered = False
    for batch in _batches(sources.entries(on_error)):
        answers = _run(predict, batch, on_error)
        answered = answered or bool(answers)
        yield from answers
    if not answered:
        raise Error("no cloud could be classified")


def _model_labels(names: list[str], used: set[int], model: Model) -> dict[int, int]:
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


def _labelled_answers(
    model: Model, sources: Sources, on_error: OnError | None, category: int | None
) -> list[Answer]:
    """The labels are the model's."""
    answers, named = [], range(len(sources.class_names))
    for entry, logp in answers_of(model, sources, on_error, category):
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


def _prediction_rows(model: Model, answers: list[Answer]) -> Iterator[list[str]]:
    names = model.class_names
    logp_titles = [f"logp{i}" for i in range(model.classes)]
    yield [*PREDICTION_TITLES, *logp_titles] + ["predicted_name"] * bool(names)
    for name, label, logp in answers:
        row = [csv_text(name), "" if label is None else str(label), str(logp.argmax())]
        yield row + [f"{x:.9g}" for x in logp] + ([csv_text(names[logp.argmax()])] if names else [])


def _output_rows(model: Model, answers: Iterator[tuple[Entry, np.ndarray]]) -> Iterator[list[str]]:
    yield ["name", *["row"] * model.per_point, *(f"output{i}" for i in range(model.classes))]
    for entry, values in answers:
        for index, row in enumerate(values.reshape(-1, model.classes)):
            yield [
                csv_text(entry.name),
                *[str(index)] * model.per_point,
                *(f"{x:.9g}" for x in row),
            ]


def _give_raw_outputs(flags: Namespace, model: Model, answers: Iterator[Any]) -> None:
    if flags.out:
        write_csv(flags.out, _output_rows(model, answers))
        return
    if model.per_point:
        raise Error(
            f"{flags.weights}: has a result for each point; write them with --out F.csv, or label "
            "a scan with onecu segment"
        )
    lines = [f"{e.name}: {' '.join(f'{x:.6g}' for x in row.ravel())}" for e, row in answers]
    print(*map(printable, lines), sep="\n")
    if model.classes > 1:
        note("these are raw outputs; if they are the scores of classes, give --class-names")


def predict(flags: Namespace) -> int:
    model, failures = load_model(flags), Failures(flags)
    sources, names = sources_for(flags, model), model.class_names
    if flags.out:
        require_no_input(flags.out, [flags.weights, *(file for file, _ in sources.files)])
        require_place_for_predictions(flags.out)
    if not model.is_classifier or model.per_point:
        _give_raw_outputs(
            flags, model, answers_of(model, sources, failures.on_error, flags.category)
        )
        return failures.status()
    model = model._as_classifier()
    answers = _labelled_answers(model, sources, failures.on_error, flags.category)
    if flags.out:
        write_csv(flags.out, _prediction_rows(model, answers))
    else:
        for name, _, logp in answers:
            answer = names[logp.argmax()] if names else f"class {logp.argmax()}"
            print(printable(f"{name}: {answer} ({np.exp(logp.max()):.1%})"))
    if hits := [label == logp.argmax() for _, label, logp in answers if label is not None]:
        print(f"accuracy: {np.mean(hits):.4f} ({sum(hits)} of {len(hits)} labelled clouds)")
    return failures.status()


def convert(flags: Namespace) -> int:
    require_no_input(flags.destination, [flags.source])
    checkpoint = open_model(flags, flags.source).checkpoint
    checkpoint = checkpoint.remembering(flags.normalize, flags.class_names, flags.fields)
    write_checkpoint(flags.destination, checkpoint)
    return 0


def pack(flags: Namespace) -> int:
    sources, failures = sources_for(flags, None, with_loose=False), Failures(flags)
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
