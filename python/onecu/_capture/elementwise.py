"""Operators on each element. Spelled-out forms of common layers become those layers."""

import math

import numpy as np

from onecu._capture.gather import each_element, gather, reshaped, settle, whole_node
from onecu._capture.symbol import Symbol, Value, first_symbol, one_row
from onecu._capture.trace import Node, Refusal, Trace
from onecu._capture.views import broadcast, common_dims

LARGEST = float(np.finfo(np.float32).max)


def _affine(trace: Trace, node: Node, a: float, b: float) -> Node:
    if node.computes("affine"):
        node, a, b = node.inputs[0], a * node.settings["a"], a * node.settings["b"] + b
    if node.kind == "cloud_sum":
        count = math.prod(axis.size for axis in node.inputs[0].rows)
        if math.isclose(a * count, 1, rel_tol=1e-6):
            node, a = trace.add("cloud_mean", node.inputs, rows=node.rows), 1
    if math.isclose(a, 1, rel_tol=1e-12) and b == 0:
        return node
    return trace.add("pointwise", [node], function="affine", a=float(a), b=float(b))


def affine(x: Symbol, a: float, b: float = 0) -> Symbol:
    return x if (a, b) == (1, 0) else each_element(x, lambda node: _affine(x.trace, node, a, b))


def function(x: Symbol, name: str, **settings: float) -> Symbol:
    """One of the stored graph's pointwise functions. "erf" lasts only until it becomes a GELU."""
    numbers = {key: float(value) for key, value in settings.items()}
    return each_element(x, lambda node: x.trace.add("pointwise", [node], function=name, **numbers))  # type: ignore[arg-type]


def relu(x: Symbol) -> Symbol:
    return each_element(x, lambda node: x.trace.add("relu", [node]))


def dropout(x: Symbol, p: float) -> Symbol:
    return each_element(x, lambda node: x.trace.add("dropout", [node], p=float(p))) if p else x


def clamp(x: Symbol, low: Value | float | None, high: Value | float | None) -> Symbol:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if isinstance(low, Symbol) or isinstance(high, Symbol) or np.size(low) + np.size(high) > 2:
        return binary("minimum", binary("maximum", x, low), high)
    a, b = np.asarray(low).item(), np.asarray(high).item()
    if b == math.inf and a in (0, -math.inf):
        return relu(x) if a == 0 else x
    return function(x, "clamp", a=a, b=b)


def power(x: Value | float, exponent: Value | float) -> Symbol:
    if not isinstance(x, Symbol) or isinstance(exponent, Symbol) or np.size(exponent) != 1:
        raise Refusal("has an exponent that is not one constant")
    a = np.asarray(exponent).item()
    return x if a == 1 else function(x, "sqrt") if a == 0.5 else function(x, "pow", a=a)


def _with_number(kind: str, x: Symbol, number: float, swapped: bool) -> Symbol:
    """`swapped` says that the number is the left operand."""
    if kind == "sub":
        return affine(x, -1, number) if swapped else affine(x, 1, -number)
    if kind == "div":
        if swapped:
            return affine(power(x, -1), number)
        return affine(x, 1 / number if number else math.inf)
    if kind in ("maximum", "minimum"):
        return clamp(x, number, None) if kind == "maximum" else clamp(x, None, number)
    return affine(x, 1, number) if kind == "add" else affine(x, number)


def _as_scaled(node: Node) -> tuple[Node, float, float]:
    if node.computes("affine"):
        return node.inputs[0], node.settings["a"], node.settings["b"]
    return node, 1, 0


def _as_activation(trace: Trace, x: Node, gate: Node) -> Node | None:
    """x * sigmoid(x), and x * (1 + erf(x / sqrt(2))) with any factors."""
    if gate.computes("sigmoid") and gate.inputs[0] is x:
        return trace.add("pointwise", [x], function="silu")
    (x, scale, shift), (erf, a, b) = _as_scaled(x), _as_scaled(gate)
    if erf.computes("erf") and a == b and shift == 0:
        inner, factor, offset = _as_scaled(erf.inputs[0])
        if inner is x and offset == 0 and math.isclose(factor, 0.5**0.5, rel_tol=1e-6):
            return _affine(trace, trace.add("pointwise", [x], function="gelu"), 2 * a * scale, 0)
    return None


def _as_layer_norm(trace: Trace, centred: Node, deviation: Node) -> Node | None:
    """(x - mean) / sqrt(variance + eps), which is how ONNX spells it before opset 17."""

    def mean_of(node: Node) -> tuple[Node | None, float]:
        total, scale, shift = _as_scaled(node)
        is_mean = total.kind == "channel_sum" and math.isclose(scale * centred.width, 1)
        return total.inputs[0] if is_mean else None, shift

    if centred.kind != "sub" or len(centred.shape) != 1 or not deviation.computes("sqrt"):
        return None
    squares, eps = mean_of(deviation.inputs[0])
    if not squares or not squares.computes("pow") or squares.settings["a"] != 2:
        return None
    if squares.inputs[0] is not centred or mean_of(centred.inputs[1]) != (centred.inputs[0], 0):
        return None
    tensors = {"weight": None, "bias": None}
    return trace.add("layer_norm", centred.inputs[:1], tensors=tensors, eps=eps)


