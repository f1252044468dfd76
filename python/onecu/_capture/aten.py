"""PyTorch's operators, on symbols.

A rule takes an operator's arguments in the order of its schema, with a NumPy array for each tensor
that does not depend on the inputs. An operator that is missing here is first given to PyTorch to
take apart, and `name_` is `name` with the result written into its first argument.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onecu._capture import layers, point_ops, reductions, views, windows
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
from onecu._capture.reductions import reduce
from onecu._capture.symbol import Symbol, Unsupported, Value
from onecu._capture.trace import FinalRefusal, Refusal

Rule = Callable[..., Any]

CASTS = {"to", "_to_copy", "copy"}
IGNORED_KEYWORDS = {"memory_format", "layout", "device", "pin_memory", "non_blocking", "out"}
READS_FIRST_ONLY = {"type_as", "expand_as", "view_as", "reshape_as", "to"}
READS_NO_VALUES = {
    *(f"{kind}_like" for kind in ("zeros", "ones", "full", "empty")),
    *(f"new_{kind}" for kind in ("zeros", "ones", "full", "empty")),
    *("size", "sym_size", "numel", "sym_numel", "dim", "stride", "sym_stride", "is_contiguous"),
    *("_assert_tensor_metadata", "_assert_async", "is_same_size", "result_type", "record_stream"),
}
DECISIONS = {"_local_scalar_dense", "is_nonzero", "item", "equal", "allclose", "nonzero"}
INDEXING = {"index", "index_select", "gather", "embedding", "one_hot", "scatter"}
HINTS = dict.fromkeys(
    ("topk", "sort", "argsort", "cdist"), "; onecu.ops has the searches of PointNet++"
)
TRAINING_MODE = "is in training mode; call eval() on the module, and pass on `self.training`"


def may_be_certain(name: str) -> bool:
    """Whether an operator that PyTorch counts as random draws nothing in inference."""
    return any(word in name for word in ("dropout", "attention", "rrelu", "lstm", "gru", "rnn"))


def _scaled(x: Value | float, factor: float) -> Any:
    if factor == 1:
        return x
    return affine(x, factor) if isinstance(x, Symbol) else np.multiply(x, factor)


def _gated(x: Symbol, gate: Symbol) -> Symbol:
    return binary("mul", x, function(gate, "sigmoid"))


def _divide(x: Value, y: Value, rounding_mode: str | None = None) -> Symbol:
    if rounding_mode:
        raise FinalRefusal("rounds to whole numbers")
    return binary("div", x, y)


def _addmm(bias: Value, x: Value, y: Value, beta: float = 1, alpha: float = 1) -> Symbol:
    return binary("add", affine(matmul(x, y), alpha), _scaled(bias, beta))


def _linear(x: Value, weight: Value, bias: Value | None) -> Symbol:
    if isinstance(x, Symbol) and not isinstance(weight, Symbol) and not isinstance(bias, Symbol):
        return layers.linear(x, weight, bias) if weight.ndim == 2 else matmul(x, weight)
    product = einsum("...i,oi->...o", [x, weight])
    return product if bias is None else binary("add", product, bias)


def _convolution(
    x: Symbol, w: Any, b: Any, stride: Any, pad: Any, dilation: Any, back: bool, *rest: Any
) -> Symbol:
    if back:
        raise FinalRefusal("is a transposed convolution")
    return windows.convolution(x, w, b, stride, pad, dilation, rest[1])


def _batch_norm(
    x: Symbol, w: Any, b: Any, mean: Any, variance: Any, training: bool, *rest: Any
) -> Symbol:
    if mean is None:
        raise FinalRefusal("keeps no running statistics, so each result depends on the whole batch")
    if training:
        raise FinalRefusal(TRAINING_MODE)
    return layers.batch_norm(x, w, b, mean, variance, *rest[:2])


def _instance_norm(
    x: Symbol,
    w: Any,
    b: Any,
    mean: Any,
    variance: Any,
    own: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Symbol:
    if not own:
        return layers.batch_norm(x, w, b, mean, variance, momentum, eps)
    return layers.scale_channels(reductions.standardize(x, [*range(2, x.ndim)], eps), w, b)


def _rms_norm(x: Symbol, shape: Sequence[int], weight: Any, eps: float | None) -> Symbol:
    mean = reduce("mean", power(x, 2), [*range(-len(shape), 0)], True)
    eps = float(np.finfo(np.float32).eps) if eps is None else eps
    scaled = binary("div", x, power(affine(mean, 1, eps), 0.5))
    return scaled if weight is None else binary("mul", scaled, weight)


def _dropout(x: Symbol, p: float, training: bool) -> Symbol:
    if training and p:
        raise FinalRefusal(TRAINING_MODE)
    return dropout(x, p)


def _other_dropout(x: Symbol, p: float, training: bool) -> Symbol:
    if p:
        x.trace.note_for_training("is trained as plain dropout")
    return _dropout(x, p, training)


def _elu(x: Symbol, alpha: float, scale: float = 1, input_scale: float = 1) -> Symbol:
    inner = function(affine(x, input_scale), "elu", a=alpha * input_scale)
    return affine(inner, scale / input_scale)


def _softplus(x: Symbol, beta: float, threshold: float) -> Symbol:
    if threshold < 15:
        raise FinalRefusal(f"has a threshold of {threshold}")
    return affine(function(affine(x, beta), "softplus"), 1 / beta)


def _index(x: Value, indices: Sequence[Value | None]) -> Symbol:
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if not isinstance(x, Symbol):
        if len(indices) > 1 or not isinstance(indices[0], Symbol):
            raise Refusal("takes its indices from the data")
        return layers.embedding(x, indices[0])
    for dim, index in reversed(given):
        if isinstance(index, np.ndarray) and index.dtype == bool:
            index = np.flatnonzero(index)
        picked = views.take(x, dim, index)
    if len(given) > 1:
        raise Refusal("has several tensors of indices")
    return picked


def _index_select(x: Value, dim: int, index: Value) -> Symbol:
    if isinstance(x, Symbol):
        return views.take(x, dim, index if isinstance(index, Symbol) else index.ravel())
    return _index(x, [None] * (dim % x.ndim) + [index])


def _gather(x: Value, dim: int, index: Value, **_: Any) -> Symbol:
    if not isinstance(x, Symbol):
        raise Refusal("takes its indices from the data")
    return views.take_along(x, dim, index)


def _scatter(x: Value, dim: int, index: Value, value: float) -> Symbol:
    """Only as it spells one_hot: one index for each row."""
    if not isinstance(index, Symbol) or index.shape[dim] != 1:
        raise FinalRefusal("is known only with one category for each sample")
    rows = views.transpose(layers.one_hot(index, x.shape[dim]), dim % x.ndim, -1)
    return where(views.squeeze(rows, [-1]), value, x)


def _logsumexp(x: Symbol, dims: Sequence[int], keepdim: bool) -> Symbol:
    highest = reduce("max", x, dims, True)
    total = reduce("sum", function(binary("sub", x, highest), "exp"), dims, True)
    result = binary("add", function(total, "log"), highest)
    return result if keepdim else views.squeeze(result, dims)


def _pad(x: Symbol, widths: Sequence[int], mode: str, value: float | None) -> Symbol:
    pairs = [(0, 0)] * x.ndim + [*zip(widths[::2], widths[1::2], strict=True)][::-1]
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return views.pad(x, pairs[-x.ndim :], mode, value or 0)


def _with_indices(x: Symbol) -> tuple[Symbol, Unsupported]:
    return x, _indices(x)


def _indices(x: Symbol, *_: Any) -> Unsupported:
    return Unsupported(f"{x.trace.place} gives indices, which onecu cannot compute")


def _over_the_batch(x: Symbol) -> Unsupported:
    """It is no fault if only a log or an exported file's assertion reads it."""
    return Unsupported(f"{x.trace.place} works across the samples of the batch")


