"""One training pass of the reference PointNet on a ragged batch, with every gradient.

The clouds lie end to end as one [1, channels, points], so that BatchNorm counts real points only.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from reference.architecture import Architecture, Tensors
from reference.pointnet import AddIdentity, Align, MaxOverPoints, PointNet, load, regulariser

LABEL_SMOOTHING = 0.1  # That of `onecu dump --target training`.
SAME = 1e-12  # Repeats of a point differ by float64's rounding at most.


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
        follow: Tensors | None = None,
        loss_scale: float | None = None,
    ) -> Tensors:
        """In the order of execution: outputs, the loss and running statistics; then NAME.grad.

        ReLUs and maxima are decided as the tensors in `follow` say, and what comes after them
        builds on that. Their own listed outputs are the true ones, which shows a wrong decision.
        With a `loss_scale`, it runs under PyTorch's fp16 autocast.
        """
        self.sizes, self.follow = [len(cloud) for cloud in clouds], follow or {}
        self.mask = torch.tensor(mask, device=self.device)
        self.outputs: dict[str, Tensor] = {}
        self.unfollowed: dict[str, Tensor] = {}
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

    def _collect(self, others: dict[str, Tensor], loss_scale: float) -> Tensors:
        def array(name: str, value: Tensor | None) -> np.ndarray:
            assert value is not None
            if name in self.outputs and not isinstance(self.layers[name], AddIdentity):
                value = as_rows(value)
            return np.array(value.detach().cpu().double().numpy())

        values = self.outputs | self.unfollowed | others
        tensors = {name: array(name, value) for name, value in values.items()}
        for name, output in reversed(self.outputs.items()):
            for owner, value in ((name, output), *self.layers[name].named_parameters(name)):
                tensors[f"{owner}.grad"] = array(owner, value.grad) / loss_scale
        return tensors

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
            self.unfollowed[name] = x.relu()
        elif isinstance(layer, MaxOverPoints):
            source = next(reversed(self.outputs))
            y = as_rows(x).gather(0, self._winners(name, source, as_rows(x.detach())))
            clouds = torch.split(as_rows(self.unfollowed.get(source, x)), self.sizes)
            self.unfollowed[name] = torch.stack([cloud.amax(dim=0) for cloud in clouds])
        else:
            y = original(x)
        y.retain_grad()
        self.outputs[name] = y
        return y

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

    def _winners(self, name: str, source: str, x: Tensor) -> Tensor:
        """[clouds, channels]: the row of each maximum, which is the first of tied ones."""
        if f"{name}.rows" in self.follow:
            return self._followed(f"{name}.rows").long()
        values = self._followed(source) if source in self.follow else x
        winners, first = [], 0
        for cloud in torch.split(values, self.sizes):
            top = cloud.amax(dim=0)
            winners.append(first + (cloud >= top - SAME * top.abs()).byte().argmax(dim=0))
            first += len(cloud)
        return torch.stack(winners)
