"""Train PointNet in PyTorch, on a 3D MNIST file or straight from MNIST IDX files."""

import argparse
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from reference.architecture import Architecture, Widths
from reference.clouds import read_clouds
from reference.command import InputError, positive, run
from reference.idx import read_digits
from reference.mnist3d import digit_points
from reference.pointnet import PointNet, TNet, regulariser, tensors_of
from reference.weights import add_dtype_flag, write_weights

WARM_UP = 0.1  # The share of the run over which the learning rate rises.
# A maximum grows with the number of points, so a model that has met only small samples misjudges
# whole clouds. The run ends on denser samples, and BatchNorm's statistics come from denser still.
DENSE_FROM, DENSE_FACTOR = 0.75, 4
STATISTICS_BATCHES, STATISTICS_FACTOR = 24, 16
MAX_CLASSES = 100_000


class TrainingSet:
    """Ragged clouds, kept and sampled on the device."""

    def __init__(self, clouds: list[np.ndarray], labels: list[int], device: torch.device) -> None:
        self.points = torch.cat([torch.from_numpy(cloud).to(device) for cloud in clouds])
        self.sizes = torch.tensor([len(cloud) for cloud in clouds], device=device)
        self.starts = self.sizes.cumsum(0) - self.sizes
        self.labels = torch.tensor(labels, device=device)

    def batches(self, size: int) -> Iterator[Tensor]:
        """Cloud indices, epoch after epoch. Each epoch drops a different leftover."""
        count = len(self.labels)
        while True:
            order = torch.randperm(count, device=self.labels.device)
            yield from order[: count - count % size].view(-1, size)

    def sample(self, batch: Tensor, count: int) -> Tensor:
        """[batch, channels, count]: a random point from each of `count` equal runs of a cloud."""
        jitter = torch.rand(len(batch), count, device=batch.device)
        fraction = (torch.arange(count, device=batch.device) + jitter) / count
        sizes = self.sizes[batch, None]
        chosen = (fraction * sizes).long().minimum(sizes - 1)
        return self.points[self.starts[batch, None] + chosen].mT.contiguous()


def distort(x: Tensor) -> Tensor:
    """Stretch, shear, turn and shift each cloud's xyz a little."""
    linear = torch.eye(3, device=x.device) + 0.08 * torch.randn(len(x), 3, 3, device=x.device)
    shift = 0.02 * torch.randn(len(x), 3, 1, device=x.device)
    return torch.cat([linear @ x[:, :3] + shift, x[:, 3:]], dim=1)


def loss_of(logp: Tensor, transform: Tensor | None, labels: Tensor) -> Tensor:
    loss = nn.functional.nll_loss(logp.float(), labels)
    if transform is not None:
        loss = loss + regulariser(transform.float())
    return loss


def forward(model: PointNet, x: Tensor) -> tuple[Tensor, Tensor | None]:
    half = x.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast(x.device.type, torch.bfloat16, enabled=half):
        result: tuple[Tensor, Tensor | None] = model(x)
    return result


def schedule(steps: int, deadline: float) -> Iterator[float]:
    """The share of the run done before each step: by steps, or by the clock if that is ahead."""
    yield 0.0
    start = time.monotonic()  # The first step loads kernels, and must not use up the warm-up.
    for step in range(1, steps):
        if (now := time.monotonic()) >= deadline:
            return
        yield max(step / steps, (now - start) / (deadline - start))


def fit(model: PointNet, data: TrainingSet, args: argparse.Namespace, deadline: float) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=data.points.is_cuda)
    steps_per_epoch = len(data.labels) // args.batch
    batches, losses = data.batches(args.batch), []
    for step, done in enumerate(schedule(args.epochs * steps_per_epoch, deadline), 1):
        rate = min(0.02 + done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        optimizer.param_groups[0]["lr"] = args.lr * rate
        batch, count = next(batches), args.points * (DENSE_FACTOR if done >= DENSE_FROM else 1)
        loss = loss_of(*forward(model, distort(data.sample(batch, count))), data.labels[batch])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.detach())
        if step % steps_per_epoch == 0:
            epoch, mean = step // steps_per_epoch, torch.stack(losses).mean().item()
            print(f"epoch {epoch}: loss {mean:.4f} on {count} points ({done:.0%})", flush=True)
            if not math.isfinite(mean):
                raise InputError(f"the loss is not finite in epoch {epoch}; lower --lr")
            losses.clear()


