"""The searches of PointNet++, for NumPy arrays and for PyTorch tensors on the CPU or a GPU.

A batch is an array of [clouds, rows, channels], or a list of [rows, channels] for clouds of
different sizes. A result has the form of its queries. Values are computed in float32, and floats
keep the type that they came in. Indices are int32, and count within their own cloud.
docs/pointnet2.md defines each result exactly.
"""

from typing import Any

from onecu._native import Error
from onecu.ops._batches import Batch

__all__ = [
    "ball_query",
    "farthest_points",
    "gather",
    "interpolate",
    "interpolation_weights",
    "nearest_neighbours",
]

MAX_COUNT = 2**24


def _checked(count: int) -> int:
    if not 1 <= count <= MAX_COUNT or count != int(count):
        raise Error(f"the count must be a whole number from 1 to {MAX_COUNT}, not {count}")
    return int(count)


def farthest_points(xyz: Any, count: int) -> Any:
    """Farthest point sampling from point 0. It gives [clouds, count] indices, for a list too."""
    points = Batch.of(xyz, "xyz")
    return points.kernels.farthest_points(points.detached(), points.sizes, _checked(count))


def _search(xyz: Any, queries: Any, name: str) -> tuple[Batch, tuple[Any, ...]]:
    points, asked = Batch.of(xyz, "xyz"), Batch.of(queries, name)
    points.require_beside(asked)
    return asked, (points.detached(), points.sizes, asked.detached(), asked.sizes)


def ball_query(xyz: Any, centres: Any, radius: float, count: int) -> Any:
    """For each centre, the `count` lowest indices of the points within `radius` of it.

    A short ball repeats its first index, and an empty one holds index 0.
    """
    asked, batches = _search(xyz, centres, "centres")
    return asked.like(asked.kernels.ball_query(*batches, float(radius), _checked(count)))


def nearest_neighbours(xyz: Any, queries: Any, count: int) -> tuple[Any, Any]:
    """The squared distances and the indices of each query's `count` nearest points, in order.

    A smaller cloud repeats its nearest point, at an infinite distance. Neither has a gradient.
    """
    asked, batches = _search(xyz, queries, "queries")
    distances, indices = asked.kernels.nearest_neighbours(*batches, _checked(count))
    return asked.like(asked.typed(distances)), asked.like(indices)


def gather(x: Any, indices: Any) -> Any:
    """The rows of `x` that `indices` name: [clouds, S] gives [clouds, S, channels], and
    [clouds, S, K] gives [clouds, S, K, channels]. An index outside its cloud gives a row of NaN."""
    rows, chosen = Batch.of(x, "x"), Batch.of(indices, "indices", is_index=True)
    rows.require_beside(chosen)
    is_grouped = chosen.values.ndim == (2 if chosen.is_list else 3)
    groups = chosen.values if is_grouped else chosen.values[..., None]
    result = rows.typed(rows.kernels.gather(rows.values, rows.sizes, groups, chosen.sizes))
    return chosen.like(result if is_grouped else result.squeeze(-2))


def interpolation_weights(squared_distances: Any, form: str = "yanx27") -> Any:
    """Weights that sum to 1 for each query, without a gradient. The forms are "yanx27",
    "pointnet2_ops", "tensorflow" and "pyg"."""
    distances = Batch.of(squared_distances, "squared_distances")
    weights = distances.kernels.interpolation_weights(distances.detached(), form)
    return distances.like(distances.typed(weights))


def interpolate(x: Any, indices: Any, weights: Any) -> Any:
    """For each query, the sum of the rows of `x` that its `indices` name, times their `weights`."""
    rows, chosen = Batch.of(x, "x"), Batch.of(indices, "indices", is_index=True)
    factors = Batch.of(weights, "weights")
    rows.require_beside(chosen)
    rows.require_beside(factors)
    if (factors.values.shape, factors.sizes) != (chosen.values.shape, chosen.sizes):
        raise Error("the weights must have the shape of the indices")
    batches = rows.values, rows.sizes, chosen.values, chosen.sizes
    return chosen.like(rows.typed(rows.kernels.interpolate(*batches, factors.values)))
