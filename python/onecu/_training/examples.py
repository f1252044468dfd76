"""Samples with their targets, checked and laid out for the trainer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onecu._batch import pack
from onecu._native import Error

MAX_CHANNELS = 64
MAX_CLASSES = 16384
IGNORED = -1


@dataclass(frozen=True)
class Examples:
    points: np.ndarray | None  # [rows, channels]; None for a model that takes none.
    sizes: list[int]  # Of the clouds.
    inputs: list[np.ndarray]  # float32, with a row for each sample.
    targets: np.ndarray  # Class numbers [rows], or float32 [rows, values].
    per_point: bool  # Whether the targets' rows are those of the points, or else of the samples.
    noun: str  # What messages call a sample, such as "test cloud".

    @property
    def count(self) -> int:
        return len(self.inputs[0]) if self.points is None else len(self.sizes)

    @property
    def has_classes(self) -> bool:
        return self.targets.ndim == 1

    def sample_of(self, row: int, per_point: bool) -> str:
        sample = np.searchsorted(np.cumsum(self.sizes), row, "right") if per_point else row
        return f"{self.noun} {sample}"

    def class_counts(self, classes: int) -> np.ndarray:
        return np.bincount(self.targets[self.targets != IGNORED], minlength=classes)

    def require_finite(self) -> None:
        """The trainer checks the points that it trains on by itself, and far faster."""
        if self.points is not None and not (finite := np.isfinite(self.points).all(1)).all():
            where = self.sample_of(int(finite.argmin()), True)
            raise Error(f"{where} has a NaN or infinite coordinate")

    def relabelled(self, labels: Mapping[int, int]) -> "Examples":
        table = np.full(MAX_CLASSES + 1, IGNORED - 1)
        table[[*labels, IGNORED]] = [*labels.values(), IGNORED]
        if (unknown := table[self.targets] < IGNORED).any():
            row = int(unknown.argmax())
            raise Error(
                f"{self.sample_of(row, self.per_point)} has label {self.targets[row]}, which is "
                "not a class of the model"
            )
        return replace(self, targets=table[self.targets])

    def subset(self, chosen: np.ndarray, noun: str) -> "Examples":
        """`chosen` is True for each sample that stays."""
        points, sizes, rows = None, [], chosen
        if self.points is not None:
            of_points = np.repeat(chosen, self.sizes)
            points, sizes = self.points[of_points], np.array(self.sizes)[chosen].tolist()
            rows = of_points if self.per_point else chosen
        inputs = [values[chosen] for values in self.inputs]
        return Examples(points, sizes, inputs, self.targets[rows], self.per_point, noun)

    def split(self, share: float, seed: list[int]) -> tuple["Examples", "Examples"]:
        """Those to train on, and those to validate with. Each class gives the same share."""
        if not 0 < share < 1:
            raise Error(f"validation must be a share between 0 and 1, not {share}")
        self.require_finite()  # Afterwards, the clouds have other numbers.
        order = np.random.default_rng(seed).permutation(self.count)
        if self.has_classes and not self.per_point:
            order = order[np.argsort(self.targets[order], kind="stable")]
        held = max(1, round(share * self.count))
        if self.count - held < 2:
            raise Error(f"validation={share} leaves fewer than 2 of {self.count} {self.noun}s")
        chosen = np.zeros(self.count, bool)
        chosen[order[((np.arange(held) + 0.5) * self.count / held).astype(int)]] = True
        return self.subset(~chosen, self.noun), self.subset(chosen, f"validation {self.noun}")

    def for_trainer(self) -> tuple[Any, ...]:
        """See Examples in src/training/example_batches.h."""
        targets = np.ascontiguousarray(self.targets.reshape(len(self.targets), -1), np.float32)
        if self.points is None:
            return None, [], self.inputs, targets
        beside = targets if self.per_point else np.empty((len(self.points), 0), np.float32)
        padding = max(0, 3 - self.points.shape[1] - beside.shape[1])
        points = self.points
        if beside.size or padding:
            points = np.hstack([points, np.zeros((len(points), padding), np.float32), beside])
        return points, self.sizes, self.inputs, None if self.per_point else targets


def host_clouds(clouds: Any, channels: int | None, precise: bool) -> tuple[np.ndarray, list[int]]:
    """[rows, channels] and the clouds' sizes. Without `channels`, they must look like points."""
    library, points, sizes = pack(clouds, channels, precise)
    if library is not np:
        raise Error("training takes clouds on the host, and moves them to the GPU itself")
    width, sizes = points.shape[-1], sizes or [points.shape[1]] * len(points)
    if channels is None and not 3 <= width <= MAX_CHANNELS:
        raise Error(f"clouds have {width} channels, not 3 to {MAX_CHANNELS}; channels come last")
    if channels is None and len(set(sizes)) == 1 and 3 <= sizes[0] < width:
        raise Error(
            f"each cloud has {sizes[0]} points of {width} channels, which looks like [channels, "
            f"points]; swap the last two dimensions, or if that is meant, give channels={width}"
        )
    if channels not in (None, width):
        raise Error(f"clouds have {width} channels, and {channels} are stated or named")
    return points.reshape(-1, width), sizes


