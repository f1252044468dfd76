"""Guesses why a tensor is wrong, by making the usual mistakes and seeing which gives its values."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
import torch
from torch import nn

from harness.modules.float64 import Expected

UNWRITTEN = "nothing was written: the kernel did not run, or its result was not copied back"


def likely_cause(
    got: np.ndarray, expected: Expected, limit: float, others: dict[str, np.ndarray]
) -> str | None:
    """`limit` is the error that still counts as equal. `others` has further wrong values, each
    under the mistake that would give it."""
    right = expected.value
    if not np.isfinite(got).all():
        return "it reads memory that nothing wrote, divides by zero or overflows"
    if np.abs(got - right).max() <= limit:
        return None  # Only the overall error is too large, and a harmless change would match too.
    mistakes = [*_layer_mistakes(expected), *_value_mistakes(got, right), *others.items()]
    for cause, value in mistakes:
        if value.shape == got.shape and np.abs(got - value).max() <= limit:
            return cause
    return _shift(got, right, limit) or _wrong_region(np.abs(got - right) > limit)


def _layer_mistakes(expected: Expected) -> Iterator[tuple[str, np.ndarray]]:
    layer, x = expected.layer, expected.input
    if layer is None or x is None:
        return
    if x.shape == expected.value.shape:
        yield "the layer was left out: this is its input", x.numpy()
    if any(layer.children()):
        return
    changes: dict[str, dict[str, torch.Tensor]] = {}
    if isinstance(bias := getattr(layer, "bias", None), torch.Tensor):
        changes["the bias is missing"] = {"bias": 0 * bias}
        changes["the bias is added twice"] = {"bias": 2 * bias}
        for shift, side in ((-1, "after"), (1, "before")):
            cause = f"the bias's index is off by one: each channel gets the one {side} its own"
            changes[cause] = {"bias": bias.roll(shift)}
    if isinstance(weight := getattr(layer, "weight", None), torch.Tensor) and weight.ndim >= 2:
        swapped = weight.reshape(weight.transpose(0, 1).shape).transpose(0, 1)
        changes["the weight is transposed: PyTorch stores it as [out, in]"] = {"weight": swapped}
        if isinstance(layer, nn.Conv2d):
            changes["the filters are flipped, and PyTorch's are not"] = {
                "weight": weight.flip(2, 3)
            }
            turned = weight.reshape(weight.mT.shape).mT
            changes["the filters' height and width are transposed"] = {"weight": turned}
    for cause, tensors in changes.items():
        yield cause, torch.func.functional_call(layer, tensors, (x,)).numpy()
    if isinstance(layer, nn.Linear):
        yield (
            "its sums are off by one: they stop before the last input",
            expected.value - (x[..., -1:] * layer.weight[:, -1]).numpy(),
        )


def _value_mistakes(got: np.ndarray, right: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if right.ndim <= 5:
        for order in permutations(range(right.ndim)):
            cause = f"it is transposed: its dimensions are PyTorch's in the order {list(order)}"
            yield cause, right.transpose(order).reshape(right.shape)
    yield "a ReLU was applied before the dump", np.maximum(right, 0)
    if right.any() and got.any():
        factor = float(np.vdot(got, right) / np.vdot(right, right))
        yield f"it is {factor:.4g} times the right values, so a scale is wrong", factor * right


def _shift(got: np.ndarray, right: np.ndarray, limit: float) -> str | None:
    for dim in reversed(range(right.ndim)):
        ours, theirs = np.moveaxis(got, dim, 0), np.moveaxis(right, dim, 0)
        for a, b, side in ((ours[:-1], theirs[1:], "after"), (ours[1:], theirs[:-1], "before")):
            if a.size > 3 and np.ptp(b) > limit and np.abs(a - b).max() <= limit:
                return (
                    f"an index is off by one: in dimension {dim}, each value is the one {side} it"
                )
    return None


def _wrong_region(wrong: np.ndarray) -> str | None:
    """A few wrong values could lie anywhere by chance, so they tell nothing."""
    if np.count_nonzero(wrong) < 3 or wrong.all():
        return None
    for dim in reversed(range(wrong.ndim)):
        places, size = np.unique(np.nonzero(wrong)[dim]).tolist(), wrong.shape[dim]
        if size > 2 and set(places) <= {0, size - 1}:
            return f"a bound or padding is off by one: only the edge of dimension {dim} is wrong"
    first = int(wrong.argmax())
    if wrong.flat[first:].mean() > 0.9 and first > 0.1 * wrong.size:
        return f"the grid or a loop is too short: it is right only up to element {first}"
    return None
