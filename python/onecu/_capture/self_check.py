"""Compares a captured model with the code that it came from."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def leaves(results: Any) -> list[np.ndarray]:
    """The arrays and numbers among a model's results, in order, as float64."""
    if isinstance(results, Mapping):
        results = [*results.values()]
    if isinstance(results, tuple | list):
        return [leaf for member in results for leaf in leaves(member)]
    if hasattr(results, "detach"):
        return [results.detach().cpu().double().numpy()]
    is_numeric = isinstance(results, np.ndarray | int | float)
    return [np.array(results, np.float64)] if is_numeric else []


def relative_error(ours: Any, theirs: Any) -> float:
    """The largest relative L2 error of any result. It is infinite if their sizes differ.

    Dimensions of size 1 do not count, since squeeze() takes the batch from a single sample.
    """
    found, wanted = (
        [np.atleast_1d(leaf.squeeze()) for leaf in leaves(side)] for side in (ours, theirs)
    )
    if [leaf.shape for leaf in found] != [leaf.shape for leaf in wanted]:
        return np.inf
    errors = [0.0]
    for mine, other in zip(found, wanted, strict=True):
        differs = mine != other  # Infinities that agree count for nothing.
        size = float(np.linalg.norm(other[np.isfinite(other)]))
        errors.append(float(np.linalg.norm(mine[differs] - other[differs]) / max(size, 1e-6)))
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))
