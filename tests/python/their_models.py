"""PointNets as their users hold them: PyTorch modules with each repository's names."""

import numpy as np
import torch
from torch import nn
from workspace import STOCK_POINTS

from reference.architecture import Architecture
from reference.pointnet import PointNet

WIDTHS = (3, 64, 64, 64, 128, 256)


class FiveLayers(nn.Module):
    def __init__(self, bias):
        super().__init__()
        for i in range(1, 6):
            self.add_module(f"conv{i}", nn.Conv1d(WIDTHS[i - 1], WIDTHS[i], 1, bias=bias))
            self.add_module(f"bn{i}", nn.BatchNorm1d(WIDTHS[i]))

    def lift(self, x):
        for i in range(1, 6):
            x = self.get_submodule(f"bn{i}")(self.get_submodule(f"conv{i}")(x)).relu()
        return x


class Dgcnn(FiveLayers):
    def __init__(self):
        super().__init__(bias=False)
        self.linear1, self.bn6 = nn.Linear(WIDTHS[-1], 48, bias=False), nn.BatchNorm1d(48)
        self.linear2 = nn.Linear(48, 7)

    def forward(self, x):
        return self.linear2(self.bn6(self.linear1(self.lift(x).amax(2))).relu())


class Learning3d(nn.Module):
    def __init__(self):
        super().__init__()
        self.feature_model = FiveLayers(bias=True)
        self.linear1, self.bn1 = nn.Linear(WIDTHS[-1], 48), nn.BatchNorm1d(48)
        self.linear2, self.bn2 = nn.Linear(48, 24), nn.BatchNorm1d(24)
        self.linear3 = nn.Linear(24, 7)

    def forward(self, x):
        x = self.bn1(self.linear1(self.feature_model.lift(x).amax(2))).relu()
        return self.linear3(self.bn2(self.linear2(x)).relu())


def stock(**options):
    return lambda: PointNet(Architecture.uniform(STOCK_POINTS.main, classes=7, **options))


VARIANTS = {
    "yanx27": stock(),
    "yanx27 with normals": stock(channels=6),
    "fxia22 without the feature transform": stock(feature_transform=False),
    "dgcnn": Dgcnn,
    "learning3d": Learning3d,
}


def make(variant):
    """Seeded, in eval mode, and with BatchNorm scales of both signs."""
    torch.manual_seed(1)
    module = VARIANTS[variant]().eval().requires_grad_(False)
    for norm in (layer for layer in module.modules() if isinstance(layer, nn.BatchNorm1d)):
        norm.weight.uniform_(1, 2)[::4] *= -1
        norm.bias.uniform_(-0.2, 0.2)
        norm.running_mean.uniform_(-0.2, 0.2)
        norm.running_var.uniform_(0.5, 1)
    return module


def expected(module, clouds):
    """Log-probabilities in float64."""
    rows = [module.double()(torch.tensor(cloud).double().T[None]) for cloud in clouds]
    module.float()
    scores = [row[0] if isinstance(row, tuple) else row for row in rows]
    return np.array(torch.cat(scores).log_softmax(1).tolist())
