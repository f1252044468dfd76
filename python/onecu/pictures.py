"""Pictures of clouds and of training. Each function returns a Matplotlib Figure: call `savefig`."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from onecu._batch import _on_host
from onecu._errors import own_errors
from onecu._model import Model
from onecu._native import Error
from onecu._training.fit import Epoch
from onecu_files import pictures
from onecu_files.errors import as_utf8

__all__ = ["cloud", "confusion_matrix", "critical_points", "training_curves"]


def _one_cloud(points: Any) -> np.ndarray:
    values = _on_host(points)
    if values.ndim != 2 or not values.size:
        raise Error(f"the cloud has shape {list(values.shape)}; expected [points, channels]")
    return values


def cloud(points: Any, title: str = "") -> Figure:
    """`points` is [points, channels], with x, y and z first."""
    return pictures.draw_cloud(title, _one_cloud(points))


def critical_points(model: Model, points: Any, title: str = "") -> Figure:
    """The cloud, with the points that give its global features, and a classifier's answer."""
    values = _one_cloud(points)
    critical = np.unique(model.critical_points(values))
    if not model.is_classifier or model.per_point:
        return pictures.draw_cloud(title, values, critical)
    logp, names = model._as_classifier().predict(values)[0], model.class_names
    answer = f"predicted {names[logp.argmax()] if names else logp.argmax()}"
    return pictures.draw_cloud(f"{title}: " * bool(title) + answer, values, critical, logp, names)


def _metrics(epochs: Sequence[Epoch]) -> pictures.Metrics:
    columns: dict[str, list[Any]] = {
        "epoch": [epoch.number for epoch in epochs],
        "lr": [epoch.rate for epoch in epochs],
    }
    for score in ("loss", "accuracy"):
        columns[score] = [getattr(epoch, score) for epoch in epochs]
        for part in pictures.HELD_OUT:
            columns[f"{part}_{score}"] = [getattr(getattr(e, part), score, None) for e in epochs]
    return {name: np.array(values, float) for name, values in columns.items()}


def training_curves(*runs: str | PathLike[str] | Sequence[Epoch]) -> Figure:
    """A run is a folder of `onecu train`, its metrics.csv, or a list of `on_epoch`'s Epochs."""
    tables = {}
    for number, run in enumerate(runs, 1):
        if isinstance(run, str | PathLike):
            with own_errors():
                tables[as_utf8(Path(run))] = pictures.read_metrics(Path(run))
        else:
            tables[f"run {number}" * (len(runs) > 1)] = _metrics(run)
    return pictures.draw_curves(tables)


def confusion_matrix(
    labels: Any, predicted: Any, class_names: Sequence[str] | None = None
) -> Figure:
    """Both are class numbers. Classes that occur in neither are left out."""
    pair = [_on_host(numbers).ravel() for numbers in (labels, predicted)]
    if len(pair[0]) != len(pair[1]) or not len(pair[0]):
        raise Error(f"there are {len(pair[0])} labels and {len(pair[1])} predictions")
    classes, places = np.unique(np.concatenate(pair).astype(int), return_inverse=True)
    if class_names and not 0 <= classes[0] <= classes[-1] < len(class_names):
        raise Error(f"the classes reach {classes[-1]}, and there are {len(class_names)} names")
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, tuple(places.reshape(2, -1)), 1)
    return pictures.draw_confusion(
        counts, [class_names[c] if class_names else str(c) for c in classes]
    )
