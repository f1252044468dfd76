"""Operators that rearrange, repeat, pick or join elements. None of them adds a node."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onecu._capture.symbol import (
    Dim,
    Factor,
    Symbol,
    Value,
    as_dim,
    axes_of,
    cell_shape,
    describe,
    first_symbol,
    lift,
    size_of,
)
from onecu._capture.trace import Axis, Refusal


def permute(x: Symbol, order: Sequence[int]) -> Symbol:
    return Symbol(x.trace, tuple(x.dims[i] for i in order), x.cells.transpose(order))


def transpose(x: Symbol, first: int, second: int) -> Symbol:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return permute(x, order)


def reshape(x: Symbol, shape: Sequence[int]) -> Symbol:
    total = math.prod(x.shape)
    sizes = [total // -math.prod(shape) if size == -1 else int(size) for size in shape]
    if math.prod(sizes) != total:
        raise Refusal(f"cannot give the shape {list(shape)} to a tensor of {list(x.shape)}")
    left = list(as_dim(factor for dim in x.dims for factor in dim))
    dims: list[Dim] = []
    for size in sizes:
        taken: list[Factor] = []
        while size > 1:
            factor = left.pop(0)
            if size % size_of([factor]) == 0:
                taken.append(factor)
            elif isinstance(factor, int) and factor % size == 0:
                taken.append(size)
                left.insert(0, factor // size)
            else:
                axis = axes_of([factor, *left])[0]
                raise Refusal(f"cuts across the {describe(axis)} to make the shape {sizes}")
            size //= size_of(taken[-1:])
        dims.append(tuple(taken))
    return Symbol(x.trace, tuple(dims), x.cells.reshape(cell_shape(dims)))


def unsqueeze(x: Symbol, dim: int) -> Symbol:
    dim %= x.ndim + 1
    return reshape(x, (*x.shape[:dim], 1, *x.shape[dim:]))


def squeeze(x: Symbol, dims: Sequence[int] | None = None) -> Symbol:
    chosen = range(x.ndim) if dims is None else [dim % x.ndim for dim in dims]
    return reshape(x, [size for i, size in enumerate(x.shape) if size != 1 or i not in chosen])


def with_ndim(x: Symbol, ndim: int) -> Symbol:
    return reshape(x, (1,) * (ndim - x.ndim) + x.shape)


def repeat(x: Symbol, counts: Sequence[int]) -> Symbol:
    """A count that is the length of an axis which `x` lacks makes that axis."""
    x = with_ndim(x, len(counts))
    missing = [axis for axis in x.trace.axes if axis not in x.axes]
    missing = [axis for axis in missing if axis.is_batch or not x.rows]
    # A sample's row may be repeated for its centres, and a centre's or a point's for its group.
    searched = {axis for rows in x.trace.likes if x.rows < rows for axis in rows - x.rows}
    missing += [a for a in searched if a.is_group == bool(x.rows) and a not in missing]
    factors: list[Factor] = []
    for count in counts:
        if axis := next((axis for axis in missing if axis.size == count), None):
            missing.remove(axis)
        factors.append(axis or count)
    dims = tuple(as_dim([factor, *dim]) for factor, dim in zip(factors, x.dims, strict=True))
    return Symbol(x.trace, dims, np.tile(x.cells, cell_shape((f,) for f in factors)))


def expand(x: Symbol, shape: Sequence[int]) -> Symbol:
    x = with_ndim(x, len(shape))
    pairs = zip(x.shape, shape, strict=True)
    return repeat(x, [int(size) if old == 1 and size != -1 else 1 for old, size in pairs])


def _is_repeated(values: np.ndarray, dim: int) -> bool:
    """`dim` counts from the end."""
    return values.ndim < -dim or bool((values == values.take([0], dim)).all())


def _refuse_pairing(axis: Axis) -> Refusal:
    hint = "" if axis.is_batch else "; a mask that is made with arange must be an input instead"
    return Refusal(f"pairs the {describe(axis)} with channels, or with constants that differ{hint}")


def common_dims(*values: Value, new_axes: bool = True) -> tuple[Dim, ...]:
    """The dimensions of the result when `values` broadcast against each other.

    With `new_axes`, a constant that is repeated as often as an axis is long brings that axis.
    """
    shape = np.broadcast_shapes(*(value.shape for value in values))
    symbols = [with_ndim(x, len(shape)) for x in values if isinstance(x, Symbol)]
    constants = [x for x in values if not isinstance(x, Symbol)]
    missing = {a.size: a for a in symbols[0].trace.axes if all(a not in x.axes for x in symbols)}
    dims: list[Dim] = []
    for index, size in enumerate(shape, -len(shape)):
        found = {x.dims[index] for x in symbols} - {()}
        if len(found) > 1:
            raise _refuse_pairing(next(axis for dim in found for axis in axes_of(dim)))
        is_axis = new_axes and size in missing and all(_is_repeated(x, index) for x in constants)
        dims.append(found.pop() if found else as_dim([missing.pop(size) if is_axis else size]))
    return tuple(dims)


def broadcast(x: Value, like: Symbol, dims: Sequence[Dim] | None = None) -> Symbol:
    """`x` with `dims`, which are by default those of `like`."""
    dims = like.dims if dims is None else dims
    if not isinstance(x, Symbol):
        return lift(like.trace, x, dims)
    x = with_ndim(x, len(dims))
    for own, wanted in zip(x.dims, dims, strict=True):
        if own not in ((), wanted):
            raise _refuse_pairing(axes_of([*own, *wanted])[0])
    return Symbol(x.trace, tuple(dims), np.broadcast_to(x.cells, cell_shape(dims)))


def _refuse_picking(axis: Axis, chosen: np.ndarray) -> Refusal:
    if axis.is_batch:
        return Refusal("picks among the samples of the batch")
    fits = f"{axis.size} points"
    if chosen.size and chosen.max() >= axis.size:
        fits = f"the number of points that they were drawn from, at least {chosen.max() + 1}"
    return Refusal(
        f"picks points by constant indices, so it fits only {fits}; onecu.ops samples any cloud"
    )


def take(x: Symbol, dim: int, indices: Value | Sequence[int] | int) -> Symbol:
    """As numpy.take."""
    if isinstance(indices, Symbol):
        raise Refusal("takes its indices from the data")
    dim %= x.ndim
    chosen = np.asarray(indices).astype(np.int64)
    if np.array_equal(chosen, np.arange(x.shape[dim])):
        return x
    if axes := axes_of(x.dims[dim]):
        return _take_blocks(x, dim, chosen, axes[-1])
    dims = (*x.dims[:dim], *(as_dim([size]) for size in chosen.shape), *x.dims[dim + 1 :])
    return Symbol(x.trace, dims, np.asarray(x.cells.take(chosen, dim)))


def _take_blocks(x: Symbol, dim: int, chosen: np.ndarray, axis: Axis) -> Symbol:
    """Whole batches out of several that `cat` has laid one after the other."""
    blocks = x.dims[dim][0]
    if isinstance(blocks, Axis) or chosen.ndim != 1:
        raise _refuse_picking(axis, chosen)
    block = x.shape[dim] // blocks
    firsts = chosen[::block] // block
    if not np.array_equal(chosen, (firsts[:, None] * block + np.arange(block)).ravel()):
        raise _refuse_picking(axis, chosen)
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    picked = take(reshape(x, (*before, blocks, block, *after)), dim, firsts)
    return reshape(picked, (*before, len(chosen), *after))


def narrow(x: Symbol, dim: int, start: int | None, end: int | None, step: int = 1) -> Symbol:
    return take(x, dim, np.arange(x.shape[dim])[start:end:step])


def split(x: Symbol, sizes: Sequence[int], dim: int) -> list[Symbol]:
    ends = np.cumsum(sizes)
    return [narrow(x, dim, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def take_along(x: Symbol, dim: int, indices: Value) -> Symbol:
    """As torch.gather, for indices that are the same in every other dimension."""
    if isinstance(indices, Symbol):
        raise Refusal("takes its indices from the data")
    if axes := axes_of(x.dims[dim]):
        raise _refuse_picking(axes[-1], indices)
    lines = np.moveaxis(indices, dim, -1).reshape(-1, indices.shape[dim])
    if not (lines == lines[0]).all():
        raise Refusal("picks other channels in each row")
    return take(x, dim, lines[0])


def cat(values: Sequence[Value], dim: int) -> Symbol:
    like = first_symbol(values)
    dim %= like.ndim
    values = [value for value in values if math.prod(value.shape)]
    if len(values) == 1:
        return like
    if axes := axes_of(like.dims[dim]):
        if axes[-1].is_batch and len({value.shape for value in values}) == 1:
            return reshape(stack(values, dim), (*like.shape[:dim], -1, *like.shape[dim + 1 :]))
        raise Refusal(f"joins tensors along the {describe(axes[-1])}")
    parts = [
        broadcast(x, like, (*like.dims[:dim], as_dim([x.shape[dim]]), *like.dims[dim + 1 :]))
        for x in values
    ]
    return like.holding(np.concatenate([part.cells for part in parts], dim))


def stack(values: Sequence[Value], dim: int) -> Symbol:
    parts = [unsqueeze(x, dim) if isinstance(x, Symbol) else np.expand_dims(x, dim) for x in values]
    return cat(parts, dim)


def put(x: Value, source: Value, dim: int, chosen: Any) -> Symbol:
    """`x`, with `source` at the indices `chosen` of `dim`."""
    order = np.arange(x.shape[dim])
    if np.array_equal(order[chosen], order):
        return broadcast(source, first_symbol([source, x]))
    order[chosen] = x.shape[dim] + np.arange(source.shape[dim])
    return take(cat([x, source], dim), dim, order)


def pad(x: Symbol, widths: Sequence[tuple[int, int]], mode: str, value: float = 0) -> Symbol:
    """`widths` has a pair for each dimension, and `mode` is one of numpy.pad's."""
    x.require_channels(*(dim for dim, pair in enumerate(widths) if any(pair)))
    for dim, (before, after) in enumerate(widths):
        x = narrow(x, dim, max(-before, 0), after if after < 0 else None)
    grown = np.maximum(widths, 0)
    if mode != "constant":
        return x.holding(np.pad(x.cells, grown, mode))  # type: ignore[call-overload]
    filler = lift(x.trace, np.asarray(value), ()).cells
    return x.holding(np.pad(x.cells, grown, constant_values=filler))
