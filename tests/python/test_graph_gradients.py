"""A network with no backward code of its own gets PyTorch's float64 gradients."""

import numpy as np
import pytest
import torch
from conftest import runner_beside
from torch import nn


class ResidualBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc1, self.bn1 = nn.Linear(width, width), nn.BatchNorm1d(width)
        self.fc2, self.bn2 = nn.Linear(width, width), nn.BatchNorm1d(width)

    def forward(self, x):
        return (x + self.bn2(self.fc2(self.bn1(self.fc1(x)).relu()))).relu()


class ResidualPointMlp(nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.lift, self.bn = nn.Linear(3, width), nn.BatchNorm1d(width)
        self.block1, self.block2 = ResidualBlock(width), ResidualBlock(width)
        self.hidden, self.scores = nn.Linear(2 * width, width), nn.Linear(width, classes)

    def forward(self, points, sizes):
        x = self.block2(self.block1(self.bn(self.lift(points)).relu()))
        pooled = [torch.cat([cloud.max(0)[0], cloud.mean(0)]) for cloud in x.split(sizes)]
        return self.scores(self.hidden(torch.stack(pooled)).relu()).log_softmax(1)


@pytest.mark.parametrize("path", ["layers", "fused"])
def test_the_residual_point_mlps_gradients_are_pytorchs(onecu_bin, device, path):
    result = runner_beside(onecu_bin, "residual-gradients")(device, path)
    assert result.returncode == 0, result.stderr
    lines = (line.split() for line in result.stdout.splitlines())
    ours = {name: torch.tensor(np.array(values, float)) for name, *values in lines}

    model = ResidualPointMlp(24, 3).double()
    for name, parameter in model.named_parameters():
        parameter.data = ours[name].reshape(parameter.shape)
    logp = model(ours["points"].reshape(-1, 3), ours["offsets"].diff().long().tolist())
    loss = nn.functional.nll_loss(logp, ours["labels"].long())
    loss.backward()

    assert ours["loss"].item() == pytest.approx(loss.item(), rel=1e-6)
    expected = {f"{name}.grad": value.grad for name, value in model.named_parameters()}
    assert set(expected) == {name for name in ours if name.endswith(".grad")}
    expected |= {name: value for name, value in model.named_buffers() if "running" in name}
    for name, value in expected.items():
        # A bias before a BatchNorm has a gradient of zero, to float64's rounding.
        assert (ours[name] - value.flatten()).norm() <= 1e-5 * value.norm() + 1e-12, name
