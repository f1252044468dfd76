"""Training and scoring any model, by the same trainer as the C++ program's."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from onecu._devices import DeviceName, Place, PrecisionName
from onecu._model import Model
from onecu._native import Error
from onecu._training.classes import classes_of_model
from onecu._training.examples import with_targets
from onecu._training.fit import Epoch, score
from onecu._training.report import Report
from onecu._training.request import Given, Request, chosen_loss, target_width
from onecu._training.run import Objective, recipe_settings

__all__ = ["Epoch", "Report", "evaluate", "train"]


def train(
    clouds: Any,
    labels: Any = None,
    *,
    inputs: Sequence[Any] = (),
    test: Any = None,
    validation: Any = None,
    model: Model | None = None,
    init: Model | None = None,
    loss: str | None = None,
    class_weights: str | Sequence[float] | None = None,
    freeze: Sequence[str] = (),
    keep_best: bool = True,
    patience: int | None = None,
    normalize: bool = False,
    class_names: Sequence[str] | None = None,
    fields: Sequence[str] | None = None,
    channels: int | None = None,
    device: DeviceName = "auto",
    precision: PrecisionName = "fp16",
    on_epoch: Callable[[Epoch], object] | None = None,
    **recipe: Any,
) -> Any:
    """Train a model, and return the result as a new one.

    `clouds` lie on the host, with their channels last, as a batch or a list of any sizes. They may
    also be a `Dataset`, an HDF5 file or a folder with a sub-folder of scans for each class, which
    bring their own labels. `inputs` are the model's further inputs, as `Model.predict` takes them.

    `model`, or `init`, is any model to start from, such as one of `from_module`, and is left as it
    is. Without it, the result is yanx27's PointNet. A PointNet gets the classes 0 to the highest
    label; its own stay if `class_names`, which names the labels, is among them.

    `labels` has a class for each cloud or, if the model labels points, for each point, where -1 is
    ignored. Floats in the shape of the model's first output are targets for the `loss` "mse", or
    "l1". `class_weights` is a number for each class, or "balanced". `freeze` names the modules that
    keep their weights and their BatchNorm statistics, such as ["feat"].

    `validation` is the share of the clouds to hold out, or other clouds in the form of `test`. The
    result is then the epoch with the lowest validation loss, unless `keep_best` is off, and the run
    stops after `patience` epochs without a lower one. `test` is (clouds, labels), (clouds, labels,
    inputs), a Dataset or a path. It is scored after each epoch, and decides nothing.

    The result remembers `normalize`, `class_names` and `fields`, the names of the channels.
    `fields` or `channels` also confirms that clouds with fewer points than channels are meant.

    `recipe` takes the recipe flags of `onecu train`, with `_` for `-`: epochs=30, batch=64,
    points="all", lr=1e-3, no_augment=True, seed=1 and so on. A model other than PointNet is trained
    on whole clouds with no distortion, unless these say otherwise.
    """
    if init is not None and model is not None:
        raise Error("model and init mean the same; give one of them")
    init = model or init
    if not isinstance(init, Model | None):
        raise Error("the model must be a onecu.Model; onecu.from_module(module, example) makes one")
    request = Request(
        init,
        normalize,
        class_names,
        fields,
        channels,
        loss,
        class_weights,
        freeze,
        keep_best,
        patience,
    )

    def read(other: Any) -> Given | None:
        if other is None:
            return None
        return request.read(*other) if isinstance(other, tuple | list) else request.read(other)

    held_out = float(validation) if isinstance(validation, Real) else read(validation)
    given, place = request.read(clouds, labels, inputs), Place.of(device, precision)
    fit = request.fit(given, held_out, read(test or None), recipe_settings(recipe), place)
    for epoch in fit.epochs():
        if on_epoch:
            on_epoch(epoch)
    return fit.result()


def evaluate(
    model: Model,
    clouds: Any,
    labels: Any = None,
    *,
    inputs: Sequence[Any] = (),
    loss: str | None = None,
) -> Report:
    """Score a model for each class, or for each output. The arguments are those of `train`."""
    given = Given.of(clouds, labels, inputs, model.channels, model.fields or [])
    examples, numbers = given.samples(model, model.channels, model.normalize)
    chosen = chosen_loss(loss, model, examples, numbers)
    examples = with_targets(examples, numbers, target_width(chosen, model))
    if not examples.count:
        raise Error("there is nothing to score")
    if examples.has_classes:
        used, names = set(np.unique(examples.targets).tolist()), [*(given.class_names or [])]
        _, labels = classes_of_model(used, names, model.class_names or [], max(2, model.classes))
        examples = examples.relabelled(labels)
    checkpoint = model._checkpoint
    return score(checkpoint.tensors, checkpoint.metadata, model._place, examples, Objective(chosen))
