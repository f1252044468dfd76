"""How well a model does on examples, for each class or each output."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onecu._outputs import printable


@dataclass(frozen=True)
class ClassScore:
    """A ratio is None where it would divide by zero, as a class without examples has no recall."""

    name: str
    count: int  # Of the samples, or points, that truly have this class.
    precision: float | None
    recall: float | None
    f1: float | None
    iou: float | None


@dataclass(frozen=True)
class OutputScore:
    """The errors of one of the numbers that a model predicts."""

    name: str
    mean_absolute_error: float
    root_mean_squared_error: float


@dataclass(frozen=True)
class Report:
    """What `evaluate` returns. `print` gives a table.

    A classifier has `accuracy`, `classes` and `confusion`; a model of float targets has `outputs`.
    """

    loss: float  # Without label smoothing or a regulariser.
    accuracy: float | None = None
    classes: Sequence[ClassScore] = ()
    confusion: np.ndarray | None = None  # A row for each label, and a column for each prediction.
    outputs: Sequence[OutputScore] = ()

    def rows(self) -> list[list[str]]:
        """The table's cells, with a row of titles."""

        def cell(value: object) -> str:
            return (
                "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
            )

        scores: Sequence[ClassScore | OutputScore] = self.classes or self.outputs
        titles = ["class" if self.classes else "output", *list(vars(scores[0]))[1:]]
        return [titles, *([cell(value) for value in vars(score).values()] for score in scores)]

    def __str__(self) -> str:
        rows = [[printable(cell) or "-" for cell in row] for row in self.rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for name, *cells in rows
        ]
        accuracy = "" if self.accuracy is None else f", accuracy {self.accuracy:.4f}"
        return "\n".join([*lines, f"loss {self.loss:.4g}{accuracy}"])


def _ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def class_report(
    logp: np.ndarray, labels: np.ndarray, names: Sequence[str], weights: Sequence[float]
) -> Report:
    """A row with a negative label is left out. `weights` may be empty."""
    logp, labels, count = logp[labels >= 0], labels[labels >= 0], len(names)
    losses = -logp[np.arange(len(labels)), labels].astype(float)
    shares = np.array(weights or [1.0] * count)[labels]
    pairs = labels * count + logp.argmax(1)
    confusion = np.bincount(pairs, minlength=count**2).reshape(count, count)
    scores = [
        ClassScore(
            name,
            int(true),
            _ratio(hits, said),
            _ratio(hits, true),
            _ratio(2 * hits, true + said),
            _ratio(hits, true + said - hits),
        )
        for name, hits, true, said in zip(
            names, confusion.diagonal(), confusion.sum(1), confusion.sum(0), strict=True
        )
    ]
    loss = np.average(losses, weights=shares if shares.any() else None)
    return Report(float(loss), _ratio(confusion.trace(), len(labels)), scores, confusion)


def error_report(predicted: np.ndarray, targets: np.ndarray, squared: bool) -> Report:
    errors = predicted.reshape(targets.shape).astype(float) - targets
    absolute, squares = np.abs(errors).mean(0), np.square(errors).mean(0)
    scores = [
        OutputScore(str(index), float(mean), float(np.sqrt(square)))
        for index, (mean, square) in enumerate(zip(absolute, squares, strict=True))
    ]
    return Report(float((squares if squared else absolute).mean()), outputs=scores)
