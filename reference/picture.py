"""Draw a cloud with its prediction and its critical points, those that give a pooled maximum."""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from onecu_files.pictures import draw_cloud, save
from reference.clouds import Cloud, read_clouds
from reference.command import InputError, run
from reference.pointnet import PointNet
from reference.trace import as_batch
from reference.weights import read_pointnet


@torch.no_grad()
def explain(model: PointNet, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log-probabilities, and the indices of the points that win a channel of feat.pool."""
    winners: list[Tensor] = []
    with model.feat.pool.register_forward_pre_hook(lambda _, x: winners.append(x[0].argmax(dim=2))):
        logp, _ = model(as_batch(points, model))
    return logp[0].numpy(), np.unique(winners[0].numpy())


def draw(cloud: Cloud, logp: np.ndarray, critical: np.ndarray) -> Figure:
    label = "" if cloud.label is None else f", label {cloud.label}"
    title = f"Cloud {cloud.name}{label}: predicted {logp.argmax()}"
    return draw_cloud(title, cloud.points, critical, logp)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reference.picture", description=__doc__)
    parser.add_argument("--weights", required=True, help="a txt folder or a weights file")
    parser.add_argument("--data", required=True, help="a file of clouds")
    parser.add_argument("--cloud", help="the cloud's name in that file (default: the first)")
    parser.add_argument("--out", required=True, type=Path, help="the PNG file to write")
    args = parser.parse_args()
    if args.out.suffix.lower() != ".png":
        raise InputError(f"{args.out}: the picture's name must end in .png")
    cloud = next(read_clouds(args.data, [args.cloud] if args.cloud else None))
    model = PointNet.from_tensors(read_pointnet(args.weights), torch.float32)
    needed, present = model.feat.conv1.in_channels, cloud.points.shape[1]
    if needed != present:
        raise InputError(f"{args.data}: model needs {needed} channels, data has {present}")
    logp, critical = explain(model, cloud.points)
    save(draw(cloud, logp, critical), args.out, 110)
    print(f"wrote {args.out}: predicted {logp.argmax()}, {len(critical)} critical points")


if __name__ == "__main__":
    run(main)
