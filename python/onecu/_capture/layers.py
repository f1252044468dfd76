"""Layers that own tensors, other than convolutions."""

import math

import numpy as np

from onecu._capture.elementwise import binary, clamp, compare, relu
from onecu._capture.gather import along, each_element, whole_node
from onecu._capture.reductions import standardize
from onecu._capture.symbol import Symbol, Value, axes_of
from onecu._capture.trace import Node, Refusal
from onecu._capture.views import reshape

MaybeArray = np.ndarray | None


def require_constants(*tensors: object) -> None:
    if any(isinstance(tensor, Symbol) for tensor in tensors):
        raise Refusal("takes its weights from the data")


def linear_node(x: Symbol, node: Node, weight: np.ndarray, bias: MaybeArray) -> Node:
    tensors = {"weight": weight.reshape(len(weight), -1), "bias": bias}
    return x.trace.add("linear", [node], (len(weight),), tensors=tensors, out=len(weight))


def linear(x: Symbol, weight: np.ndarray, bias: MaybeArray) -> Symbol:
    return along(
        x, [x.ndim - 1], lambda node: linear_node(x, node, weight, bias), None, [len(weight)]
    )


def scale_channels(x: Symbol, weight: Value | None, bias: Value | None) -> Symbol:
    """The channels are dimension 1."""
    for kind, tensor in (("mul", weight), ("add", bias)):
        require_constants(tensor)
        if isinstance(tensor, np.ndarray):
            x = binary(kind, x, tensor.reshape(-1, *[1] * (x.ndim - 2)))
    return x


def _picture(x: Symbol) -> tuple[list[int], tuple[int, ...]]:
    """The dimensions of channels from 1 on, and their shape as a vector or a picture."""
    dims = [1, *(dim for dim in range(2, x.ndim) if not axes_of(x.dims[dim]) and x.shape[dim] > 1)]
    sizes = [x.shape[dim] for dim in dims]
    if x.rows or len(dims) == 1:
        return [1], (sizes[0],)
    return dims, (sizes[0], math.prod(sizes[1:-1]), sizes[-1])


def batch_norm(
    x: Symbol,
    weight: MaybeArray,
    bias: MaybeArray,
    mean: np.ndarray,
    variance: np.ndarray,
    momentum: float,
    eps: float,
) -> Symbol:
    require_constants(weight, bias, mean, variance)
    tensors = {"weight": weight, "bias": bias, "running_mean": mean, "running_var": variance}
    if not momentum:
        x.trace.note_for_training("has no momentum, and gets 0.1")
    settings = {"eps": float(eps), "momentum": float(momentum or 0.1)}
    dims, row = _picture(x)
    return along(
        x,
        dims,
        lambda node: x.trace.add("batch_norm", [node], None, None, tensors, **settings),
        row,
    )


def layer_norm(
    x: Symbol, ndim: int, weight: Value | None, bias: Value | None, eps: float
) -> Symbol:
    """Over the last `ndim` dimensions."""
    require_constants(weight, bias)
    dims = range(x.ndim - ndim, x.ndim)
    tensors = {
        kind: tensor.reshape(-1) if isinstance(tensor, np.ndarray) else None
        for kind, tensor in (("weight", weight), ("bias", bias))
    }
    return along(
        x, dims, lambda node: x.trace.add("layer_norm", [node], tensors=tensors, eps=float(eps))
    )


def group_norm(x: Symbol, groups: int, weight: MaybeArray, bias: MaybeArray, eps: float) -> Symbol:
    grouped = reshape(x, (x.shape[0], groups, -1, *x.shape[2:]))
    normalized = standardize(grouped, list(range(2, grouped.ndim)), eps)
    return scale_channels(reshape(normalized, x.shape), weight, bias)


def prelu(x: Symbol, slopes: np.ndarray) -> Symbol:
    """The channels are dimension 1."""
    require_constants(slopes)
    tensors = {"weight": slopes.reshape(-1)}
    if slopes.size == 1:
        return each_element(x, lambda node: x.trace.add("prelu", [node], tensors=tensors))
    if x.cells.size > slopes.size:
        return binary("add", relu(x), scale_channels(clamp(x, None, 0), slopes, None))
    return along(x, [1], lambda node: x.trace.add("prelu", [node], tensors=tensors))


def one_hot(x: Symbol, classes: int) -> Symbol:
    """The graph takes the one-hot rows themselves, so `x` must be an input as it was given."""
    node = whole_node(x)
    if node is None or node.kind != "input":
        raise Refusal("takes its indices from something other than an input with a row a sample")
    if classes < 0:
        raise Refusal("needs num_classes, since the largest index depends on the data")
    shape = (node.width * classes,)
    encoded = x.trace.add("one_hot", [node], shape, classes=classes)
    cells = encoded.cells.reshape(-1, classes)[x.cells - node.cells[0]]
    return Symbol(x.trace, (*x.dims, (classes,) * (classes > 1)), cells)


def equal(x: Value, y: Value | float) -> Symbol:
    """Exporters spell one_hot as a comparison with each index."""
    is_range = isinstance(y, np.ndarray) and y.size > 1 and np.array_equal(y, np.arange(y.size))
    if is_range and isinstance(x, Symbol) and x.shape[-1] == 1 and whole_node(x) in x.trace.indices:
        return one_hot(reshape(x, x.shape[:-1]), np.size(y))  # type: ignore[arg-type]
    return compare("eq", x, y)


def embedding(
    table: Value, indices: Symbol, padding: int = -1, scales_gradients: bool = False
) -> Symbol:
    """The row `padding` of the table gets no gradient."""
    require_constants(table)
    assert isinstance(table, np.ndarray)
    rows = one_hot(indices, len(table))
    if np.array_equal(table, np.eye(len(table))) and not indices.trace.is_learned(table):
        return rows
    if scales_gradients:
        indices.trace.note_for_training("does not scale its gradients by frequency")
    if padding >= 0 and table[padding].any():
        indices.trace.note_for_training("trains the row of its padding_idx, which is not zero")
    elif padding >= 0:
        rows = binary("mul", rows, (np.arange(len(table)) != padding).astype(np.float32))
    entries = linear(rows, table.reshape(len(table), -1).T, None)
    return reshape(entries, (*indices.shape, *table.shape[1:]))
