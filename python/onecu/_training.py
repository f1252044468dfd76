"""Training, by the same recipe and code as `onecu train`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onecu import _native
from onecu._batch import pack
from onecu._checkpoint import Checkpoint
from onecu._model import DeviceName, PointNet, PrecisionName, check_choices
from onecu._native import Device, Error, Metadata

MAX_CHANNELS = 64
MAX_CLASSES = 16384


@dataclass(frozen=True)
class Epoch:
    """What `train` reports after each epoch."""

    number: int  # From 1.
    loss: float  # This and the accuracy are those of the epoch's distorted samples.
    accuracy: float
    test_accuracy: float | None  # On all points.
    seconds: float  # Of training so far.


def _labelled(
    clouds: Any, labels: Any, channels: int | None, normalize: bool
) -> "_native.Labelled":
    library, points, sizes = pack(clouds, channels, normalize)
    if library is not np:
        raise Error("training takes clouds on the host, and moves them to the GPU itself")
    if not 3 <= points.shape[-1] <= max(MAX_CHANNELS, channels or 0):
        raise Error(
            f"clouds have {points.shape[-1]} channels, not 3 to {MAX_CHANNELS}; channels come last"
        )
    numbers = np.ravel(labels.tolist() if hasattr(labels, "tolist") else labels)
    count = len(sizes) or len(points)
    if numbers.dtype.kind not in "fiu" or len(numbers) != count:
        raise Error(f"labels must be one class number for each of the {count} clouds")
    if not (valid := np.isin(numbers, np.arange(MAX_CLASSES))).all():
        cloud = valid.argmin()
        raise Error(f"cloud {cloud} has label {numbers[cloud]}, outside 0 to {MAX_CLASSES - 1}")
    return points, sizes, numbers.astype(int).tolist()


def _flags(recipe: dict[str, Any]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in recipe.items()
        if value is not False and value is not None
    ]


def train(
    clouds: Any,
    labels: Any,
    *,
    test: tuple[Any, Any] | None = None,
    init: PointNet | None = None,
    normalize: bool = False,
    class_names: Sequence[str] | None = None,
    device: DeviceName = "auto",
    precision: PrecisionName = "fp16",
    on_epoch: Callable[[Epoch], object] | None = None,
    **recipe: Any,
) -> PointNet:
    """Train a classifier on clouds that lie on the host, as a batch or a list of any sizes.

    The classes are 0 to the highest label. `test` is (clouds, labels) to score after each epoch.
    `init` is a model of any variant to start from, and is left as it is; without it, the result is
    yanx27's model, with both transforms. The result remembers `normalize` and `class_names`.

    `recipe` takes the recipe flags of `onecu train`, with `_` for `-`: epochs=30, batch=64,
    points="all", lr=1e-3, no_augment=True, seed=1 and so on.
    """
    check_choices(device, precision)
    normalize = normalize or bool(init and init.normalize)
    data = _labelled(clouds, labels, init.channels if init else None, normalize)
    held_out = _labelled(*test, data[0].shape[-1], normalize) if test else None
    classes = max(data[2], default=0) + 1
    if class_names is None and init and init.classes == classes:
        class_names = init.class_names
    metadata = Metadata(normalize, [] if class_names is None else list(class_names))
    if metadata.class_names and len(metadata.class_names) != classes:
        raise Error(f"there are {len(metadata.class_names)} class names for {classes} classes")
    metadata.to_text()  # A bad name fails now, not after the run.

    def report(number: int, loss: float, accuracy: float, tested: float, seconds: float) -> None:
        if on_epoch:
            on_epoch(Epoch(number, loss, accuracy, None if math.isnan(tested) else tested, seconds))

    start = init._checkpoint.tensors if init else None
    options = Device[device], precision == "fp32", normalize
    tensors = _native.train(data, held_out, start, _flags(recipe), *options, report)
    # The tensors that the model never calls still belong to its owner's module.
    checkpoint = Checkpoint.of((start or {}) | tensors, "the trained weights", metadata)
    return PointNet(checkpoint, device, precision)
