"""The two MLP trainers in PyTorch: their networks and shuffles, and gpu-course's training."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn


class Rand48:
    """POSIX's drand48 and lrand48, from which both originals draw."""

    def __init__(self, seed: int) -> None:
        self._state = (seed & 0xFFFFFFFF) << 16 | 0x330E

    def _advance(self) -> int:
        self._state = (0x5DEECE66D * self._state + 0xB) % (1 << 48)
        return self._state

    def fractions(self, *shape: int) -> np.ndarray:
        return np.array([self._advance() / (1 << 48) for _ in np.ndindex(shape)]).reshape(shape)

    def below(self, count: int) -> int:
        return (self._advance() >> 17) % count

    def permutation(self, count: int) -> list[int]:
        """BPtrain's shuffle: the place of each item."""
        order = list(range(count))
        for last in range(count - 1, 0, -1):
            other = self.below(last + 1)
            order[other], order[last] = order[last], order[other]
        return order


def network(widths: Sequence[int]) -> nn.Sequential:
    """Layers fc1, fc2, ... with a ReLU between each two."""
    modules: OrderedDict[str, nn.Module] = OrderedDict()
    for number, (inputs, outputs) in enumerate(pairwise(widths), 1):
        modules[f"fc{number}"] = nn.Linear(inputs, outputs)
        modules[f"relu{number}"] = nn.ReLU()
    modules.popitem()
    return nn.Sequential(modules)


def course_network(widths: Sequence[int], random: Rand48) -> nn.Sequential:
    """With gpu-course's starting weights."""
    net, state = network(widths), {}
    for number, (inputs, outputs) in enumerate(pairwise(widths), 1):
        drawn = (2 * random.fractions(inputs, outputs) - 1) / inputs
        state[f"fc{number}.weight"] = torch.from_numpy(drawn.T)
        state[f"fc{number}.bias"] = torch.zeros(outputs)
    net.load_state_dict(state)
    return net


def course_orders(rows: int, random: Rand48) -> Iterator[list[int]]:
    """The order of the rows in each epoch, for ever."""
    order = list(range(rows))
    while True:
        yield order.copy()
        for i in range(rows - 1):
            j = i + random.below(rows - i)
            order[i], order[j] = order[j], order[i]
