"""Matches the classes of a data set with those of a model."""

from collections.abc import Iterable

from onecu._folders import class_numbers


def match_classes(
    names: list[str], used: Iterable[int], model_names: list[str], classes: int
) -> dict[int, int] | None:
    """The model's label for each of the data's `used` labels, or None if one has no match.

    Classes go by name. Failing that, names that are numbers are the model's labels.
    """
    wanted = {label: names[label] for label in used}
    if names == model_names:
        return {label: label for label in wanted}
    if set(wanted.values()) <= set(model_names):
        return {label: model_names.index(name) for label, name in wanted.items()}
    numbers = class_numbers(names)
    if numbers and not class_numbers(model_names) and all(numbers[i] < classes for i in wanted):
        return {label: numbers[label] for label in wanted}
    return None
