"""Any known variant in plain PyTorch and float64, for `onecu check`."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from onecu._checkpoint import Checkpoint

PIECE_POINTS = 8192


class PlainPointNet:
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self.device, self.normalize = device, checkpoint.metadata.normalize
        self.tensors = {
            ours: torch.tensor(checkpoint.tensors[name], dtype=torch.float64, device=device)
            for ours, name in checkpoint.stored_names.items()
        }

    def has(self, layer: str) -> bool:
        return f"{layer}.weight" in self.tensors

    def linear(self, x: Tensor, layer: str) -> Tensor:
        weight = self.tensors[f"{layer}.weight"].flatten(1)
        return functional.linear(x, weight, self.tensors.get(f"{layer}.bias"))

    def block(self, x: Tensor, layer: str, norm: str) -> Tensor:
        parts = ("running_mean", "running_var", "weight", "bias")
        mean, variance, scale, shift = (self.tensors[f"{norm}.{part}"] for part in parts)
        return functional.batch_norm(self.linear(x, layer), mean, variance, scale, shift)

    def pool(self, points: Tensor, owner: str, first: int) -> Tensor:
        """[1, width]: the maxima of `owner`'s point layers from `first` on, before any ReLU."""
        maxima = []
        for x in torch.split(points, PIECE_POINTS):
            index = first
            while self.has(f"{owner}.conv{index}"):
                x = x.relu() if index > first else x
                x = self.block(x, f"{owner}.conv{index}", f"{owner}.bn{index}")
                index += 1
            maxima.append(x.amax(0))
        return torch.stack(maxima).amax(0, keepdim=True)

    def align(self, points: Tensor, owner: str, k: int) -> Tensor:
        if not self.has(f"{owner}.conv1"):
            return points
        x = self.pool(points, owner, 1).relu()
        for index in (1, 2):
            x = self.block(x, f"{owner}.fc{index}", f"{owner}.bn{index + 3}").relu()
        transform = self.linear(x, f"{owner}.fc3").view(k, k) + torch.eye(k, device=self.device)
        return torch.cat([points[:, :k] @ transform, points[:, k:]], dim=1)

    def log_probabilities(self, cloud: np.ndarray) -> np.ndarray:
        x = torch.tensor(cloud, dtype=torch.float64, device=self.device)
        if self.normalize:
            xyz = x[:, :3] - x[0, :3]
            xyz -= xyz.mean(0)
            x[:, :3] = xyz / (float(xyz.norm(dim=1).max()) or 1)
        x = self.block(self.align(x, "feat.stn", 3), "feat.conv1", "feat.bn1").relu()
        x = self.pool(self.align(x, "feat.fstn", x.shape[1]), "feat", 2)
        if not self.has("feat.stn.conv1"):  # The variants without transforms have this ReLU.
            x = x.relu()
        index = 1
        while self.has(f"bn{index}"):
            x = self.block(x, f"fc{index}", f"bn{index}").relu()
            index += 1
        scores = self.linear(x, f"fc{index}")[0]
        return (scores.log_softmax(0) if len(scores) > 1 else scores).cpu().numpy()
