"""From what a caller gives `train` or `evaluate` to checked examples and a starting model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from onecu import _native
from onecu._datasets import Dataset, read_dataset
from onecu._devices import Place
from onecu._errors import note
from onecu._formats.scan import split_names
from onecu._model import Model
from onecu._native import Error, Loss, Metadata
from onecu._pointnet import PointNet
from onecu._training import classes
from onecu._training.examples import Examples, flat_targets, host_clouds, with_targets
from onecu._training.fit import Fit
from onecu._training.run import BestEpoch, Objective, Tensors
from onecu_files.errors import as_utf8

# PointNet's recipe was chosen for that network and for shapes. A user's model is trained as a plain
# PyTorch loop would train it: on whole clouds as they are, with AdamW's usual decay.
PLAIN_RECIPE = {"points": "all", "no-augment": "", "label-smoothing": "0"}
PLAIN_ADAMW = {"weight-decay": "0.01"}


def _sample_inputs(
    model: Model | None, arguments: list[Any], count: int, role: str
) -> list[np.ndarray]:
    if model is None or isinstance(model, PointNet):
        if arguments:
            raise Error("PointNet takes no inputs besides its points")
        return []
    inputs = model._sample_rows(np, None, arguments, count)
    for rows in inputs:
        if not (finite := np.isfinite(rows).all(1)).all():
            raise Error(f"{role}sample {finite.argmin()} has a NaN or infinite input")
    shapes = model._native.input_shapes
    return [rows.reshape(count, *row) for rows, row in zip(inputs, shapes, strict=True)]


@dataclass(frozen=True)
class Given:
    """Samples as the caller has them."""

    clouds: Any
    labels: Any
    inputs: Sequence[Any] = ()
    class_names: Sequence[str] | None = None
    fields: Sequence[str] | None = None

    @staticmethod
    def of(
        source: Any, labels: Any, inputs: Sequence[Any], channels: int | None, fields: Sequence[str]
    ) -> "Given":
        """`source` is clouds, a Dataset, or a path for `read_dataset`."""
        origin = source if isinstance(source, str | PathLike) else None
        if origin is not None:
            source = read_dataset(origin, channels=channels, fields=fields or None)
        if not isinstance(source, Dataset):
            return Given(source, labels, inputs)
        if labels is not None:
            return Given(source.clouds, labels, inputs, None, source.fields)
        if source.labels is None:
            raise Error(
                f"{origin or 'the dataset'}: not every cloud has a label; a folder needs one "
                "sub-folder for each class"
            )
        return Given(source.clouds, source.labels, inputs, source.class_names, source.fields)

    def samples(
        self, model: Model | None, channels: int | None, normalize: bool, role: str = ""
    ) -> tuple[Examples, np.ndarray]:
        """The examples without their targets, and all the numbers of those."""
        points, sizes, arguments = None, list[int](), [*self.inputs]
        if model is None or model.channels:
            points, sizes = host_clouds(self.clouds, channels, normalize)
        else:
            arguments.insert(0, self.clouds)
        count = len(self.clouds) if points is None else len(sizes)
        inputs = _sample_inputs(model, arguments, count, role)
        per_point = bool(model and model.per_point)
        noun = role + ("sample" if points is None else "cloud")
        examples = Examples(points, sizes, inputs, np.empty(0), per_point, noun)
        return examples, flat_targets(self.labels, sizes if per_point else None)


def chosen_loss(
    name: str | None, model: Model | None, examples: Examples, numbers: np.ndarray
) -> Loss:
    """Without a name: floats that are as many as the model's outputs are targets for "mse"."""
    if name is not None and name not in Loss.__members__:
        raise Error(f'loss must be "cross_entropy", "mse" or "l1", not {name!r}')
    if model is None or isinstance(model, PointNet):
        if name not in (None, "cross_entropy"):
            raise Error(f"PointNet gives classes; the loss {name} needs a model of your own")
        return Loss.cross_entropy
    if name is not None:
        return Loss[name]
    rows = sum(examples.sizes) if examples.per_point else examples.count
    if model.is_classifier or (model.classes > 1 and len(numbers) == rows):
        return Loss.cross_entropy
    is_binary = numbers.dtype.kind != "f" and model.classes == 1 and numbers.max(initial=0) <= 1
    return Loss.cross_entropy if is_binary else Loss.mse


def target_width(loss: Loss, model: Model | None) -> int | None:
    return None if loss is Loss.cross_entropy or model is None else math.prod(model._outputs[0][2])


def _class_weights(given: str | Sequence[float] | None, counts: np.ndarray | None) -> list[float]:
    if given is None:
        return []
    if counts is None:
        raise Error("class weights do not go with float targets")
    if isinstance(given, str):
        if given != "balanced":
            raise Error(
                f'class_weights must be "balanced" or a number for each class, not {given!r}'
            )
        return classes.balanced_weights(counts)
    return [float(weight) for weight in given]