def _extreme(kind: str, x: Symbol, dim: int, keepdim: bool) -> tuple[Symbol, Unsupported]:
    return _with_indices(reduce(kind, x, dim, keepdim))


def _average_pool(
    ndim: int, x: Symbol, kernel: Any, stride: Any, pad: Any, ceil: bool, counts: bool, *rest: Any
) -> Symbol:
    if any(rest):
        raise FinalRefusal("has a divisor of its own")
    return windows.pool("mean", x, ndim, kernel, stride, pad, (1,), ceil, counts)


def _max_pool(ndim: int, x: Symbol, *settings: Any) -> tuple[Symbol, Unsupported]:
    return _with_indices(windows.pool("max", x, ndim, *settings))


def _variance(x: Symbol, dims: Any = None, correction: Any = None, keepdim: bool = False) -> Symbol:
    return reductions.variance(x, dims, 1 if correction is None else correction, keepdim)


def _reduction(
    kind: str, x: Symbol, dims: Any = None, keepdim: bool = False, **_: Any
) -> Symbol | Unsupported:
    if dims is None and any(axis.is_batch for axis in x.axes):
        return _over_the_batch(x)
    return reduce(kind, x, dims, keepdim)


def _same(x: Symbol, *_: Any, **__: Any) -> Symbol:
    return x


