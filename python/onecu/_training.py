"""Training, by the same recipe and code as `onecu train`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onecu import _native
from onecu._batch import pack
from onecu._checkpoint import Checkpoint
from onecu._devices import DeviceName, PrecisionName, check_choices, settle_device
from onecu._errors import note
from onecu._formats.scan import split_names
from onecu._labels import match_classes
from onecu._native import Device, Error, Metadata
from onecu._pointnet import PointNet
from onecu_files.errors import as_utf8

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


def _require_channels_last(data: "_native.Labelled") -> None:
    points, sizes, _ = data
    counts, channels = set(sizes) or {points.shape[1]}, points.shape[-1]
    if len(counts) == 1 and 3 <= (count := counts.pop()) < channels:
        raise Error(
            f"each cloud has {count} points of {channels} channels, which looks like [channels, "
            f"points]; swap the last two dimensions, or if that is meant, give channels={channels}"
        )


def _classes(
    used: set[int], names: list[str], init: PointNet | None
) -> tuple[list[str], dict[int, int]]:
    """The result's class names, and its label for each of the data's.

    The classes of `init` stay if the `used` ones are known to be among them.
    """
    highest = max(used, default=0)
    if init and len(names) > highest:
        model_names = init.class_names or []
        labels = match_classes(names, used, model_names, init.classes)
        if labels is not None and (model_names or len(names) != init.classes):
            # The held-out clouds may be of further classes.
            for label in set(range(len(names))) - used:
                labels |= match_classes(names, [label], model_names, init.classes) or {}
            return model_names or [str(label) for label in range(init.classes)], labels
        if len(names) == init.classes:
            return names, {label: label for label in range(init.classes)}
    if names and len(names) != highest + 1:
        raise Error(f"there are {len(names)} class names for {highest + 1} classes")
    if init and init.classes != highest + 1:
        note(
            f"init has {init.classes} classes and the labels have {highest + 1}, so the last layer "
            "starts fresh; to keep it, give class_names that are among init's"
        )
    elif init and not names:
        names = init.class_names or []
    return names, {label: label for label in range(highest + 1)}


def _relabelled(data: "_native.Labelled", labels: dict[int, int], whose: str) -> "_native.Labelled":
    points, sizes, numbers = data
    for cloud, number in enumerate(numbers):
        if number not in labels:
            raise Error(f"{whose} {cloud} has label {number}, which is not a class of the model")
    return points, sizes, [labels[number] for number in numbers]


def _note_classes_without_examples(labels: list[int], classes: int) -> None:
    if missing := sorted(set(range(classes)) - set(labels)):
        note(
            f"{len(missing)} of the {classes} classes {'has' if len(missing) == 1 else 'have'} no "
            f"example, the first being class {missing[0]}"
        )


def _settings(recipe: dict[str, Any]) -> dict[str, str]:
    return {
        name.replace("_", "-"): "" if value is True else str(value)
        for name, value in recipe.items()
        if value is not False and value is not None
    }


def train(
    clouds: Any,
    labels: Any,
    *,
    test: tuple[Any, Any] | None = None,
    init: PointNet | None = None,
    normalize: bool = False,
    class_names: Sequence[str] | None = None,
    fields: Sequence[str] | None = None,
    channels: int | None = None,
    device: DeviceName = "auto",
    precision: PrecisionName = "fp16",
    on_epoch: Callable[[Epoch], object] | None = None,
    **recipe: Any,
) -> PointNet:
    """Train a classifier on clouds that lie on the host, as a batch or a list of any sizes.

    The classes are 0 to the highest label. `test` is (clouds, labels) to score after each epoch.
    `init` is a model of any variant to start from, and is left as it is; without it, the result is
    yanx27's model, with both transforms. The classes of `init` stay if `class_names`, which names
    the labels, is among them.

    The result remembers `normalize`, `class_names` and `fields`, the names of the channels.
    `fields` or `channels` also confirms that clouds with fewer points than channels are meant.

    `recipe` takes the recipe flags of `onecu train`, with `_` for `-`: epochs=30, batch=64,
    points="all", lr=1e-3, no_augment=True, seed=1 and so on.
    """
    check_choices(device, precision)
    normalize = normalize or bool(init and init.normalize)
    remembered = list(split_names(fields)) or (init and init.fields) or []
    stated = init.channels if init else channels or len(remembered) or None
    data = _labelled(clouds, labels, stated, normalize)
    width = data[0].shape[-1]
    for count in (stated, channels, len(remembered)):
        if count and count != width:
            raise Error(f"clouds have {width} channels, and {count} are stated or named")
    if not stated:
        _require_channels_last(data)
    if init and init.fields and init.fields != remembered:
        note(f"init was trained on the fields {', '.join(init.fields)}")
    given = [] if class_names is None else [*map(as_utf8, class_names)]
    names, model_labels = _classes(set(data[2]), given, init)
    classes = len(names) or len(model_labels)
    data = _relabelled(data, model_labels, "cloud")
    held_out = None
    if test:
        held_out = _relabelled(_labelled(*test, width, normalize), model_labels, "test cloud")
    metadata = Metadata(normalize, names, remembered)
    metadata.to_text()  # A bad name fails now, not after the run.
    _note_classes_without_examples(data[2], classes)
    device = settle_device(device)

    def report(number: int, loss: float, accuracy: float, tested: float, seconds: float) -> None:
        if on_epoch:
            on_epoch(Epoch(number, loss, accuracy, None if math.isnan(tested) else tested, seconds))

    start = init._checkpoint.tensors if init else None
    options = Device[device], precision == "fp32", normalize, classes
    tensors = _native.train(data, held_out, start, _settings(recipe), *options, report)
    # The tensors that the model never calls still belong to its owner's module.
    checkpoint = Checkpoint.of((start or {}) | tensors, "the trained weights", metadata)
    return PointNet(checkpoint, device, precision)
