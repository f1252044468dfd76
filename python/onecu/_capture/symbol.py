"""Tensors whose elements are columns of the graph's nodes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from onecu._capture.trace import SAMPLES, Axis, Refusal, Rows, Shape, Trace

Factor: TypeAlias = Axis | int
Dim: TypeAlias = tuple[Factor, ...]  # Outermost first. A dimension of size 1 has none.


def size_of(factors: Iterable[Factor]) -> int:
    return math.prod(f.size if isinstance(f, Axis) else f for f in factors)


def channels_of(factors: Iterable[Factor]) -> int:
    return math.prod(f for f in factors if not isinstance(f, Axis))


def axes_of(factors: Iterable[Factor]) -> list[Axis]:
    return [f for f in factors if isinstance(f, Axis)]


def cell_shape(dims: Iterable[Dim]) -> Shape:
    return tuple(map(channels_of, dims))


def as_dim(factors: Iterable[Factor]) -> Dim:
    """Merges neighbouring counts of channels, and leaves out those of 1."""
    merged: list[Factor] = []
    for factor in factors:
        if isinstance(factor, Axis):
            merged.append(factor)
        elif merged and isinstance(merged[-1], int):
            merged[-1] *= int(factor)
        elif factor != 1:
            merged.append(int(factor))
    return tuple(merged)


def describe(axis: Axis) -> str:
    return "samples of the batch" if axis.is_batch else "points"


@dataclass(frozen=True, eq=False)
class Symbol:
    """`dims` says where the axes of rows lie: [batch * points, 64] is ((b, n), (64,)).

    `cells` is the tensor as it would be for one row, with `Node.cells` in place of values. A cell
    may belong to a node with fewer axes, as when a cloud's feature is repeated for its points.
    A batch of one sample has no axis.
    """

    trace: Trace
    dims: tuple[Dim, ...]
    cells: np.ndarray

    def __post_init__(self) -> None:
        axes = self.axes
        if repeated := [axis for axis in axes if axes.count(axis) > 1]:
            raise Refusal(f"pairs the {describe(repeated[0])} with each other")
        assert self.cells.shape == cell_shape(self.dims)

    @property
    def shape(self) -> Shape:
        return tuple(map(size_of, self.dims))

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def axes(self) -> list[Axis]:
        return [axis for dim in self.dims for axis in axes_of(dim)]

    @property
    def rows(self) -> Rows:
        return frozenset(axis for axis in self.axes if not axis.is_batch)

    def holding(self, cells: np.ndarray) -> "Symbol":
        """The same rows with other cells. Only dimensions without an axis may change their size."""
        dims = (
            dim if axes_of(dim) else as_dim([size])
            for dim, size in zip(self.dims, cells.shape, strict=True)
        )
        return Symbol(self.trace, tuple(dims), cells)

    def require_channels(self, *dims: int) -> None:
        for dim in dims:
            if axes := axes_of(self.dims[dim]):
                raise Refusal(f"works across the {describe(axes[0])}")


@dataclass(frozen=True)
class Unsupported:
    """A result that the graph cannot compute. That is no fault until something reads it."""

    reason: str


Value: TypeAlias = Symbol | np.ndarray


def first_symbol(values: Iterable[object]) -> Symbol:
    return next(value for value in values if isinstance(value, Symbol))


def one_row(values: np.ndarray, dims: Sequence[Dim]) -> np.ndarray:
    """A constant that broadcasts against `dims`, without their axes. It may not vary on them."""
    values = values.reshape((1,) * (len(dims) - values.ndim) + values.shape)
    for index, dim in enumerate(dims):
        if values.shape[index] == 1 or not axes_of(dim):
            continue
        before, after = values.shape[:index], values.shape[index + 1 :]
        values = values.reshape(*before, *(size_of([factor]) for factor in dim), *after)
        for offset, axis in enumerate(dim):
            if isinstance(axis, Axis):
                first = values[(slice(None),) * (index + offset) + (slice(0, 1),)]
                if not (values == first).all():
                    raise Refusal(
                        f"uses a constant that differs among the {describe(axis)}, so it fits "
                        f"only {axis.size} of them"
                    )
                values = first
        values = values.reshape(*before, channels_of(dim), *after)
    return values


def lift(trace: Trace, values: np.ndarray, dims: Sequence[Dim]) -> Symbol:
    """A constant as a symbol, broadcast to `dims`. `gather` later gives its node the right rows."""
    row = one_row(np.asarray(values, np.float32), dims)
    node = trace.add("constant", (), (row.size,), SAMPLES, {"weight": row})
    cells = np.broadcast_to(node.cells.reshape(row.shape), cell_shape(dims))
    return Symbol(trace, tuple(dims), cells)


def lift_by_size(trace: Trace, values: np.ndarray) -> Symbol:
    """For a constant that nothing else gives dimensions: a length that an axis has is that axis."""
    unused = list(trace.axes)
    dims: list[Dim] = []
    for size in values.shape:
        if axis := next((axis for axis in unused if axis.size == size), None):
            unused.remove(axis)
        dims.append(as_dim([axis or size]))
    return lift(trace, values, dims)
