"""One training pass of the reference PointNet on a ragged batch, with every gradient.

The clouds lie end to end as one [1, channels, points], so that BatchNorm counts real points only.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from reference.architecture import Architecture, Tensors
from reference.pointnet import AddIdentity, Align, MaxOverPoints, PointNet, load, regulariser

LABEL_SMOOTHING = 0.1  # That of `onecu dump --target training`.
SAME = 1e-12  # Repeats of a point differ by float64's rounding at most.
NEAR = 3e-5  # Of a channel's spread: float32's rounding can reach this far after several layers.


@dataclass(frozen=True, order=True)
class Kink:
    """A ReLU at nearly zero, or a maximum that is nearly tied. Rounding decides it either way."""

    distance: float
    layer: str
    row: int
    channel: int


@dataclass
class Choices:
    """How a pass decides its ReLUs and maxima, where not as its own numbers say."""

    dumped: Tensors = field(default_factory=dict)  # Decide as these layers' outputs say.
    flipped: frozenset[Kink] = frozenset()


@dataclass
class Pass:
    # In the order of execution: outputs, the loss and running statistics; then NAME.grad.
    tensors: dict[str, np.ndarray] = field(default_factory=dict)
    kinks: list[Kink] = field(default_factory=list)


def as_rows(x: Tensor) -> Tensor:
    return x[0].T if x.ndim == 3 else x


class RaggedTwin:
    def __init__(self, weights: Tensors, dtype: torch.dtype, device: str = "cpu") -> None:
        self.model = load(PointNet(Architecture.of(weights)), weights, dtype=dtype).to(device)
        self.model.train().requires_grad_(True)
        self.weights, self.dtype, self.device = weights, dtype, device
        self.layers = {n: m for n, m in self.model.named_modules() if not list(m.children())}
        for name, layer in self.layers.items():
            layer.forward = partial(self._forward, name, layer.forward)

    def run(
        self,
        clouds: list[np.ndarray],
        labels: np.ndarray,
        mask: np.ndarray,
        choices: Choices | None = None,
        loss_scale: float | None = None,
    ) -> Pass:
        """With a `loss_scale`, it runs under PyTorch's fp16 autocast."""
        self.sizes, self.choices = [len(cloud) for cloud in clouds], choices or Choices()
        self.mask = torch.tensor(mask, device=self.device)
        self.outputs: dict[str, Tensor] = {}
        self.kinks: list[Kink] = []
        statistics = {n: b for n, b in self.model.named_buffers() if b.is_floating_point()}
        for name, buffer in statistics.items():
            buffer.copy_(torch.tensor(self.weights[name]))
        self.model.zero_grad()

        x = torch.tensor(np.concatenate(clouds).T[None], dtype=self.dtype, device=self.device)
        with torch.autocast(self.device, torch.float16, enabled=loss_scale is not None):
            logp, transform = self.model(x)
        logp, targets = logp.to(self.dtype), torch.tensor(labels, device=self.device)
        loss = torch.lerp(nn.functional.nll_loss(logp, targets), -logp.mean(), LABEL_SMOOTHING)
        if transform is not None:
            loss = loss + regulariser(transform.to(self.dtype))
        torch.autograd.backward(loss * (loss_scale or 1))
        return self._collect(statistics | {"loss": loss[None]}, loss_scale or 1)

    def _collect(self, others: dict[str, Tensor], loss_scale: float) -> Pass:
        def array(name: str, value: Tensor | None) -> np.ndarray:
            assert value is not None
            if name in self.outputs and not isinstance(self.layers[name], AddIdentity):
                value = as_rows(value)
            return np.array(value.detach().cpu().double().numpy())

        tensors = {name: array(name, value) for name, value in (self.outputs | others).items()}
        for name, output in reversed(self.outputs.items()):
            for owner, value in ((name, output), *self.layers[name].named_parameters(name)):
                tensors[f"{owner}.grad"] = array(owner, value.grad) / loss_scale
        felt = (k for k in self.kinks if tensors[f"{k.layer}.grad"][k.row, k.channel])
        return Pass(tensors, sorted(felt))

    def _forward(self, name: str, original: nn.Module, x: Tensor, *more: Tensor) -> Tensor:
        layer = self.layers[name]
        if isinstance(layer, nn.Dropout):
            return (x * self.mask).to(x.dtype)
        if isinstance(layer, Align):
            parts = zip(torch.split(x, self.sizes, dim=2), torch.split(more[0], 1), strict=True)
            y = torch.cat([original(*part) for part in parts], dim=2)
        elif isinstance(layer, nn.ReLU):
            passes = self._passes(name, as_rows(x.detach()))
            y = x * (passes.T if x.ndim == 3 else passes)
        elif isinstance(layer, MaxOverPoints):
            y = as_rows(x).gather(0, self._winners(name, as_rows(x.detach())))
        else:
            y = original(x)
        y.retain_grad()
        self.outputs[name] = y
        return y

    def _flipped(self, name: str) -> list[Kink]:
        return [kink for kink in self.choices.flipped if kink.layer == name]

    def _note_kinks(self, name: str, distances: Tensor) -> None:
        for row, channel in (distances < NEAR).nonzero().tolist():
            self.kinks.append(Kink(distances[row, channel].item(), name, row, channel))

    def _passes(self, name: str, x: Tensor) -> Tensor:
        if name in self.choices.dumped:
            return torch.tensor(self.choices.dumped[name] > 0)
        self._note_kinks(name, x.abs() / x.std(dim=0))
        passes = x > 0
        for kink in self._flipped(name):
            passes[kink.row, kink.channel] = ~passes[kink.row, kink.channel]
        return passes

    def _winners(self, name: str, x: Tensor) -> Tensor:
        """[clouds, channels]: the row of each maximum, which is the first of tied ones."""
        source = next(reversed(self.outputs))
        dumped = source in self.choices.dumped
        values = torch.tensor(self.choices.dumped[source]) if dumped else x
        winners, seconds, gaps, first = [], [], [], 0
        for cloud in torch.split(values, self.sizes):
            top = cloud.amax(dim=0)
            tied = cloud >= top - SAME * top.abs()
            second = cloud.masked_fill(tied, -torch.inf).max(dim=0)
            winners.append(first + tied.byte().argmax(dim=0))
            seconds.append(first + second.indices)
            gaps.append(top - second.values)
            first += len(cloud)
        rows = torch.stack(winners)
        if not dumped:
            self._note_kinks(name, torch.stack(gaps) / x.std(dim=0))
        for kink in self._flipped(name):
            rows[kink.row, kink.channel] = seconds[kink.row][kink.channel]
        return rows
