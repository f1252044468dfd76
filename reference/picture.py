"""Draw a cloud with its prediction and its critical points, those that give a pooled maximum."""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from onecu_files.atomic import replacing
from reference.clouds import Cloud, read_clouds
from reference.command import InputError, run
from reference.pointnet import PointNet
from reference.trace import as_batch
from reference.weights import read_pointnet

SHOWN_CLASSES = 10
GREY, ORANGE, BLUE = "#b4b9c0", "#d9480f", "#1c6eb4"


@torch.no_grad()
def explain(model: PointNet, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log-probabilities, and the indices of the points that win a channel of feat.pool."""
    winners: list[Tensor] = []
    with model.feat.pool.register_forward_pre_hook(lambda _, x: winners.append(x[0].argmax(dim=2))):
        logp, _ = model(as_batch(points, model))
    return logp[0].numpy(), np.unique(winners[0].numpy())


def draw(cloud: Cloud, logp: np.ndarray, critical: np.ndarray) -> Figure:
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    label = "" if cloud.label is None else f", label {cloud.label}"
    figure.suptitle(f"Cloud {cloud.name}{label}: predicted {logp.argmax()}", parse_math=False)
    grid = figure.add_gridspec(1, 2, width_ratios=(3, 2))

    xyz = cloud.points[:, :3]
    view = figure.add_subplot(grid[0], projection="3d", computed_zorder=False)
    view.scatter(*xyz.T, s=1, color=GREY, linewidths=0, label=f"{len(xyz):,} points")
    view.scatter(*xyz[critical].T, s=9, color=ORANGE, label=f"{len(critical):,} critical")
    view.view_init(elev=12, azim=18)
    view.set_aspect("equal")
    view.set_axis_off()
    view.legend(loc="lower center", ncols=2, frameon=False, markerscale=2)

    classes = np.argsort(-logp, kind="stable")[:SHOWN_CLASSES]
    bars = figure.add_subplot(grid[1], xlim=(0, 1.2), xlabel="probability", ylabel="class")
    drawn = bars.barh([str(c) for c in classes], np.exp(logp[classes]), color=BLUE)
    bars.bar_label(drawn, fmt="%.3f", padding=3)
    bars.set_xticks([0, 0.5, 1])
    bars.invert_yaxis()
    bars.spines[["top", "right"]].set_visible(False)
    return figure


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
    with replacing(args.out) as scratch:
        draw(cloud, logp, critical).savefig(scratch, dpi=110)
    print(f"wrote {args.out}: predicted {logp.argmax()}, {len(critical)} critical points")


if __name__ == "__main__":
    run(main)
