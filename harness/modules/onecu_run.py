"""Runs a module in onecu, through onecu.from_module."""

import copy
import importlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from harness.modules.calls import Call, output_calls, tapped
from harness.modules.own_dumps import Results
from harness.program import use_package
from harness.settings import Settings
from reference.command import InputError


@contextmanager
def state_restored(module: nn.Module) -> Iterator[None]:
    """Undoes what a pass stores in its layers, such as a neuron's potential."""
    attributes = [vars(layer) for layer in module.modules()]
    tables = attributes + [v for own in attributes for v in own.values() if isinstance(v, dict)]
    saved = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, before in zip(tables, saved, strict=True):
            table.clear()
            table.update(before)


class EveryLayer(nn.Module):
    """Returns the result of each of a module's calls. No fused kernel can then hide one."""

    def __init__(self, module: nn.Module, *, just_outputs: bool) -> None:
        super().__init__()
        self.module, self.just_outputs = copy.deepcopy(module), just_outputs
        self.calls: list[Call] = []

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        results: dict[Call, torch.Tensor] = {}

        def tap(call: Call, _layer: nn.Module, _arguments: object, result: torch.Tensor) -> None:
            if not self.just_outputs:
                results[call] = result.clone()  # A later layer may work in place.

        with state_restored(self.module), tapped(self.module, tap):
            results |= output_calls(self.module(x))
        self.calls[:] = results
        return [*results.values()]


def onecu_path(
    module: nn.Module, example: np.ndarray, path: str, precision: str, settings: Settings
) -> tuple[Callable[[np.ndarray], Results], str, str]:
    """What runs a case on the path, with the device and the precision that it really uses."""
    use_package()
    onecu = importlib.import_module("onecu")
    wrapped = EveryLayer(module, just_outputs=path == "fused").eval()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "running on the CPU")  # The table's title says so.
            device = settings.device or "auto"
            model: Any = onecu.from_module(
                wrapped, torch.tensor(example), device=device, precision=precision
            )
    except onecu.Error as error:
        raise InputError(f"onecu cannot run the module: {error}") from error

    def run(inputs: np.ndarray) -> Results:
        values = [np.asarray(value, np.float64) for value in model(torch.tensor(inputs))]
        return Results(dict(zip(wrapped.calls, values, strict=True)))

    return run, model.device, model.precision
