"""Adjusts a module's random weights so that its neurons respond to the inputs.

With PyTorch's starting weights, many ReLUs are never on, and a spiking network's later layers
never fire. The weights that read such a neuron multiply only zeros, so a wrong one would pass.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from harness.modules.calls import named_layers
from harness.modules.float64 import Pass, run_float64

WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
MOST_CASES = 10
MOST_SPIKE_LEVELS = 17  # Spikes are 0 or 1, and a mean of 16 of them has this many values.


def wake_neurons(module: nn.Module, cases: Sequence[np.ndarray]) -> None:
    def run() -> list[Pass]:
        return [run_float64(module, inputs) for inputs in cases[:MOST_CASES]]

    passes, layers = run(), named_layers(module)
    called = dict.fromkeys(call.layer for call in passes[0].calls)
    weighted = [name for name in called if isinstance(layers.get(name), WEIGHTED)]
    # The last layer's reader is the first result. A later one may be features from before it.
    prediction = next(name for name in called if name not in layers)
    for name, reader in pairwise([*weighted, prediction]):
        layer = layers[name]
        assert isinstance(layer, WEIGHTED)
        sums, read = [], []
        for call, expected in (pair for done in passes for pair in done.calls.items()):
            if call.layer == name:
                by_channel = np.moveaxis(expected.value, 1 - layer.weight.ndim, 0)
                sums.append(by_channel.reshape(len(by_channel), -1))
            if call.layer == reader:
                read.append(np.ravel(expected.value if expected.input is None else expected.input))
        if _adjust(layer, np.concatenate(sums, 1), np.concatenate(read)):
            passes = run()


def _adjust(layer: nn.Module, sums: np.ndarray, read: np.ndarray) -> bool:
    """`sums` is the layer's output, a row for each channel, and `read` is what the next layer with
    weights gets. Returns whether it changed the layer."""
    # Rounded, so that the weights do not depend on the order in which the sums were added.
    means = sums.mean(1).astype(np.float16)
    spread = float(np.float16(np.sqrt(sums.var(1).mean())))
    if spread == 0 or read.all():
        return False
    # Centring makes terms cancel, which magnifies rounding errors. A spike does not pass those on,
    # but a ReLU does, so before one only the channels that are never on are centred.
    are_spikes = len(np.unique(read)) <= min(MOST_SPIKE_LEVELS, read.size / 4)
    centred = are_spikes | (sums.max(1) <= 0)
    if isinstance(layer.bias, torch.Tensor):
        layer.bias -= torch.from_numpy(means * centred)
    if are_spikes:
        for tensor in layer.parameters():
            tensor.div_(spread)
    return bool(centred.any())
