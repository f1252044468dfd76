"""The calls that one pass of a module makes to its submodules, and their names."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils._pytree import tree_leaves


class Call(NamedTuple):
    layer: str  # The submodule's name, or "output" for the module's own result.
    number: int  # How many calls of that layer came before it in the pass.


# It sees a call's submodule, arguments and result, and may return a tensor in the result's place.
Tap = Callable[[Call, nn.Module, tuple[Any, ...], torch.Tensor], torch.Tensor | None]


def _is_float_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def named_layers(module: nn.Module) -> dict[str, nn.Module]:
    """Its submodules. One that is called "output" makes way for the module's own result."""
    return {
        f"{name}.layer" if name == "output" else name: layer
        for name, layer in module.named_modules()
        if name
    }


@contextmanager
def tapped(module: nn.Module, tap: Tap) -> Iterator[None]:
    """Shows `tap` each call of one pass that gives a tensor of floats, as it ends."""
    counts: Counter[str] = Counter()

    def hook(name: str) -> Callable[[nn.Module, tuple[Any, ...], Any], torch.Tensor | None]:
        def after(layer: nn.Module, arguments: tuple[Any, ...], result: Any) -> torch.Tensor | None:
            if not _is_float_tensor(result):
                return None
            counts[name] += 1
            return tap(Call(name, counts[name] - 1), layer, arguments, result)

        return after

    with ExitStack() as hooks:
        for name, layer in named_layers(module).items():
            hooks.callback(layer.register_forward_hook(hook(name)).remove)
        yield


def output_calls(result: object) -> dict[Call, torch.Tensor]:
    """One tensor is "output". Several are "output.0", "output.1" and so on."""
    tensors = [leaf for leaf in tree_leaves(result) if _is_float_tensor(leaf)]
    if len(tensors) == 1:
        return {Call("output", 0): tensors[0]}
    return {Call(f"output.{i}", 0): tensor for i, tensor in enumerate(tensors)}
