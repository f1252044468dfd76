"""Maxima, sums and means over the points or over channels, and what is built from them."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from onecu._capture.elementwise import affine, binary, function, power
from onecu._capture.gather import along, gather, reshaped, settle
from onecu._capture.symbol import Symbol, axes_of, channels_of, size_of
from onecu._capture.trace import COLUMN_BITS, SAMPLES, Axis, Node, Refusal
from onecu._capture.views import squeeze

Dims = Sequence[int] | int | None  # None and [] are all of them.


def chosen_dims(x: Symbol, dims: Dims) -> list[int]:
    listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return sorted(dim % x.ndim for dim in listed)


def _over_channels(kind: str, x: Symbol, lines: np.ndarray) -> np.ndarray:
    """The cells of the maximum or the sum of each of `lines`."""
    trace, (count, length) = x.trace, lines.shape
    owners = lines >> COLUMN_BITS
    is_stack = (owners == owners[0]).all() and len(set(owners[0])) == length
    if count == 1 and not is_stack:
        return trace.add(f"channel_{kind}", [gather(trace, lines[0], x.rows)], (1,)).cells
    if not x.rows and not is_stack:
        return trace.add(f"channel_{kind}", [gather(trace, lines, x.rows)], (count, 1)).cells
    if count < length and not is_stack:
        return np.concatenate([_over_channels(kind, x, line[None]) for line in lines])
    layout = (*((axis,) for axis in x.axes), (count,) * (count > 1))
    terms = [Symbol(trace, layout, term.reshape(*[1] * len(x.axes), -1)) for term in lines.T]
    combine = functools.partial(binary, "maximum" if kind == "max" else "add")
    return functools.reduce(combine, terms).cells.ravel()


def pool_rows(kind: str, node: Node, axes: list[Axis], x: Symbol) -> Node:
    """The maximum, sum or mean of `node` along `axes`."""
    trace, points = x.trace, x.trace.nodes[0].rows
    if any(axis.is_group for axis in node.rows - set(axes)):
        raise Refusal("pools across the groups of neighbours")
    node = reshaped(trace, node, (node.width,))
    if counted := set(axes) - points:
        size, pool = math.prod(axis.size for axis in counted), "max" if kind == "max" else "sum"
        node = trace.add(f"group_{pool}", [node], rows=node.rows - counted, size=size)
        if kind == "mean":
            node = trace.add("pointwise", [node], function="affine", a=1 / size, b=0.0)
    return trace.add(f"cloud_{kind}", [node], rows=SAMPLES) if points & set(axes) else node


def reduce(kind: str, x: Symbol, dims: Dims, keepdim: bool = False) -> Symbol:
    """`kind` is max, min, sum or mean."""
    if kind == "min":
        return affine(reduce("max", affine(x, -1), dims, keepdim), -1)
    chosen = chosen_dims(x, dims)
    axes = [axis for dim in chosen for axis in axes_of(x.dims[dim])]
    if any(axis.is_batch for axis in axes):
        raise Refusal("works across the samples of the batch")
    if axes:
        node, columns = settle(x)
        left = [
            (channels_of(dim),) * (channels_of(dim) > 1) if index in chosen else dim
            for index, dim in enumerate(x.dims)
        ]
        x = Symbol(x.trace, tuple(left), pool_rows(kind, node, axes, x).cells[columns])
    if (length := math.prod(x.shape[dim] for dim in chosen)) > 1:
        lines = np.moveaxis(x.cells, chosen, range(-len(chosen), 0)).reshape(-1, length)
        cells = _over_channels("max" if kind == "max" else "sum", x, lines)
        shape = [1 if dim in chosen else size for dim, size in enumerate(x.cells.shape)]
        x = affine(x.holding(cells.reshape(shape)), 1 / length if kind == "mean" else 1)
    return x if keepdim else squeeze(x, chosen)


def variance(x: Symbol, dims: Dims, correction: float, keepdim: bool) -> Symbol:
    squares = power(binary("sub", x, reduce("mean", x, dims, True)), 2)
    if not correction:
        return reduce("mean", squares, dims, keepdim)
    total, chosen = reduce("sum", squares, dims, keepdim), chosen_dims(x, dims)
    if any(axes_of(x.dims[dim]) for dim in chosen):
        count = reduce("sum", affine(x, 0, 1), dims, keepdim)
        return binary("div", total, affine(count, 1, -correction))
    return binary("div", total, math.prod(size_of(x.dims[dim]) for dim in chosen) - correction)


def standardize(x: Symbol, dims: Dims, eps: float) -> Symbol:
    deviation = function(affine(variance(x, dims, 0, True), 1, eps), "sqrt")
    return binary("div", binary("sub", x, reduce("mean", x, dims, True)), deviation)


def norm(x: Symbol, order: float, dims: Dims, keepdim: bool) -> Symbol:
    if order == math.inf:
        return reduce("max", function(x, "abs"), dims, keepdim)
    if order <= 0:
        raise Refusal(f"is a norm of order {order}")
    terms = power(x if order % 2 == 0 else function(x, "abs"), order)
    return power(reduce("sum", terms, dims, keepdim), 1 / order)


def softmax(x: Symbol, dim: int, log: bool) -> Symbol:
    dim %= x.ndim
    if x.cells.size == x.shape[dim] and not axes_of(x.dims[dim]):
        kind = "log_softmax" if log else "softmax"
        return along(x, [dim], lambda node: x.trace.add(kind, [node]))
    shifted = binary("sub", x, reduce("max", x, dim, True))
    terms = function(shifted, "exp")
    total = reduce("sum", terms, dim, True)
    return binary("sub", shifted, function(total, "log")) if log else binary("div", terms, total)