def _pointnet_start(
    init: Model | None, channels: int, count: int, settings: dict[str, str]
) -> Tensors:
    if count < 2:
        raise Error("every label is 0; training needs at least 2 classes")
    old = init._checkpoint.tensors if init else None
    # The tensors that the model never calls still belong to its owner's module.
    return (old or {}) | _native.pointnet_start(old, channels, count, settings)


@dataclass(frozen=True)
class Request:
    """The options of `train`, which describes them."""

    init: Model | None
    normalize: bool
    class_names: Sequence[str] | None
    fields: Sequence[str] | None
    channels: int | None
    loss: str | None
    class_weights: str | Sequence[float] | None
    freeze: Sequence[str]
    keep_best: bool
    patience: int | None

    @property
    def known_fields(self) -> list[str]:
        return list(split_names(self.fields)) or (self.init and self.init.fields) or []

    @property
    def known_channels(self) -> int | None:
        return self.init.channels if self.init else self.channels or len(self.known_fields) or None

    def read(self, source: Any, labels: Any = None, inputs: Sequence[Any] = ()) -> Given:
        return Given.of(source, labels, inputs, self.known_channels, self.known_fields)

    def fit(
        self,
        given: Given,
        validation: float | Given | None,
        test: Given | None,
        settings: dict[str, str],
        place: Place,
    ) -> Fit:
        if self.patience is not None and validation is None:
            raise Error("patience needs a validation set, such as validation=0.1")
        init = self.init
        request = replace(
            self,
            normalize=self.normalize or bool(init and init.normalize),
            fields=self.fields or (None if init else given.fields),
            class_names=given.class_names if self.class_names is None else self.class_names,
        )
        return request._fit(given, validation, test, settings, place)

    def _fit(
        self,
        given: Given,
        validation: float | Given | None,
        test: Given | None,
        settings: dict[str, str],
        place: Place,
    ) -> Fit:
        init, is_own = self.init, self.init is not None and not isinstance(self.init, PointNet)
        data, numbers = given.samples(init, self.known_channels, self.normalize)
        loss = chosen_loss(self.loss, init, data, numbers)
        data = with_targets(data, numbers, target_width(loss, init))
        channels = self._checked_channels(data)
        names, count, labels = self._classes(data)

        def held_out(other: Given | None, role: str) -> Examples | None:
            if other is None:
                return None
            if other.class_names and given.class_names and other.class_names != given.class_names:
                raise Error(f"the classes of the {role}set are not those of the training set")
            examples = with_targets(
                *other.samples(init, channels, self.normalize, role), target_width(loss, init)
            )
            examples.require_finite()
            return examples.relabelled(labels) if labels else examples

        data = data.relabelled(labels) if labels else data
        if validation is None or isinstance(validation, Given):
            validated = held_out(validation, "validation ")
        else:
            data, validated = data.split(validation, [*settings.get("seed", "0").encode()])
        tested = held_out(test, "test ")
        old = init._checkpoint.metadata if init else Metadata()
        metadata = Metadata(self.normalize, names, self.known_fields, old.graph, old.settings)
        metadata.to_text()  # A bad name fails now, not after the run.
        counts = data.class_counts(count) if labels else None
        frozen = [self.freeze] if isinstance(self.freeze, str) else [*self.freeze]
        objective = Objective(loss, _class_weights(self.class_weights, counts), frozen)
        if init is not None and is_own:
            adamw = PLAIN_ADAMW if settings.get("optimizer", "adamw") == "adamw" else {}
            settings, start = PLAIN_RECIPE | adamw | settings, init._checkpoint.tensors
        else:
            start = _pointnet_start(init, channels, count, settings)
        best = BestEpoch(self.patience) if validated else None
        kind = type(init) if init else PointNet
        fit = Fit(
            kind,
            start,
            metadata,
            place,
            objective,
            settings,
            data,
            validated,
            tested,
            best,
            self.keep_best,
        )
        if counts is not None:
            classes.note_classes_without_examples(counts)
        return fit

    def _checked_channels(self, data: Examples) -> int:
        width = 0 if data.points is None else data.points.shape[1]
        for count in (self.channels, len(self.known_fields)):
            if count and count != width:
                raise Error(f"clouds have {width} channels, and {count} are stated or named")
        if self.init and self.init.fields and self.init.fields != self.known_fields:
            note(f"init was trained on the fields {', '.join(self.init.fields)}")
        return width

    def _classes(self, data: Examples) -> tuple[list[str], int, dict[int, int]]:
        """The result's class names, its count of classes, and its label for each of the data's."""
        if not data.has_classes:
            return [], 0, {}
        used = set(np.unique(data.targets[data.targets >= 0]).tolist())
        given = [] if self.class_names is None else [*map(as_utf8, self.class_names)]
        if self.init is None or isinstance(self.init, PointNet):
            names, labels = classes.classes_of_pointnet(used, given, self.init)
        else:
            count = max(2, self.init.classes)
            names, labels = classes.classes_of_model(
                used, given, self.init.class_names or [], count
            )
        return names, len(names) or len(labels), labels
