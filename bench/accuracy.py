"""Test accuracy after training with onecu, and with PyTorch by the same recipe.

The recipe is AdamW on a cosine, without augmentation, on all points of clouds of one size, each
centred and scaled to the unit sphere. The two draw their own weights, batches and dropout masks.
"""

import argparse
import math

import numpy as np
import torch
from torch import Tensor, nn

import onecu
from reference.architecture import Architecture
from reference.pointnet import PointNet, regulariser

BATCH, RATE, DECAY, WARM_UP, SMOOTHING = 32, 2e-3, 0.05, 0.05, 0.1


def as_tensors(data: onecu.Dataset, device: str) -> tuple[Tensor, Tensor]:
    points = torch.tensor(np.stack(data.clouds), dtype=torch.float64, device=device)
    points -= points.mean(1, keepdim=True)
    points /= points.norm(dim=2).amax(1).clamp(min=1e-30)[:, None, None]
    return points.float().mT.contiguous(), torch.tensor(data.labels, device=device)


def with_pytorch(train: onecu.Dataset, test: onecu.Dataset, epochs: int, seed: int) -> float:
    torch.manual_seed(seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    points, labels = as_tensors(train, device)
    model = PointNet(Architecture(classes=int(labels.max()) + 1)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=DECAY, fused=True)
    per_epoch = len(labels) // BATCH
    steps = epochs * per_epoch
    for epoch in range(epochs):
        order = torch.randperm(len(labels), device=device)[: per_epoch * BATCH].view(-1, BATCH)
        for step, batch in enumerate(order, epoch * per_epoch):
            ramp = min(1, (step + 1) / (WARM_UP * steps))
            optimizer.param_groups[0]["lr"] = (
                RATE * ramp * (1 + math.cos(math.pi * step / steps)) / 2
            )
            logp, transform = model(points[batch])
            loss = nn.functional.cross_entropy(logp, labels[batch], label_smoothing=SMOOTHING)
            optimizer.zero_grad()
            torch.autograd.backward(loss + regulariser(transform))
            optimizer.step()
    points, labels = as_tensors(test, device)
    with torch.no_grad():
        return float((model.eval()(points)[0].argmax(1) == labels).double().mean())


def with_onecu(train: onecu.Dataset, test: onecu.Dataset, epochs: int, seed: int) -> float:
    model = onecu.train(
        train.clouds,
        train.labels,
        normalize=True,
        epochs=epochs,
        optimizer="adamw",
        dropout=0.4,
        seed=seed,
        points="all",
        no_augment=True,
        batch=BATCH,
        lr=RATE,
        weight_decay=DECAY,
        warm_up=WARM_UP,
        label_smoothing=SMOOTHING,
    )
    return float(np.mean(model.predict(test.clouds).argmax(1) == test.labels))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("--train", nargs="+", required=True, metavar="F.h5")
    parser.add_argument("--test", nargs="+", required=True, metavar="F.h5")
    parser.add_argument("--epochs", type=int, default=20, help="default: 20")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    flags = parser.parse_args()
    data = onecu.read_dataset(*flags.train), onecu.read_dataset(*flags.test)
    for name, run in (("onecu", with_onecu), ("PyTorch", with_pytorch)):
        print(f"seed {flags.seed}, {name}: {run(*data, flags.epochs, flags.seed):.4f}", flush=True)


if __name__ == "__main__":
    main()
