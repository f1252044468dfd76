"""Which class of the model each label of the data stands for."""

import numpy as np

from onecu._errors import note
from onecu._labels import match_classes
from onecu._native import Error
from onecu._pointnet import PointNet


def classes_of_pointnet(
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


def classes_of_model(
    used: set[int], names: list[str], model_names: list[str], classes: int
) -> tuple[list[str], dict[int, int]]:
    """The same for a model whose last layer stays as it is, with so many `classes`."""
    if len(names) > max(used, default=0):
        labels = match_classes(names, range(len(names)), model_names, classes)
        if labels is not None and (model_names or len(names) != classes):
            names = []
        elif len(names) != classes:
            raise Error(f"there are {len(names)} class names, and the model has {classes} classes")
        else:
            labels = None
    elif names:
        raise Error(f"there are {len(names)} class names for {max(used) + 1} classes")
    else:
        labels = None
    numbers = [str(label) for label in range(classes)]
    return names or model_names or numbers, labels or {label: label for label in range(classes)}


def note_classes_without_examples(counts: np.ndarray) -> None:
    if len(missing := np.flatnonzero(counts == 0)):
        note(
            f"{len(missing)} of the {len(counts)} classes {'has' if len(missing) == 1 else 'have'} "
            f"no example, the first being class {missing[0]}"
        )


def balanced_weights(counts: np.ndarray) -> list[float]:
    """Weights with which each class that has examples counts for as much in the loss."""
    shares = counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
    return [float(share) for share in np.where(counts > 0, shares, 0)]
