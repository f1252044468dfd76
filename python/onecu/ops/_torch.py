"""Registers the kernels as torch.ops.onecu.*, for autograd, torch.compile and torch.export."""

from typing import Any

import torch
from torch import Tensor

from onecu.ops import _kernels

SEARCH = "Tensor xyz, int[] sizes, Tensor queries, int[] query_sizes"
ROWS = "Tensor x, int[] sizes, Tensor indices, int[] index_sizes"
SCHEMAS = {
    "farthest_points": "(Tensor xyz, int[] sizes, int count) -> Tensor",
    "ball_query": f"({SEARCH}, float radius, int count) -> Tensor",
    "nearest_neighbours": f"({SEARCH}, int count) -> (Tensor, Tensor)",
    "interpolation_weights": "(Tensor distances, str form) -> Tensor",
    "gather": f"({ROWS}) -> Tensor",
    "interpolate": f"({ROWS}, Tensor weights) -> Tensor",
    "scatter": f"({ROWS}, Tensor dy, Tensor? weights) -> Tensor",
    "interpolate_backward_weights": f"({ROWS}, Tensor dy) -> Tensor",
}

LIBRARY = torch.library.Library("onecu", "DEF")  # type: ignore[no-untyped-call]
for _name, _schema in SCHEMAS.items():
    LIBRARY.define(_name + _schema)  # type: ignore[no-untyped-call]
    LIBRARY.impl(_name, getattr(_kernels, _name), "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"onecu::{_name}", getattr(_kernels, _name), lib=LIBRARY)

operators = torch.ops.onecu


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.sizes, indices, ctx.index_sizes, *weights = inputs
    ctx.save_for_backward(x, indices, *weights)


def _backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
    x, indices, *weights = ctx.saved_tensors
    rows = x, ctx.sizes, indices, ctx.index_sizes, dy
    dx = operators.scatter(*rows, *(weights or [None])) if ctx.needs_input_grad[0] else None
    gradients = dx, None, None, None
    if not weights:
        return gradients
    learns = ctx.needs_input_grad[4]
    return *gradients, operators.interpolate_backward_weights(*rows) if learns else None


for _name in ("gather", "interpolate"):
    torch.library.register_autograd(
        f"onecu::{_name}", _backward, setup_context=_remember, lib=LIBRARY
    )
