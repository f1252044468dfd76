"""PyTorch on ragged clouds, batched as a careful user would batch them."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bench.folded import Affine, FoldedPointNet
from reference.pointnet import PointNet

# A GPU wants large batches. A CPU is quicker with small ones, which stay nearer its caches.
BATCH_POINTS = {"cuda": 1 << 19, "cpu": 1 << 13}
ALIGNMENT = 128  # cuBLAS's fastest kernels need aligned sizes.


class Batches:
    """Clouds of like size together, on the device, each padded with repeats of its own points."""

    def __init__(self, clouds: list[np.ndarray], device: str) -> None:
        order = np.argsort([-len(cloud) for cloud in clouds], kind="stable")
        self.places = torch.from_numpy(np.argsort(order)).to(device)
        self.batches = []
        while len(order):
            size = -(-len(clouds[order[0]]) // ALIGNMENT) * ALIGNMENT
            chosen, order = np.split(order, [max(1, BATCH_POINTS[device] // size)])
            padded = [np.resize(clouds[i], (size, clouds[i].shape[1])) for i in chosen]
            self.batches.append(torch.from_numpy(np.stack(padded)).to(device))

    def map(self, classify: Callable[[Tensor], Tensor]) -> Tensor:
        """`classify` of each [batch, points, channels], with the rows in the clouds' order."""
        return torch.cat([classify(batch) for batch in self.batches])[self.places]


def run_modules(model: PointNet, batches: Batches) -> Tensor:
    """The nn.Modules as they are, in the model's own type."""
    return batches.map(lambda batch: model(batch.mT.to(model.fc3.weight.dtype))[0])


def run_folded(model: FoldedPointNet, batches: Batches, dtype: torch.dtype) -> Tensor:
    """Point layers in `dtype`, heads in float32."""
    return batches.map(lambda batch: model.log_probabilities(partial(pool_batch, batch.to(dtype))))


def pool_batch(x: Tensor, hidden: list[Affine], last: Tensor) -> Tensor:
    for layer in hidden:
        weight, bias = layer.weight.to(x.dtype), layer.bias.to(x.dtype)
        x = Affine(weight, bias)(x) if weight.dim() == 2 else (x @ weight.mT).add_(bias)
        x.relu_()
    return (x @ last.to(x.dtype).T).amax(dim=1).float()
