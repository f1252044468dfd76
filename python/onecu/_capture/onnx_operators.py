"""ONNX's operators, on symbols. A rule runs only if one of its inputs is a symbol."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onecu._capture import layers, reductions, views, windows
from onecu._capture.elementwise import (
    affine,
    binary,
    clamp,
    compare,
    dropout,
    function,
    logical_not,
    power,
    relu,
    where,
)
from onecu._capture.products import einsum, matmul
from onecu._capture.symbol import Symbol, Unsupported
from onecu._capture.trace import FinalRefusal, Refusal

TRUTHS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "And", "Or"}
KEEP_TYPE = {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Transpose"}


@dataclass(frozen=True)
class Operands:
    inputs: list[Any]
    attributes: dict[str, Any]
    outputs: int
    is_whole: bool  # Whether the first input holds whole numbers.

    def __getitem__(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def setting(self, index: int, name: str = "", default: Any = None) -> Any:
        """A constant input as a list or a number. Older opsets have it as the attribute `name`."""
        if isinstance(self[index], Symbol):
            raise Refusal("takes a size or an index from the data")
        return self.get(name, default) if self[index] is None else self[index].tolist()


def _reshape(o: Operands) -> Symbol:
    sizes = [size or o[0].shape[dim] for dim, size in enumerate(o.setting(1))]
    return views.reshape(o[0], sizes)


def _unsqueeze(o: Operands) -> Symbol:
    return views.reshape(o[0], np.expand_dims(np.broadcast_to(0, o[0].shape), o.setting(1)).shape)


def _slice(o: Operands) -> Symbol:
    x: Symbol = o[0]
    starts = o.setting(1)
    dims, steps = o.setting(3, default=range(len(starts))), o.setting(4, default=[1] * len(starts))
    for dim, start, end, step in zip(dims, starts, o.setting(2), steps, strict=True):
        if x.shape[dim] < end < 1 << 30:  # It would cut a larger cloud than this one.
            x.require_channels(dim)
        x = views.narrow(x, dim, start, end, step)
    return x


def _split(o: Operands) -> list[Symbol]:
    dim = o.get("axis", 0)
    each = -(o[0].shape[dim] // -o.outputs)
    return views.split(o[0], o.setting(1, default=[each] * o.outputs), dim)


def _gather(o: Operands) -> Symbol:
    if isinstance(o[0], Symbol):
        return views.take(o[0], o.get("axis", 0), o[1])
    if o.get("axis", 0):
        raise Refusal("takes its indices from the data")
    return layers.embedding(o[0], o[1])


def _gather_nd(o: Operands) -> Symbol:
    if isinstance(o[1], Symbol) or o.get("batch_dims", 0) or o[1].shape[-1] != 1:
        raise Refusal("takes its indices from the data, or has several for each element")
    return views.take(o[0], 0, o[1][..., 0])


def _scatter_nd(o: Operands) -> Symbol:
    """An assignment to a slice, which PyTorch's exporters spell as a grid of indices."""
    grid, replaces = o[1], o.get("reduction", "none") == "none"
    if isinstance(grid, np.ndarray) and grid.ndim == grid.shape[-1] + 1 and replaces:
        whole = np.moveaxis(np.indices(grid.shape[:-1]), 0, -1)
        for dim in range(grid.shape[-1]):
            chosen = np.moveaxis(grid[..., dim], dim, -1).reshape(-1, grid.shape[dim])
            is_slice = np.array_equal(np.delete(grid, dim, -1), np.delete(whole, dim, -1))
            fits = np.array_equal(np.delete(o[0].shape, dim), np.delete(o[2].shape, dim))
            if is_slice and fits and (chosen == chosen[0]).all():
                return views.put(o[0], o[2], dim, chosen[0])
    raise Refusal("writes to something other than a slice of one dimension")


def _one_hot(o: Operands) -> Symbol:
    rows, (off, on) = layers.one_hot(o[0], int(np.ravel(o.setting(1))[0])), o.setting(2)
    order = list(range(rows.ndim - 1))
    order.insert(o.get("axis", -1) % rows.ndim, rows.ndim - 1)
    return views.permute(affine(rows, on - off, off), order)


