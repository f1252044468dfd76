"""Products of matrices, however they are spelled: a layer, a T-Net's transform, or neither."""

import functools
import string
from collections.abc import Sequence

import numpy as np

from onecu._capture.elementwise import binary
from onecu._capture.gather import gather
from onecu._capture.layers import linear
from onecu._capture.reductions import reduce
from onecu._capture.symbol import Dim, Symbol, Value, axes_of, cell_shape, first_symbol, one_row
from onecu._capture.trace import Refusal
from onecu._capture.views import common_dims, permute, reshape, squeeze


def _transform(points: Symbol, row: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    trace, k = points.trace, len(row)
    owner = trace.owner(row[0])
    is_start = owner.rows == points.rows and np.array_equal(row, owner.cells[:k])
    node = owner if is_start else gather(trace, row, points.rows)
    return trace.add("transform", [node, gather(trace, matrix, frozenset())]).cells[:k]


def _contract(a: Value, b: Value, summed: Sequence[int]) -> Symbol:
    """The sum of a * b over `summed`, which keep a size of 1. Both have every dimension."""
    if not isinstance(a, Symbol) or (isinstance(b, Symbol) and b.rows > a.rows):
        a, b = b, a
    assert isinstance(a, Symbol)
    dims = common_dims(a, b, new_axes=False)
    left = a.cells
    right = b.cells if isinstance(b, Symbol) else one_row(b, dims)
    kept = [dim for dim in range(a.ndim) if dim not in summed]
    is_product = all(
        not axes_of(dims[dim]) and left.shape[dim] == right.shape[dim] for dim in summed
    ) and all(1 in (left.shape[dim], right.shape[dim]) for dim in kept)
    if not is_product or not summed:
        product = binary("mul", a, b)
        return reduce("sum", product, summed, True) if summed else product

    terms = int(np.prod([left.shape[dim] for dim in summed]))
    rows = left.transpose(*kept, *summed).reshape(-1, terms)
    columns = right.transpose(*summed, *kept).reshape(terms, -1)
    if not isinstance(b, Symbol):
        layout: tuple[Dim, ...] = (*((axis,) for axis in a.axes), (len(rows),), (terms,))
        flat = Symbol(a.trace, layout, rows.reshape(cell_shape(layout)))
        cells = linear(flat, columns.T, None).cells
    elif not a.rows and not b.rows:
        operands = [gather(a.trace, matrix, a.rows) for matrix in (rows, columns)]
        cells = a.trace.add("matmul", operands, (len(rows), columns.shape[1])).cells
    elif not b.rows and a.rows == a.trace.nodes[0].rows and columns.shape[1] == terms:
        cells = np.stack([_transform(a, row, columns) for row in rows])
    else:
        return reduce("sum", binary("mul", a, b), summed, True)

    # Each kept dimension has its channels from one side only, so its two parts interleave.
    cells = cells.reshape([side.shape[dim] for side in (left, right) for dim in kept])
    cells = cells.transpose([i + side * len(kept) for i in range(len(kept)) for side in (0, 1)])
    result = tuple(() if index in summed else dim for index, dim in enumerate(dims))
    return Symbol(a.trace, result, cells.reshape(cell_shape(result)))


def _aligned(x: Value, own: str, labels: str) -> Value:
    order = sorted(range(len(own)), key=lambda dim: labels.index(own[dim]))
    shape = [x.shape[own.index(label)] if label in own else 1 for label in labels]
    if isinstance(x, Symbol):
        return reshape(permute(x, order), shape)
    return x.transpose(order).reshape(shape)


def _product(a: Value, of_a: str, b: Value, of_b: str, of_result: str) -> Value:
    if not isinstance(a, Symbol) and not isinstance(b, Symbol):
        return np.asarray(np.einsum(f"{of_a},{of_b}->{of_result}", a, b))
    labels = "".join(dict.fromkeys(of_result + of_a + of_b))
    summed = range(len(of_result), len(labels))
    return squeeze(_contract(_aligned(a, of_a, labels), _aligned(b, of_b, labels), summed), summed)


def einsum(equation: str, operands: Sequence[Value]) -> Symbol:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    terms, widest = [], 0
    for term, x in zip(inputs.split(","), operands, strict=True):
        count = x.ndim - len(term.replace("...", ""))
        terms.append(term.replace("...", spare[:count][::-1]))
        widest = max(widest, count)
    if any(len(set(term)) < len(term) for term in terms):
        raise Refusal("takes a diagonal")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    output = output.replace("...", spare[:widest][::-1])
    if len(operands) == 1:
        return first_symbol([_product(operands[0], terms[0], np.ones(()), "", output)])

    def step(done: tuple[Value, str], index: int) -> tuple[Value, str]:
        later = "".join(terms[index + 1 :])
        needed = [c for c in dict.fromkeys(done[1] + terms[index]) if c in later + output]
        labels = "".join(needed) if later else output
        return _product(*done, operands[index], terms[index], labels), labels

    return first_symbol(functools.reduce(step, range(1, len(terms)), (operands[0], terms[0])))


def matmul(a: Value, b: Value) -> Symbol:
    left, rows = ("...ik", "i") if a.ndim > 1 else ("k", "")
    right, columns = ("...kj", "j") if b.ndim > 1 else ("k", "")
    return einsum(f"{left},{right}->...{rows}{columns}", [a, b])
