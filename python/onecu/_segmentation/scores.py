"""Intersection over union (IoU) for each class."""

from dataclasses import dataclass, replace

import numpy as np

from onecu._outputs import printable
from onecu._segmentation.layout import Layout


def confusion_of(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """[true, predicted] counts of the points at which neither label is -1."""
    pairs = (truth.astype(np.int64) * classes + predicted)[(truth >= 0) & (predicted >= 0)]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def shape_iou(confusion: np.ndarray) -> float:
    """ShapeNet's score, over one shape's parts. One that is rightly found nowhere counts 1."""
    hits = confusion.diagonal()
    union = confusion.sum(0) + confusion.sum(1) - hits
    return float(np.mean(np.where(union > 0, hits / np.maximum(union, 1), 1)))


@dataclass(frozen=True)
class Scores:
    """Scores of the points whose true code is one of the model's. `print` gives a table."""

    codes: list[int]
    class_names: list[str]
    confusion: np.ndarray  # [true, predicted] counts, in the order of `codes`.
    instance_miou: float | None = None  # For a part model, the mean of its shapes' scores.

    @staticmethod
    def of(layout: Layout, confusion: np.ndarray, instance_miou: float | None = None) -> "Scores":
        return Scores(layout.codes, layout.class_names, confusion, instance_miou)

    @property
    def iou(self) -> dict[int, float | None]:
        """By code. It is None for a class that no point truly has."""
        truths, hits = self.confusion.sum(1), self.confusion.diagonal()
        unions = truths + self.confusion.sum(0) - hits
        return {
            code: float(hits[i] / unions[i]) if truths[i] else None
            for i, code in enumerate(self.codes)
        }

    @property
    def miou(self) -> float:
        """The mean over the classes that are present."""
        return float(np.mean([iou for iou in self.iou.values() if iou is not None]))

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    def pooled(self, earlier: "Scores | None", tiles: int) -> "Scores":
        """The scores of this tile together with `earlier`, which are those of so many `tiles`."""
        if earlier is None:
            return self
        instance = self.instance_miou
        if instance is not None and earlier.instance_miou is not None:
            instance = (earlier.instance_miou * tiles + instance) / (tiles + 1)
        return replace(self, confusion=self.confusion + earlier.confusion, instance_miou=instance)

    def rows(self) -> list[list[str]]:
        """The cells of a table, with a row of titles. An absent class has no IoU."""
        classes = zip(self.class_names, self.iou.items(), self.confusion.sum(1), strict=True)
        return [["class", "code", "points", "iou"]] + [
            [name, str(code), str(count), "" if iou is None else f"{iou:.4f}"]
            for name, (code, iou), count in classes
        ]

    def __str__(self) -> str:
        names = [printable(name) for name in self.class_names]
        width = max(map(len, ["class", *names]))
        lines = [f"{'code':>5}  {'class':<{width}}  {'points':>13}  {'IoU':>6}"]
        for name, (code, iou), count in zip(
            names, self.iou.items(), self.confusion.sum(1), strict=True
        ):
            score = "absent" if iou is None else f"{iou:.4f}"
            lines.append(f"{code:>5}  {name:<{width}}  {count:>13,}  {score}")
        lines.append(f"mIoU {self.miou:.4f}, accuracy {self.accuracy:.4f}")
        if self.instance_miou is not None:
            lines[-1] += f", instance mIoU {self.instance_miou:.4f}"
        return "\n".join(lines)
