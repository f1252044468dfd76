"""PointNet as the fast peers run it: BatchNorm and the transforms are folded into the weights.

What remains is up to three passes of "point layers, then a maximum over each cloud", and a small
head after each. A peer supplies only that pass.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference.pointnet import PointNet, TNet


@dataclass(frozen=True)
class Affine:
    weight: Tensor  # [out, in], or [clouds, out, in] once a transform is folded in.
    bias: Tensor

    @staticmethod
    def of(layer: nn.Conv1d | nn.Linear, norm: nn.BatchNorm1d | None = None) -> "Affine":
        assert layer.bias is not None
        weight = layer.weight.flatten(1)
        if norm is None:
            return Affine(weight, layer.bias)
        assert norm.running_var is not None and norm.running_mean is not None
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        return Affine(scale[:, None] * weight, scale * (layer.bias - norm.running_mean) + norm.bias)

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)

    def after(self, transforms: Tensor) -> "Affine":
        """This layer behind each cloud's k x k transform of the first k channels."""
        clouds, k, _ = transforms.shape
        weight = self.weight[:, :k] @ transforms.mT
        if k < self.weight.shape[1]:
            weight = torch.cat([weight, self.weight[:, k:].expand(clouds, -1, -1)], dim=2)
        return Affine(weight, self.bias)


# pool(hidden, weight) -> [clouds, width]: each cloud's maximum of `weight` times the activations
# that the hidden layers, each with its ReLU, make of the points.
Pool = Callable[[list[Affine], Tensor], Tensor]


@dataclass(frozen=True)
class Stage:
    hidden: list[Affine]
    pooled: Affine
    head: list[Affine]

    def classify(self, features: Tensor) -> Tensor:
        for layer in self.head[:-1]:
            features = layer(features).relu_()
        return self.head[-1](features)

    def transform(self, pool: Pool, before: list[Affine]) -> Tensor:
        features = pool(before + self.hidden, self.pooled.weight) + self.pooled.bias
        flat = self.classify(features.relu_())
        k = round(flat.shape[1] ** 0.5)
        return flat.view(-1, k, k) + torch.eye(k, device=flat.device)


def fold_tnet(net: TNet) -> Stage:
    return Stage(
        [Affine.of(net.conv1, net.bn1), Affine.of(net.conv2, net.bn2)],
        Affine.of(net.conv3, net.bn3),
        [Affine.of(net.fc1, net.bn4), Affine.of(net.fc2, net.bn5), Affine.of(net.fc3)],
    )


class FoldedPointNet:
    def __init__(self, model: PointNet) -> None:
        feat = model.feat
        self.stn = fold_tnet(feat.stn)
        self.fstn = fold_tnet(feat.fstn) if feat.fstn else None
        self.main = Stage(
            [Affine.of(feat.conv1, feat.bn1), Affine.of(feat.conv2, feat.bn2)],
            Affine.of(feat.conv3, feat.bn3),
            [
                Affine.of(model.fc1, model.bn1),
                Affine.of(model.fc2, model.bn2),
                Affine.of(model.fc3),
            ],
        )

    def stages(self) -> list[Stage]:
        return [stage for stage in (self.stn, self.fstn, self.main) if stage]

    def log_probabilities(self, pool: Pool) -> Tensor:
        first, second = self.main.hidden
        first = first.after(self.stn.transform(pool, []))
        if self.fstn:
            second = second.after(self.fstn.transform(pool, [first]))
        features = pool([first, second], self.main.pooled.weight) + self.main.pooled.bias
        return self.main.classify(features).log_softmax(dim=1)