def flat_targets(labels: Any, sizes: list[int] | None) -> np.ndarray:
    """All numbers of `labels` in order. With `sizes`, a list has an array for each cloud."""
    try:
        if sizes is not None and isinstance(labels, list | tuple) and np.ndim(labels[0]):
            arrays = [_numbers(values) for values in labels]
            for cloud, (values, size) in enumerate(zip(arrays, sizes, strict=True)):
                if len(values) != size:
                    raise Error(f"cloud {cloud} has {size} points and {len(values)} labels")
            return np.concatenate([values.ravel() for values in arrays])
        return _numbers(labels).ravel()
    except Error:
        raise
    except (ValueError, TypeError, IndexError):
        return np.empty(0, int)  # Its count then says what is needed.


def _numbers(values: Any) -> np.ndarray:
    # A list is what the tensors of every library can give, from any device and of any type.
    is_foreign = hasattr(values, "tolist") and not isinstance(values, np.ndarray)
    array = np.asarray(values.tolist() if is_foreign else values)
    if array.dtype.kind not in "fiub":
        raise TypeError(array.dtype)
    return array.astype(int) if array.dtype.kind == "b" else array


def with_targets(examples: Examples, numbers: np.ndarray, width: int | None) -> Examples:
    """`width` is how many floats each row is to predict, or None for a class."""
    rows = sum(examples.sizes) if examples.per_point else examples.count
    owners = f"{rows} {'points' if examples.per_point else examples.noun + 's'}"
    if len(numbers) != rows * (width or 1):
        each = "one class number" if width is None else f"{width} number{'s' * (width > 1)}"
        raise Error(f"labels must be {each} for each of the {owners}")
    if width is not None:
        with np.errstate(over="ignore"):
            targets = numbers.reshape(rows, width).astype(np.float32)
        if not (finite := np.isfinite(targets).all(1)).all():
            where = examples.sample_of(int(finite.argmin()), examples.per_point)
            raise Error(f"{where} has a target that is NaN or infinite")
        return replace(examples, targets=targets)
    least = IGNORED if examples.per_point else 0
    with np.errstate(invalid="ignore"):
        valid = (numbers >= least) & (numbers < MAX_CLASSES) & (numbers % 1 == 0)
    if not valid.all():
        row = int(valid.argmin())
        raise Error(
            f"{examples.sample_of(row, examples.per_point)} has label {numbers[row]}, outside "
            f"{least} to {MAX_CLASSES - 1}"
        )
    if rows and (numbers == IGNORED).all():
        raise Error(f"each of the {owners} has the label {IGNORED}, which is ignored")
    return replace(examples, targets=numbers.astype(int))
