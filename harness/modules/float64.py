"""One pass of a module in float64, in which each layer starts from what the program gave it.

A comparison such as `potential >= 1` may fall either way when its two sides are within rounding
of each other. The pass lists such close calls, and can be told to decide some the other way.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from harness.modules.calls import Call, output_calls, tapped
from harness.modules.loading import one_line
from reference.command import InputError

COMPARISONS = {"ge", "gt", "le", "lt", "greater", "greater_equal", "less", "less_equal"}


@dataclass(frozen=True)
class Expected:
    """What one call should give."""

    value: np.ndarray
    layer: nn.Module | None = None  # None for the module's own output.
    input: torch.Tensor | None = None
    close_calls: int = 0  # How many the pass had met when this call ended.


@dataclass
class Pass:
    calls: dict[Call, Expected] = field(default_factory=dict)
    # The difference between the two sides of each close call. It identifies the call: equal sums,
    # as on an image's plain background, round alike and so fall the same way.
    close_calls: list[float] = field(default_factory=list)
    has_thresholds: bool = False


class Float64Mode(TorchFunctionMode):
    """Widens the float32 tensors that a module makes itself, and watches its comparisons."""

    def __init__(self, margin: float, flips: frozenset[float], done: Pass) -> None:
        super().__init__()
        self.margin, self.flips, self.done = margin, flips, done

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, torch.Tensor):
            return result
        name = getattr(func, "__name__", "").removeprefix("__").removesuffix("__")
        if name in COMPARISONS and len(args) == 2:
            return result ^ self.flipped(*args)
        if name == "heaviside" and args:
            return torch.where(self.flipped(args[0], 0), 1 - result, result)
        if name in ("sign", "sgn") and args:
            return torch.where(self.flipped(args[0], 0), -result, result)
        return result.double() if result.dtype == torch.float32 else result

    def flipped(self, left: Any, right: Any) -> torch.Tensor:
        if not torch.result_type(left, right).is_floating_point:
            return torch.tensor(False)
        gaps: torch.Tensor = left - right
        if not gaps.numel():
            return torch.tensor(False)
        sides = [torch.as_tensor(side).double().nan_to_num(0, 0, 0) for side in (left, right)]
        scale = max(float(side.abs().max()) for side in sides)
        # An exact tie is no matter of rounding: it tells >= from >.
        close = (gaps.abs() <= self.margin * scale) & (gaps != 0)
        self.done.has_thresholds = True
        self.done.close_calls += set(gaps[close].tolist())
        return close & torch.isin(gaps, torch.tensor([*self.flips], dtype=gaps.dtype))


def run_float64(
    module: nn.Module,
    inputs: np.ndarray,
    given: Mapping[Call, np.ndarray] | None = None,
    margin: float = 0,
    flips: frozenset[float] = frozenset(),
) -> Pass:
    """The layers after a call in `given` read that value in place of their own. A comparison is a
    close call if its sides differ by at most `margin` of their largest magnitude."""
    own = copy.deepcopy(module).double()  # A module may keep state, such as a neuron's potential.
    done = Pass()

    def tap(
        call: Call, layer: nn.Module, arguments: tuple[Any, ...], result: torch.Tensor
    ) -> torch.Tensor | None:
        first = arguments[0].clone() if arguments and torch.is_tensor(arguments[0]) else None
        done.calls[call] = Expected(result.numpy().copy(), layer, first, len(done.close_calls))
        theirs = (given or {}).get(call)
        if theirs is None or theirs.shape != result.shape or not np.isfinite(theirs).all():
            return None
        return torch.tensor(theirs)

    generator_before = torch.get_rng_state()
    try:
        with torch.no_grad(), tapped(own, tap), Float64Mode(margin, flips, done):
            result = own(torch.tensor(inputs, dtype=torch.float64))
    except Exception as error:
        raise InputError(
            f"the module cannot take an input of {list(inputs.shape)}: {one_line(error)}"
        ) from error
    if not torch.equal(torch.get_rng_state(), generator_before):
        raise InputError(
            "the module draws random numbers, so no program can match it; "
            "check the part that follows them, and give F.dropout training=self.training"
        )
    outputs = output_calls(result)
    if not outputs:
        raise InputError("the module returns no tensor of floats")
    for call, tensor in outputs.items():
        done.calls[call] = Expected(tensor.numpy().copy(), close_calls=len(done.close_calls))
    return done
