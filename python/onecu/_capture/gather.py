"""Makes a node out of a symbol's cells, with as few copies as it can."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from onecu._capture.symbol import Symbol, describe
from onecu._capture.trace import (
    COLUMN_BITS,
    SAMPLES,
    FinalRefusal,
    Node,
    Refusal,
    Rows,
    Shape,
    Trace,
)

MOST_RANGES = 1 << 21  # In a `columns` node, whose text lists each of them.


def reshaped(trace: Trace, node: Node, shape: Shape) -> Node:
    if node.kind == "reshape" and node.shape != shape:
        node = node.inputs[0]
    return node if node.shape == shape else trace.add("reshape", [node], shape, shape=shape)


def _ranges(columns: np.ndarray) -> str:
    if len(starts := np.flatnonzero(np.diff(columns) != 1) + 1) > MOST_RANGES:
        raise FinalRefusal(
            f"rearranges {len(columns):,} values of each sample, which are too many; if it decodes "
            "new points, capture the layers before it"
        )
    runs = np.split(columns, starts)
    return ",".join(f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else str(run[0]) for run in runs)


def _columns(trace: Trace, node: Node, columns: np.ndarray) -> Node:
    if np.array_equal(columns, np.arange(node.width)):
        return node
    return trace.add("columns", [node], (len(columns),), take=_ranges(columns))


def _like(trace: Trace, rows: Rows, cells: np.ndarray, near: Node | None) -> Node:
    """A node that has `rows`, and that is computed anyway if there is one."""
    if rows:
        if rows not in trace.likes:
            raise Refusal("gives a tensor whose rows onecu has no node for")
        return trace.likes[rows]
    owners = (trace.nodes[index] for index in np.unique(cells >> COLUMN_BITS))
    for node in (near, *owners, *trace.nodes):
        if node and not node.rows and node.kind != "constant":
            return node
    return trace.add("cloud_max", [trace.nodes[0]], rows=SAMPLES)


def _with_rows(trace: Trace, node: Node, rows: Rows) -> Node:
    if node.rows == rows:
        return node
    added = [*rows - node.rows]
    if node.rows and node.rows < rows and added[0].is_group:
        vector = reshaped(trace, node, (node.width,))
        return trace.add("repeat_rows", [vector], rows=rows, size=added[0].size)
    if node.rows:
        raise Refusal(f"repeats a value that varies among the {describe(min(node.rows, key=str))}")
    vector = reshaped(trace, node, (node.width,))
    return trace.add("expand", [vector, _like(trace, rows, node.cells, None)], rows=rows)


def _through_transforms(trace: Trace, cells: np.ndarray) -> np.ndarray:
    """`transform` passes on the channels that it does not turn, so they need no `cat`."""
    for index in np.unique(cells >> COLUMN_BITS):
        node = trace.nodes[index]
        if node.kind == "transform":
            k, points = node.inputs[1].shape[0], node.inputs[0]
            passed = np.isin(cells, points.cells[k:])
            cells = np.where(passed, cells + (node.cells[0] - points.cells[0]), cells)
    return cells


def gather(trace: Trace, cells: np.ndarray, rows: Rows, near: Node | None = None) -> Node:
    """A node with `rows`, each of which holds `cells` in their shape."""
    flat = _through_transforms(trace, cells.ravel())
    owners = flat >> COLUMN_BITS
    runs = np.split(flat, np.flatnonzero(np.diff(owners)) + 1)
    if len(runs) > 2 * len(np.unique(owners)):
        distinct, columns = np.unique(flat, return_inverse=True)
        joined = gather(trace, distinct, rows, near)
        return reshaped(trace, _columns(trace, joined, columns), cells.shape)

    def part(run: np.ndarray) -> Node:
        node = trace.owner(run[0])
        shape = cells.shape if len(runs) == 1 else run.shape
        columns = run - (node.index << COLUMN_BITS)
        if node.kind == "constant" and not node.inputs:
            whole = np.array_equal(columns, np.arange(node.width))
            own = shape if whole else node.shape
            like = _like(trace, rows, flat, near)
            node = trace.add("constant", [like], own, rows, node.tensors, shape=own)
        return reshaped(trace, _with_rows(trace, _columns(trace, node, columns), rows), shape)

    def join(left: Node, right: Node) -> Node:
        return trace.add("cat", [left, right], (left.width + right.width,))

    return reshaped(trace, functools.reduce(join, map(part, runs)), cells.shape)


def whole_node(x: Symbol) -> Node | None:
    """The node of which `x` is only a rearrangement, if there is one."""
    node = x.trace.owner(x.cells.flat[0])
    fits = node.rows == x.rows and node.width == x.cells.size
    is_real = node.kind != "constant" or bool(node.inputs)
    is_whole = fits and is_real and np.array_equal(np.sort(x.cells, None), node.cells)
    return node if is_whole else None


def settle(x: Symbol) -> tuple[Node, np.ndarray]:
    """A node that holds each of the cells of `x` once, and the column of each."""
    if node := whole_node(x):
        return node, x.cells - node.cells[0]
    return gather(x.trace, x.cells.ravel(), x.rows), np.arange(x.cells.size).reshape(x.cells.shape)


def each_element(x: Symbol, make: Callable[[Node], Node]) -> Symbol:
    node, columns = settle(x)
    return x.holding(np.asarray(make(node).cells[columns]))


def along(
    x: Symbol,
    dims: Sequence[int],
    make: Callable[[Node], Node],
    row: Shape | None = None,
    sizes: Sequence[int] | None = None,
) -> Symbol:
    """Applies `make` to the channels in `dims`, as rows of the shape `row`, by default a vector.

    It is repeated for each index of the channels in other dimensions. The results go back into
    `dims`, which keep their sizes or else get `sizes`.
    """
    x.require_channels(*dims)
    last = range(-len(dims), 0)
    moved = np.moveaxis(x.cells, dims, last)
    others = moved.shape[: x.ndim - len(dims)]
    if (count := math.prod(others)) > x.trace.max_slices:
        raise Refusal(
            f"is applied {count} times within a sample, along a dimension that is not the "
            "points; all inputs of a model share one set of points"
        )
    slices = moved.reshape(count, *(row or (-1,)))
    cells = np.stack([make(gather(x.trace, cells, x.rows)).cells for cells in slices])
    cells = cells.reshape(*others, *(sizes or [x.shape[dim] for dim in dims]))
    return x.holding(np.moveaxis(cells, last, dims))
