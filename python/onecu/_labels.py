"""Matches the classes of a data set with those of a model."""

from onecu._folders import class_numbers


def match_classes(names: list[str], model_names: list[str], classes: int) -> list[int] | None:
    """The model's label for each of the data's classes: by name, or else as numbers are labels."""
    if names == model_names:
        return list(range(classes))
    if set(names) <= set(model_names):
        return [model_names.index(name) for name in names]
    numbers = class_numbers(names)
    if numbers and max(numbers) < classes and not class_numbers(model_names):
        return numbers
    return None