def _for_each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


partial = functools.partial
OPERATORS: dict[str, Rule] = {
    # Views and joins.
    **_for_each("alias detach clone contiguous lift_fresh lift_fresh_copy _to_copy to", _same),
    **_for_each(
        "view.default _unsafe_view reshape _reshape_alias", lambda x, s, *_: views.reshape(x, s)
    ),
    "permute": views.permute,
    "transpose": views.transpose,
    "t": lambda x: views.transpose(x, 0, -1),
    "unsqueeze": views.unsqueeze,
    "squeeze": lambda x, dims=None: views.squeeze(
        x, None if dims is None else np.ravel(dims).tolist()
    ),
    "expand": lambda x, shape, **_: views.expand(x, shape),
    "expand_as": lambda x, y: (
        views.broadcast(x, y) if isinstance(y, Symbol) else views.expand(x, y.shape)
    ),
    "repeat": views.repeat,
    "select": views.take,
    "slice": views.narrow,
    "split_with_sizes": views.split,
    "split.Tensor": lambda x, size, dim: [
        views.narrow(x, dim, start, start + size) for start in range(0, x.shape[dim], size)
    ],
    "unbind": lambda x, dim: [views.take(x, dim, index) for index in range(x.shape[dim])],
    "flip": lambda x, dims: functools.reduce(
        lambda y, d: views.narrow(y, d, None, None, -1), dims, x
    ),
    "index": _index,
    "index_select": _index_select,
    "gather": _gather,
    "scatter.value": _scatter,
    "cat": views.cat,
    "stack": views.stack,
    "pad": _pad,
    "constant_pad_nd": lambda x, widths, value: _pad(x, widths, "constant", value),
    "copy": lambda x, source, *_: (
        views.broadcast(source, x) if isinstance(x, Symbol) else views.expand(source, x.shape)
    ),
    "fill": lambda x, value: views.broadcast(
        value if isinstance(value, Symbol) else np.asarray(value), x
    ),
    "zero": lambda x: views.broadcast(np.zeros(()), x),
    "slice_scatter": lambda x, source, dim, *bounds: views.put(x, source, dim, slice(*bounds)),
    "select_scatter": lambda x, source, dim, at: views.put(
        x, views.stack([source], dim), dim, [at]
    ),
    # Arithmetic.
    "add": lambda x, y, alpha=1: binary("add", x, _scaled(y, alpha)),
    "sub": lambda x, y, alpha=1: binary("sub", x, _scaled(y, alpha)),
    "rsub": lambda x, y, alpha=1: binary("sub", y, _scaled(x, alpha)),
    **_for_each("mul logical_and bitwise_and", partial(binary, "mul")),
    **_for_each("maximum max.other logical_or bitwise_or", partial(binary, "maximum")),
    **_for_each("minimum min.other", partial(binary, "minimum")),
    **_for_each("logical_not bitwise_not", logical_not),
    "div": _divide,
    "neg": lambda x: affine(x, -1),
    "pow": power,
    "reciprocal": lambda x: power(x, -1),
    "rsqrt": lambda x: power(x, -0.5),
    "log1p": lambda x: function(affine(x, 1, 1), "log"),
    "addcmul": lambda x, y, z, value=1: binary("add", x, affine(binary("mul", y, z), value)),
    **_for_each("clamp hardtanh", clamp),
    "clamp_min": lambda x, low: clamp(x, low, None),
    "clamp_max": lambda x, high: clamp(x, None, high),
    **{name: partial(compare, name) for name in ("gt", "ge", "lt", "le", "ne")},
    "eq": layers.equal,
    "sign": lambda x: binary("sub", compare("gt", x, 0), compare("lt", x, 0)),
    "where.self": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    # Activations.
    "relu": relu,
    **{
        name: partial(function, name=name)
        for name in (
            "silu",
            "mish",
            "hardswish",
            "tanh",
            "sigmoid",
            "exp",
            "log",
            "sqrt",
            "abs",
            "erf",
        )
    },
    "leaky_relu": lambda x, slope: function(x, "leaky_relu", a=slope),
    "elu": _elu,
    "celu": lambda x, alpha: _elu(x, alpha, 1, 1 / alpha),
    "gelu": lambda x, approximate="none": function(x, "gelu" + "_tanh" * (approximate == "tanh")),
    "softplus": _softplus,
    "log_sigmoid": lambda x: affine(function(affine(x, -1), "softplus"), -1),
    "hardsigmoid": lambda x: clamp(affine(x, 1 / 6, 0.5), 0, 1),
    "glu": lambda x, dim: _gated(*views.split(x, [x.shape[dim] // 2] * 2, dim)),
    "prelu": layers.prelu,
    **_for_each("softmax _softmax", lambda x, dim, *_: reductions.softmax(x, dim, False)),
    **_for_each("log_softmax _log_softmax", lambda x, dim, *_: reductions.softmax(x, dim, True)),
    **_for_each("dropout native_dropout", _dropout),
    **_for_each("feature_dropout alpha_dropout feature_alpha_dropout", _other_dropout),
    # Reductions.
    **{name: partial(_reduction, name) for name in ("max", "min", "sum", "mean")},
    "logsumexp": _logsumexp,
    "amax": partial(_reduction, "max"),
    "amin": partial(_reduction, "min"),
    "max.dim": partial(_extreme, "max"),
    "min.dim": partial(_extreme, "min"),
    **_for_each("argmax argmin", _indices),
    **_for_each("any.default all.default", _over_the_batch),
    "any": lambda x, dims, keepdim: reduce("max", compare("ne", x, 0), dims, keepdim),
    "all": lambda x, dims, keepdim: reduce("min", compare("ne", x, 0), dims, keepdim),
    **_for_each("var.correction var.dim", _variance),
    **_for_each("std.correction std.dim", lambda *a, **k: power(_variance(*a, **k), 0.5)),
    **_for_each(
        "linalg_vector_norm norm.ScalarOpt_dim",
        lambda x, p, dims, keepdim, **_: reductions.norm(x, 2 if p is None else p, dims, keepdim),
    ),
    # Products and layers.
    **_for_each("matmul mm bmm mv", matmul),
    **_for_each("addmm baddbmm", _addmm),
    "einsum": lambda equation, operands, **_: einsum(equation, operands),
    "linear": _linear,
    **_for_each("conv1d conv2d conv3d", windows.convolution),
    **_for_each("convolution _convolution", _convolution),
    **_for_each("batch_norm native_batch_norm _native_batch_norm_legit.default", _batch_norm),
    "_native_batch_norm_legit_no_training": layers.batch_norm,
    **_for_each(
        "layer_norm native_layer_norm",
        lambda x, shape, w, b, eps, *_: layers.layer_norm(x, len(shape), w, b, eps),
    ),
    "instance_norm": _instance_norm,
    "group_norm": lambda x, groups, w, b, eps, *_: layers.group_norm(x, groups, w, b, eps),
    "native_group_norm": lambda x, w, b, *rest: layers.group_norm(x, rest[3], w, b, rest[4]),
    "rms_norm": _rms_norm,
    "one_hot": layers.one_hot,
    "embedding": lambda *arguments: layers.embedding(*arguments[:4]),
    **point_ops.OPERATORS,
}
for n in (1, 2, 3):
    OPERATORS |= {
        **_for_each(f"max_pool{n}d max_pool{n}d_with_indices", partial(_max_pool, n)),
        f"avg_pool{n}d": partial(_average_pool, n),
        f"adaptive_max_pool{n}d": lambda *a: _with_indices(windows.adaptive_pool("max", *a)),
        f"adaptive_avg_pool{n}d": partial(windows.adaptive_pool, "mean"),
        f"_adaptive_avg_pool{n}d": partial(windows.adaptive_pool, "mean"),
    }
