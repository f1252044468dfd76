"""The spiking LeNet of the course's 2025 assignment, in PyTorch."""

import torch
from torch import nn


class IntegrateAndFire(nn.Module):
    """Adds its input to a potential. At 1 or more it outputs 1 and resets the potential to 0."""

    potential: torch.Tensor | float = 0.0

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        potential = self.potential + x
        spikes = (potential >= 1).to(x.dtype)
        self.potential = potential * (1 - spikes)
        return spikes


class SpikingLeNet(nn.Module):
    """Takes [batch, 1, 28, 28], shows each image `steps` times, and averages the scores."""

    def __init__(self, steps: int = 8) -> None:
        super().__init__()
        self.steps = steps
        self.conv1, self.if1, self.pool1 = nn.Conv2d(1, 6, 5), IntegrateAndFire(), nn.MaxPool2d(2)
        self.conv2, self.if2, self.pool2 = nn.Conv2d(6, 16, 5), IntegrateAndFire(), nn.MaxPool2d(2)
        self.fc1, self.if3 = nn.Linear(256, 120), IntegrateAndFire()
        self.fc2, self.if4 = nn.Linear(120, 84), IntegrateAndFire()
        self.fc3 = nn.Linear(84, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        for neurons in (self.if1, self.if2, self.if3, self.if4):
            neurons.potential = 0.0
        currents = self.conv1(images)  # They are the same in every step.
        total = self.step(currents)
        for _ in range(1, self.steps):
            total = total + self.step(currents)
        return total / self.steps

    def step(self, currents: torch.Tensor) -> torch.Tensor:
        x = self.pool1(self.if1(currents))
        x = self.pool2(self.if2(self.conv2(x)))
        x = self.if3(self.fc1(x.flatten(1)))
        scores: torch.Tensor = self.fc3(self.if4(self.fc2(x)))
        return scores
