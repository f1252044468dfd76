"""One training pass of a reference model, with every gradient.

PointNet's clouds are ragged. They lie end to end as one [1, channels, points], so that BatchNorm
counts real points only. A preset's clouds are all of one size.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from harness.presets import Preset, preset_arguments
from reference.architecture import Architecture, Tensors
from reference.pointnet import Align, MaxOverPoints, PointNet, load, regulariser
from reference.trace import as_dumped, as_rows

LABEL_SMOOTHING = 0.1  # That of `onecu dump --target training`.
SAME = 1e-12  # Repeats of a point differ by float64's rounding at most.


@dataclass(frozen=True)
class Batch:
    clouds: list[np.ndarray]
    labels: np.ndarray  # For each cloud, or for each point. One of -1 counts in no loss.
    categories: np.ndarray | None = None
    masks: Tensors = field(default_factory=dict)  # As NAME.mask. A dropout without one is off.


def from_rows(rows: Tensor, shape: torch.Size) -> Tensor:
    """Undoes as_rows."""
    return rows.reshape(shape[0], *shape[2:], shape[1]).movedim(-1, 1)


def loss_of(outputs: dict[str, Tensor], labels: Tensor, dtype: torch.dtype) -> Tensor:
    """`outputs` has the rows of `logp`, and any feature transform."""
    logp = outputs["logp"].to(dtype)[labels >= 0]
    loss = nn.functional.nll_loss(logp, labels[labels >= 0])
    loss = torch.lerp(loss, -logp.mean(), LABEL_SMOOTHING)
    for name, output in outputs.items():
        if name.endswith("fstn.transform"):
            loss = loss + regulariser(output.to(dtype))
    return loss


class TrainingTwin:
    def __init__(
        self,
        weights: Tensors,
        dtype: torch.dtype,
        device: str = "cpu",
        preset: Preset | None = None,
    ) -> None:
        module = preset.module() if preset else PointNet(Architecture.of(weights))
        self.model = load(module, weights, dtype=dtype).to(device)
        self.model.train().requires_grad_(True)
        self.weights, self.dtype, self.device, self.is_ragged = weights, dtype, device, not preset
        self.layers = {n: m for n, m in self.model.named_modules() if not list(m.children())}
        for name, layer in self.layers.items():
            layer.forward = partial(self._forward, name, layer.forward)

    def run(
        self, batch: Batch, follow: Tensors | None = None, loss_scale: float | None = None
    ) -> Tensors:
        """In the order of execution: outputs, the loss and running statistics; then NAME.grad.

        ReLUs and maxima are decided as the tensors in `follow` say, and what comes after them
        builds on that. Their own listed outputs are the true ones, which shows a wrong decision.
        With a `loss_scale`, it runs under PyTorch's fp16 autocast.
        """
        self.sizes, self.follow = [len(cloud) for cloud in batch.clouds], follow or {}
        self.masks = batch.masks
        self.mask_shapes: dict[str, tuple[int, ...]] = {}
        self.outputs: dict[str, Tensor] = {}
        self.unfollowed: dict[str, Tensor] = {}
        statistics = {n: b for n, b in self.model.named_buffers() if b.is_floating_point()}
        for name, buffer in statistics.items():
            buffer.copy_(torch.tensor(self.weights[name]))
        self.model.zero_grad()

        with torch.autocast(self.device, torch.float16, enabled=loss_scale is not None):
            self.model(*self._arguments(batch))
        outputs = self.outputs | {"logp": as_rows(self.outputs["logp"])}
        loss = loss_of(outputs, torch.tensor(batch.labels, device=self.device), self.dtype)
        torch.autograd.backward(loss * (loss_scale or 1))
        return self._collect(statistics | {"loss": loss[None]}, loss_scale or 1)

    def _arguments(self, batch: Batch) -> list[Tensor]:
        points = np.concatenate(batch.clouds).T[None] if self.is_ragged else np.stack(batch.clouds)
        x = torch.tensor(points, dtype=self.dtype, device=self.device)
        return preset_arguments(x, batch.categories)

    def _collect(self, others: dict[str, Tensor], loss_scale: float) -> Tensors:
        def array(name: str, value: Tensor | None) -> np.ndarray:
            assert value is not None
            if name in self.outputs:
                value = as_dumped(self.layers[name], value)
            return np.array(value.detach().cpu().double().numpy())

        values = self.outputs | self.unfollowed | others
        tensors = {name: array(name, value) for name, value in values.items()}
        for name, output in reversed(self.outputs.items()):
            for owner, value in ((name, output), *self.layers[name].named_parameters(name)):
                if value.requires_grad:
                    tensors[f"{owner}.grad"] = array(owner, value.grad) / loss_scale
        return tensors

    def _forward(self, name: str, original: nn.Module, x: Tensor, *more: Tensor) -> Tensor:
        layer = self.layers[name]
        if isinstance(layer, nn.Dropout):
            return self._dropped(f"{name}.mask", x)
        if isinstance(layer, Align) and self.is_ragged:
            parts = zip(torch.split(x, self.sizes, dim=2), torch.split(more[0], 1), strict=True)
            y = torch.cat([original(*part) for part in parts], dim=2)
        elif isinstance(layer, nn.ReLU):
            passes = self._passes(name, as_rows(x.detach()))
            y = x * from_rows(passes, x.shape)
            self.unfollowed[name] = x.relu()
        elif isinstance(layer, MaxOverPoints):
            y = self._pooled(name, x)
        else:
            y = original(x, *more)
        if y.requires_grad:
            y.retain_grad()
        if y.is_floating_point():  # A training dump holds no indices of a search.
            self.outputs[name] = y
        return y

    def _dropped(self, mask: str, x: Tensor) -> Tensor:
        self.mask_shapes[mask] = tuple(as_rows(x).shape)
        if mask not in self.masks:
            return x
        noise = torch.tensor(self.masks[mask], device=self.device)
        return (x * from_rows(noise, x.shape)).to(x.dtype)

    def _pooled(self, name: str, x: Tensor) -> Tensor:
        source, rows = next(reversed(self.outputs)), as_rows(x)
        sizes = self.sizes if self.is_ragged else [x.shape[-1]] * (len(rows) // x.shape[-1])
        shape = torch.Size([len(sizes), x.shape[1]]) if self.is_ragged else x.shape[:-1]
        groups = torch.split(as_rows(self.unfollowed.get(source, x)), sizes)
        maxima = torch.stack([group.amax(dim=0) for group in groups])
        self.unfollowed[name] = from_rows(maxima, shape)
        return from_rows(rows.gather(0, self._winners(name, source, rows.detach(), sizes)), shape)

    def _followed(self, name: str) -> Tensor:
        return torch.tensor(self.follow[name], device=self.device)

    def _passes(self, name: str, x: Tensor) -> Tensor:
        if name in self.follow:
            return self._followed(name) > 0
        # The fused path forms the ReLU before a maximum only at the winners.
        pool = f"{name.rpartition('.')[0]}.pool"
        if f"{pool}.rows" in self.follow:
            rows = self._followed(f"{pool}.rows").long()
            return (x > 0).scatter(0, rows, self._followed(pool) > 0)
        return x > 0

    def _winners(self, name: str, source: str, x: Tensor, sizes: list[int]) -> Tensor:
        """[groups, channels]: the row of each maximum, which is the first of tied ones."""
        if f"{name}.rows" in self.follow:
            return self._followed(f"{name}.rows").long()
        values = self._followed(source) if source in self.follow else x
        winners, first = [], 0
        for group in torch.split(values, sizes):
            top = group.amax(dim=0)
            winners.append(first + (group >= top - SAME * top.abs()).byte().argmax(dim=0))
            first += len(group)
        return torch.stack(winners)