@torch.no_grad()
def measure_statistics(model: PointNet, data: TrainingSet, args: argparse.Namespace) -> None:
    """Replace BatchNorm's statistics by plain means over dense, undistorted samples."""
    model.dropout.eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.reset_running_stats()
            module.momentum = None
    batches = data.batches(args.batch)
    for _ in range(min(STATISTICS_BATCHES, len(data.labels) // args.batch)):
        forward(model, data.sample(next(batches), args.points * STATISTICS_FACTOR))


def read_training_data(path: str, labels_path: str | None) -> tuple[list[np.ndarray], list[int]]:
    if labels_path:
        images, digits = read_digits(path, labels_path)
        with ThreadPoolExecutor(4) as pool:
            clouds = list(pool.map(lambda image: digit_points(image).astype(np.float32), images))
        return clouds, digits.tolist()
    clouds, labels = [], []
    for cloud in read_clouds(path):
        if cloud.label is None or not 0 <= cloud.label < MAX_CLASSES:
            raise InputError(
                f'{path}: cloud "{cloud.name}" needs a label of 0 to {MAX_CLASSES - 1}'
            )
        if clouds and cloud.points.shape[1] != clouds[0].shape[1]:
            raise InputError(f'{path}: cloud "{cloud.name}" differs from the first in its channels')
        clouds.append(cloud.points.astype(np.float32))
        labels.append(cloud.label)
    return clouds, labels


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m reference.train", description=__doc__)
    add = parser.add_argument
    add("--data", required=True, help="a 3D MNIST file, or IDX images with --labels")
    add("--labels", help="the IDX labels of the images in --data")
    add("--out", required=True, type=Path, help="a .h5 file or a txt folder for the weights")
    add("--epochs", type=positive, default=60, help="default: 60")
    add("--seconds", type=positive, help="shorten the schedule so that it ends by this time")
    add("--batch", type=positive, default=64, help="clouds per step (default: 64)")
    add("--points", type=positive, default=1024, help="points per sample (default: 1024)")
    add("--lr", type=float, default=2e-3, help="the peak learning rate (default: 0.002)")
    add(
        "--widths",
        type=positive,
        nargs=5,
        default=(64, 128, 1024, 512, 256),
        metavar="W",
        help="three per-point and two dense widths (default: 64 128 1024 512 256)",
    )
    add("--seed", type=int, default=0, help="default: 0")
    add("--device", choices=("cpu", "cuda"), help="default: the GPU if there is one")
    add_dtype_flag(parser)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    deadline = time.monotonic() + (args.seconds or math.inf)
    if args.batch < 2:
        raise InputError("--batch must be at least 2: BatchNorm needs two clouds for a variance")
    if args.device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: PyTorch finds no GPU")
    device = torch.device(args.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    clouds, labels = read_training_data(args.data, args.labels)
    if len(clouds) < args.batch:
        raise InputError(f"{args.data}: has {len(clouds)} clouds, fewer than --batch {args.batch}")
    args.out.parent.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(args.seed)
    widths = Widths(tuple(args.widths[:3]), tuple(args.widths[3:]))
    model = PointNet(Architecture.uniform(widths, clouds[0].shape[1], max(labels) + 1)).to(device)
    for module in model.modules():
        if isinstance(module, TNet):  # Each transform starts as the identity.
            for parameter in module.fc3.parameters():
                nn.init.zeros_(parameter)

    data = TrainingSet(clouds, labels, device)
    fit(model, data, args, deadline)
    measure_statistics(model, data, args)
    write_weights(args.out, tensors_of(model), args.dtype)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    run(main)
