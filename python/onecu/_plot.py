"""`onecu plot`."""

import csv
from argparse import Namespace
from pathlib import Path
from typing import Any

from onecu._commands import load_model, sources_for
from onecu._errors import reading
from onecu._native import Error
from onecu._outputs import is_predictions, printable, require_no_input

SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")


def _confusion(path: Path, class_names: list[str] | None) -> Any:
    from onecu import pictures

    with reading(path, "a CSV of predictions"), path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
        pairs = [(int(row["label"]), int(row["predicted"])) for row in rows if row["label"]]
        named = {int(row["predicted"]): row.get("predicted_name") for row in rows}
    if not pairs:
        raise Error(f"{path}: has no labels, so there is no confusion matrix")
    classes = range(max(map(max, pairs)) + 1)
    names = class_names or [printable(named.get(label) or label) for label in classes]
    labels, predicted = zip(*pairs, strict=True)
    return pictures.confusion_matrix(labels, predicted, names)


def _cloud(flags: Namespace) -> Any:
    from onecu import pictures

    model = load_model(flags) if flags.weights else None
    entries = sources_for(flags, model, with_loose=True).entries()
    named = (e for e in entries if flags.cloud in (None, e.name, e.name.rpartition(":")[2]))
    if (entry := next(named, None)) is None:
        raise Error(f"{flags.data[0]}: has no cloud named {flags.cloud}")
    points, title = entry.cloud.points, printable(entry.name)
    return (
        pictures.critical_points(model, points, title) if model else pictures.cloud(points, title)
    )


def _is_run(path: Path) -> bool:
    return (path / "metrics.csv").is_file() or path.name.endswith("metrics.csv")


def plot(flags: Namespace) -> int:
    from onecu import pictures
    from onecu_files.pictures import save

    if flags.out.suffix.lower() not in SUFFIXES:
        raise Error(f"{flags.out}: the picture's name must end in one of {', '.join(SUFFIXES)}")
    require_no_input(flags.out, flags.data)
    if all(map(_is_run, flags.data)):
        figure = pictures.training_curves(*flags.data)
    elif len(flags.data) == 1 and is_predictions(flags.data[0]):
        figure = _confusion(flags.data[0], flags.class_names)
    else:
        figure = _cloud(flags)
    save(figure, flags.out, 130)
    print(f"wrote {printable(flags.out)}")
    return 0