def _pad(o: Operands) -> Symbol:
    widths, pairs = o.setting(1), [(0, 0)] * o[0].ndim
    for index, dim in enumerate(o.setting(3, default=range(o[0].ndim))):
        pairs[dim] = (widths[index], widths[index + len(widths) // 2])
    return views.pad(o[0], pairs, o.get("mode", "constant"), np.ravel(o.setting(2, default=0))[0])


def _gemm(o: Operands) -> Symbol:
    a, b = (
        x if not o.get(flag) else views.transpose(x, 0, 1) if isinstance(x, Symbol) else x.T
        for x, flag in ((o[0], "transA"), (o[1], "transB"))
    )
    product, beta = affine(matmul(a, b), o.get("alpha", 1)), o.get("beta", 1)
    if o[2] is None:
        return product
    if isinstance(o[2], Symbol):
        return binary("add", product, affine(o[2], beta))
    return binary("add", product, o[2] if beta == 1 else o[2] * beta)


def _padding(o: Operands, kernel: list[int]) -> tuple[list[int], list[int]]:
    """Before and after each of the window's dimensions."""
    ndim, mode = len(kernel), o.get("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        widths = o.get("pads", [0] * 2 * ndim)
        return widths[:ndim], widths[ndim:]
    sizes, stride = np.array(o[0].shape[2:]), np.array(o.get("strides", 1))
    span = np.subtract(kernel, 1) * o.get("dilations", 1) + 1
    total = np.maximum((-(sizes // -stride) - 1) * stride + span - sizes, 0)
    less, more = (total // 2).tolist(), (total - total // 2).tolist()
    return (less, more) if mode == "SAME_UPPER" else (more, less)


def _conv(o: Operands) -> Symbol:
    x, (before, after) = o[0], _padding(o, [*o[1].shape[2:]])
    if before != after:
        x, before = views.pad(x, [(0, 0)] * 2 + [*zip(before, after, strict=True)], "constant"), [0]
    settings = o.get("strides", [1]), before, o.get("dilations", [1]), o.get("group", 1)
    return windows.convolution(x, o[1], o[2], *settings)


def _pool(kind: str, o: Operands) -> Symbol:
    kernel = o.get("kernel_shape")
    before, after = _padding(o, kernel)
    if before != after:
        raise Refusal("pads one side more than the other")
    settings = kernel, o.get("strides", [1]), before, o.get("dilations", [1])
    counts_padding = kind == "max" or bool(o.get("count_include_pad"))
    return windows.pool(
        kind, o[0], len(kernel), *settings, bool(o.get("ceil_mode")), counts_padding
    )


def _reduce(rule: Callable[..., Symbol], o: Operands) -> Symbol:
    dims = o.setting(1, "axes")
    if not dims and o.get("noop_with_empty_axes"):
        return views.reshape(o[0], o[0].shape)
    return rule(x=o[0], dims=dims, keepdim=bool(o.get("keepdims", 1)))


def _batch_norm(o: Operands) -> Symbol:
    if o.get("training_mode") or o.outputs > 1:
        raise FinalRefusal("is in training mode; export the module in eval mode")
    settings = 1 - o.get("momentum", 0.9), o.get("epsilon", 1e-5)
    return layers.batch_norm(o[0], o[1], o[2], o[3], o[4], *settings)


def _layer_norm(o: Operands) -> Symbol:
    ndim = o[0].ndim - o.get("axis", -1) % o[0].ndim
    return layers.layer_norm(o[0], ndim, o[1], o[2], o.get("epsilon", 1e-5))


def _instance_norm(o: Operands) -> Symbol:
    x = reductions.standardize(o[0], [*range(2, o[0].ndim)], o.get("epsilon", 1e-5))
    return layers.scale_channels(x, o[1], o[2])


def _dropout(o: Operands) -> Symbol:
    if o.setting(2):
        raise FinalRefusal("is in training mode; export the module in eval mode")
    return dropout(o[0], o.setting(1, default=0.5))


def _prelu(o: Operands) -> Symbol:
    if o[1].shape == (o[0].shape[1], *[1] * (o[0].ndim - 2)) or math.prod(o[1].shape) == 1:
        return layers.prelu(o[0], o[1])
    return binary("add", relu(o[0]), binary("mul", clamp(o[0], None, 0), o[1]))


def _chain(kind: str, o: Operands) -> Any:
    return functools.reduce(functools.partial(binary, kind), o.inputs)


def _divide(o: Operands) -> Symbol:
    if o.is_whole:
        raise FinalRefusal("rounds to whole numbers")
    return binary("div", o[0], o[1])


def _of_first(rule: Callable[..., Any], *settings: Any) -> Callable[[Operands], Any]:
    return lambda o: rule(o[0], *settings)


def _relation(name: str) -> Callable[[Operands], Any]:
    return lambda o: compare(name, o[0], o[1])


def _indices(o: Operands) -> Unsupported:
    return Unsupported(f"{o[0].trace.place} gives indices, which onecu cannot compute")


partial = functools.partial
FUNCTIONS = ("Tanh", "Sigmoid", "Exp", "Log", "Sqrt", "Abs", "Erf", "Softplus", "Mish", "HardSwish")
OPERATORS: dict[str, Callable[[Operands], Any]] = {
    # Views and joins.
    **dict.fromkeys(("Identity", "Cast"), lambda o: o[0]),
    "CastLike": lambda o: o[0] if isinstance(o[0], Symbol) else o[0].astype(np.float32),
    "Shape": lambda o: np.array(o[0].shape[o.get("start", 0) : o.get("end")], np.int64),
    "Size": lambda o: np.array(math.prod(o[0].shape), np.int64),
    "Reshape": _reshape,
    "Flatten": lambda o: views.reshape(o[0], [math.prod(o[0].shape[: o.get("axis", 1)]), -1]),
    "Transpose": lambda o: views.permute(o[0], o.get("perm", range(o[0].ndim)[::-1])),
    "Squeeze": lambda o: views.squeeze(o[0], o.setting(1)),
    "Unsqueeze": _unsqueeze,
    "Expand": lambda o: views.expand(o[0], np.broadcast_shapes(o[0].shape, o.setting(1))),
    "Tile": lambda o: views.repeat(o[0], o.setting(1)),
    "Concat": lambda o: views.cat(o.inputs, o.get("axis")),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "GatherElements": lambda o: views.take_along(o[0], o.get("axis", 0), o[1]),
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
    "Pad": _pad,
    "OneHot": _one_hot,
    # Arithmetic.
    **dict.fromkeys(("Add", "Sum"), partial(_chain, "add")),
    **dict.fromkeys(("Mul", "And"), partial(_chain, "mul")),
    **dict.fromkeys(("Max", "Or"), partial(_chain, "maximum")),
    "Min": partial(_chain, "minimum"),
    "Sub": partial(_chain, "sub"),
    "Div": _divide,
    "Neg": _of_first(affine, -1),
    "Reciprocal": _of_first(power, -1),
    "Pow": lambda o: power(o[0], o[1]),
    "Clip": lambda o: clamp(o[0], o[1], o[2]),
    "Equal": lambda o: layers.equal(o[0], o[1]),
    "Greater": _relation("gt"),
    "GreaterOrEqual": _relation("ge"),
    "Less": _relation("lt"),
    "LessOrEqual": _relation("le"),
    "NonZeroMask": lambda o: compare("ne", o[0], 0),  # Not ONNX's: a Cast to truth values.
    "Not": _of_first(logical_not),
    "Where": lambda o: where(o[0], o[1], o[2]),
    # Activations.
    **{name: _of_first(function, name.lower()) for name in FUNCTIONS},
    "Relu": _of_first(relu),
    "LeakyRelu": lambda o: function(o[0], "leaky_relu", a=o.get("alpha", 0.01)),
    "Elu": lambda o: function(o[0], "elu", a=o.get("alpha", 1)),
    "Selu": lambda o: affine(
        function(o[0], "elu", a=o.get("alpha", 1.6732632)), o.get("gamma", 1.050701)
    ),
    "Gelu": lambda o: function(o[0], "gelu" + "_tanh" * (o.get("approximate") == "tanh")),
    "Swish": lambda o: binary("mul", o[0], function(affine(o[0], o.get("alpha", 1)), "sigmoid")),
    "HardSigmoid": lambda o: clamp(affine(o[0], o.get("alpha", 0.2), o.get("beta", 0.5)), 0, 1),
    "PRelu": _prelu,
    "Softmax": lambda o: reductions.softmax(o[0], o.get("axis", -1), False),
    "LogSoftmax": lambda o: reductions.softmax(o[0], o.get("axis", -1), True),
    "Dropout": _dropout,
    # Reductions.
    **{
        f"Reduce{kind}": partial(_reduce, partial(reductions.reduce, kind.lower()))
        for kind in ("Max", "Min", "Sum", "Mean")
    },
    **{f"ReduceL{p}": partial(_reduce, partial(reductions.norm, order=p)) for p in (1, 2)},
    **dict.fromkeys(("ArgMax", "ArgMin"), _indices),
    # Products and layers.
    "MatMul": lambda o: matmul(o[0], o[1]),
    "Gemm": _gemm,
    "Einsum": lambda o: einsum(o.get("equation"), o.inputs),
    "Conv": _conv,
    "MaxPool": partial(_pool, "max"),
    "AveragePool": partial(_pool, "mean"),
    "GlobalMaxPool": lambda o: reductions.reduce("max", o[0], [*range(2, o[0].ndim)], True),
    "GlobalAveragePool": lambda o: reductions.reduce("mean", o[0], [*range(2, o[0].ndim)], True),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": _instance_norm,
}
