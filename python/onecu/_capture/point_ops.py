"""The operators of onecu.ops, on symbols.

They bring two more kinds of axis: a cloud's centres, and the neighbours in a group. Two searches
with the same count share an axis, as their results have the same rows in the graph.
"""

from collections.abc import Callable, Sequence
from typing import Any

from onecu._capture.gather import gather
from onecu._capture.symbol import Dim, Symbol, as_dim, axes_of
from onecu._capture.trace import Axis, FinalRefusal, Node, Refusal
from onecu._signature import CENTRES_AXIS, GROUP_AXIS


def _rows_node(x: Any, sizes: Sequence[int] = ()) -> Node:
    """The node of a tensor of [clouds, rows, channels]."""
    if sizes:
        raise FinalRefusal("is given a list of clouds; give it one tensor")
    if not isinstance(x, Symbol):
        raise FinalRefusal("is given constant points, indices or weights")
    clouds, rows, channels = x.dims
    are_clouds = all(isinstance(axis, Axis) and axis.is_batch for axis in clouds)
    are_rows = len(rows) <= 1 and frozenset(rows) == x.rows
    if not (are_clouds and are_rows) or axes_of(channels) or any(a.is_group for a in x.rows):
        raise Refusal("takes [clouds, points, channels], and is given other dimensions")
    return gather(x.trace, x.cells.ravel(), x.rows)


def _counted(letter: str, count: int) -> Dim:
    return (Axis(f"{letter}{count}", count),) if count > 1 else ()


def _result(
    kind: str, inputs: list[Node], like: Symbol, rows: Sequence[Dim], width: int, **settings: Any
) -> Symbol:
    """A new node, as a tensor of [the clouds of `like`, *rows, width]."""
    axes = frozenset(axis for dim in rows for axis in axes_of(dim))
    node = like.trace.add(kind, inputs, (width,), axes, **settings)
    dims = (like.dims[0], *rows, as_dim([width]))
    return Symbol(like.trace, dims, node.cells.reshape(*[1] * (len(dims) - 1), width))


def _farthest_points(xyz: Symbol, sizes: Sequence[int], count: int) -> Symbol:
    rows = [_counted(CENTRES_AXIS, count)]
    picks = _result("farthest_points", [_rows_node(xyz, sizes)], xyz, rows, 1, count=count)
    return Symbol(picks.trace, picks.dims[:2], picks.cells[..., 0])


def _ball_query(
    xyz: Symbol, sizes: Any, centres: Symbol, centre_sizes: Any, radius: float, count: int
) -> Symbol:
    inputs = [_rows_node(xyz, sizes), _rows_node(centres, centre_sizes)]
    # The radius is text, since a setting that is a number is stored as a float32.
    return _result(
        "ball_query", inputs, xyz, centres.dims[1:2], count, radius=repr(radius), count=count
    )


def _nearest_neighbours(
    xyz: Symbol, sizes: Any, queries: Symbol, query_sizes: Any, count: int
) -> tuple[Symbol, Symbol]:
    inputs, rows = [_rows_node(xyz, sizes), _rows_node(queries, query_sizes)], queries.dims[1:2]
    indices = _result("nearest_neighbours", inputs, xyz, rows, count, count=count)
    return _result("neighbour_distances", [*inputs, _rows_node(indices)], xyz, rows, count), indices


def _interpolation_weights(distances: Symbol, form: str) -> Symbol:
    inputs, rows = [_rows_node(distances)], distances.dims[1:2]
    return _result("interpolation_weights", inputs, distances, rows, distances.shape[2], form=form)


def _gather(x: Symbol, sizes: Any, indices: Symbol, index_sizes: Any) -> Symbol:
    inputs = [_rows_node(x, sizes), _rows_node(indices, index_sizes)]
    rows = indices.dims[1], _counted(GROUP_AXIS, indices.shape[2])
    return _result("gather", inputs, x, rows, x.shape[2])


def _interpolate(
    x: Symbol, sizes: Any, indices: Symbol, index_sizes: Any, weights: Symbol
) -> Symbol:
    inputs = [_rows_node(x, sizes), _rows_node(indices, index_sizes), _rows_node(weights)]
    return _result("interpolate", inputs, x, indices.dims[1:2], x.shape[2])


OPERATORS: dict[str, Callable[..., Any]] = {
    "onecu::farthest_points": _farthest_points,
    "onecu::ball_query": _ball_query,
    "onecu::nearest_neighbours": _nearest_neighbours,
    "onecu::interpolation_weights": _interpolation_weights,
    "onecu::gather": _gather,
    "onecu::interpolate": _interpolate,
}