def _with_constant(trace: Trace, kind: str, x: Node, values: np.ndarray) -> Node | None:
    """An identity after a T-Net, or the bias or the scale of the layer that made `x`."""
    k = math.isqrt(x.width)
    is_identity = np.array_equal(values.ravel(), np.eye(k).ravel()) and not trace.is_learned(values)
    if kind == "add" and is_identity and not x.rows:
        return trace.add("add_identity", [reshaped(trace, x, (x.width,))], (k, k), k=k)
    if x.kind not in ("linear", "layer_norm") or x.tensors["bias"] is not None:
        return None
    part = {"add": "bias", "mul": "weight"}.get(kind)
    if part is None or x.tensors[part] is not None:
        return None
    tensors = x.tensors | {part: values.reshape(x.shape)}
    return trace.add(x.kind, x.inputs, x.shape, x.rows, tensors, **x.settings)


def _operand(x: Symbol, cells: np.ndarray, beside: Node) -> Node:
    """The node for `cells`, which have the shape of `beside`. What repeats is left to broadcast."""
    for dim in range(cells.ndim):
        if (cells == cells.take([0], dim)).all():
            cells = cells.take([0], dim)
    return gather(x.trace, cells, x.rows, beside)


def _of_nodes(trace: Trace, kind: str, left: Node, right: Node) -> Node:
    found = None
    if kind == "mul":
        found = _as_activation(trace, left, right) or _as_activation(trace, right, left)
    elif kind == "sub" and (left.kind, right.kind) == ("gather", "repeat_rows"):
        if left.shape == right.shape:
            found = trace.add("gather_offsets", [*left.inputs, *right.inputs], rows=left.rows)
    elif kind == "div":
        found = _as_layer_norm(trace, left, right)
    return found or trace.add(kind, [left, right], np.broadcast_shapes(left.shape, right.shape))


def binary(kind: str, left: Value | float, right: Value | float) -> Symbol:
    """`kind` is one of the stored graph's, such as "add". One operand at least is a symbol."""
    values = [x if isinstance(x, Symbol) else np.asarray(x) for x in (left, right)]
    like, dims = first_symbol(values), common_dims(*values)
    trace, swapped = like.trace, like is not left
    if not isinstance(constant := values[not swapped], Symbol):
        row = one_row(constant, dims)
        if (row == row.flat[0]).all() and not trace.is_learned(row):
            number = float(row.flat[0])
            return broadcast(_with_number(kind, like, number, swapped), like, dims)

    # The result takes the columns of an operand that is a node already, if there is one.
    both = [broadcast(x, like, dims) for x in values]
    swapped = swapped or (not whole_node(both[0]) and whole_node(both[1]) is not None)
    lead, other = reversed(both) if swapped else both
    node, columns = settle(lead)
    cells = other.cells.ravel()[np.argsort(columns, None)].reshape(node.shape)
    owner, result = trace.owner(cells.flat[0]), None
    if owner.kind == "constant" and np.array_equal(cells.ravel(), owner.cells):
        result = _with_constant(trace, kind, node, np.asarray(owner.tensors["weight"]))
    if result is None:
        operands = [node, _operand(other, cells, node)]
        result = _of_nodes(trace, kind, *(reversed(operands) if swapped else operands))
    return lead.holding(np.asarray(result.cells[columns]))


def logical_not(x: Symbol) -> Symbol:
    """Truth values are 1 and 0."""
    return affine(x, -1, 1)


def compare(relation: str, left: Value | float, right: Value | float) -> Symbol:
    """`relation` is gt, ge, lt, le, eq or ne."""
    if relation in ("eq", "ne"):
        equal = binary("mul", compare("ge", left, right), compare("le", left, right))
        return equal if relation == "eq" else logical_not(equal)
    if relation in ("lt", "le"):
        return logical_not(compare("ge" if relation == "lt" else "gt", left, right))
    name = "greater" if relation == "gt" else "greater_equal"
    if isinstance(left, Symbol) and not isinstance(right, Symbol) and np.ndim(right) == 0:
        return function(left, name, a=float(right))
    return function(binary("sub", left, right), name, a=0)


def where(condition: Value, chosen: Value | float, otherwise: Value | float) -> Symbol:
    """An infinite filler, as in a mask before a maximum, becomes the largest finite number."""
    operands = [x if isinstance(x, Symbol) else np.asarray(x) for x in (chosen, otherwise)]
    like = first_symbol([condition, *operands])
    mask = broadcast(condition, like, common_dims(condition, *operands))
    finite = [x if isinstance(x, Symbol) else np.clip(x, -LARGEST, LARGEST) for x in operands]
    pairs = zip((mask, logical_not(mask)), finite, strict=True)
    terms = [
        binary("mask", x, m) if isinstance(x, Symbol) else binary("mul", m, x)
        for m, x in pairs
        if isinstance(x, Symbol) or x.any()
    ]
    return binary("add", *terms) if len(terms) == 2 else terms[0] if terms else affine(mask, 0)
