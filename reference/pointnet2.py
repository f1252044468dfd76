"""PointNet's segmenters and PointNet++ in PyTorch, with yanx27's tensor names.

A model takes [clouds, points, channels], and a part model also each cloud's category as a one-hot
row. It gives log-probabilities: [clouds, classes] or [clouds, points, classes].
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from reference import searches
from reference.architecture import STOCK_WIDTHS
from reference.pointnet import Align, PointLayers, TNet

CATEGORIES = 16


@dataclass(frozen=True)
class Level:
    centres: int
    radii: Sequence[float]  # One for each scale, as in the next two.
    neighbours: Sequence[int]
    widths: Sequence[Sequence[int]]


SHAPE = (Level(512, [0.2], [32], [(64, 64, 128)]), Level(128, [0.4], [64], [(128, 128, 256)]))
THREE_SCALES = [(32, 32, 64), (64, 64, 128), (64, 96, 128)]
LEVELS = {
    "pointnet2_cls_ssg": SHAPE,
    "pointnet2_cls_msg": (
        Level(512, [0.1, 0.2, 0.4], [16, 32, 128], THREE_SCALES),
        Level(128, [0.2, 0.4, 0.8], [32, 64, 128], [(64, 64, 128), *[(128, 128, 256)] * 2]),
    ),
    "pointnet2_part_seg_ssg": SHAPE,
    "pointnet2_part_seg_msg": (
        Level(512, [0.1, 0.2, 0.4], [32, 64, 128], THREE_SCALES),
        Level(128, [0.4, 0.8], [64, 128], [(128, 128, 256), (128, 196, 256)]),
    ),
    "pointnet2_sem_seg": (
        Level(1024, [0.1], [32], [(32, 32, 64)]),
        Level(256, [0.2], [32], [(64, 64, 128)]),
        Level(64, [0.4], [32], [(128, 128, 256)]),
        Level(16, [0.8], [32], [(256, 256, 512)]),
    ),
    "pointnet2_sem_seg_msg": (
        Level(1024, [0.05, 0.1], [16, 32], [(16, 16, 32), (32, 32, 64)]),
        Level(256, [0.1, 0.2], [16, 32], [(64, 64, 128), (64, 96, 128)]),
        Level(64, [0.2, 0.4], [16, 32], [(128, 196, 256)] * 2),
        Level(16, [0.4, 0.8], [16, 32], [(256, 256, 512), (256, 384, 512)]),
    ),
}
NAMES = ("pointnet_sem_seg", "pointnet_dense_cls", "pointnet_part_seg", *LEVELS)

WEIGHTS: dict[str, Callable[[Tensor], Tensor]] = {
    "yanx27": lambda squared: 1 / (squared + 1e-8),
    "pointnet2_ops": lambda squared: 1 / (squared.sqrt() + 1e-8),
    "tensorflow": lambda squared: 1 / squared.clamp(min=1e-10),
    "pyg": lambda squared: 1 / squared.clamp(min=1e-16),
}


def _layers(widths: Sequence[int], dimensions: int) -> tuple[nn.ModuleList, nn.ModuleList]:
    conv, norm = (nn.Conv1d, nn.BatchNorm1d) if dimensions == 1 else (nn.Conv2d, nn.BatchNorm2d)
    convs = nn.ModuleList(conv(a, b, 1) for a, b in pairwise(widths))
    return convs, nn.ModuleList(norm(width) for width in widths[1:])


def _through(x: Tensor, convs: Iterable[nn.Module], norms: Iterable[nn.Module]) -> Tensor:
    """Channels come last in `x` and in the result."""
    x = x.movedim(-1, 1)
    for conv, norm in zip(convs, norms, strict=True):
        x = norm(conv(x)).relu()
    return x.movedim(1, -1)


class SetAbstraction(nn.Module):
    def __init__(self, level: Level, features: int, search: Any) -> None:
        super().__init__()
        self.level, self.search = level, search
        self.width = sum(widths[-1] for widths in level.widths)
        self.scales: list[Any] = [_layers([3 + features, *widths], 2) for widths in level.widths]
        if len(self.scales) == 1:
            self.mlp_convs, self.mlp_bns = self.scales[0]
        else:
            self.conv_blocks, self.bn_blocks = map(nn.ModuleList, zip(*self.scales, strict=True))

    def forward(self, xyz: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        level, pooled = self.level, []
        centres = searches.take(xyz, self.search.farthest_points(xyz, level.centres))
        for radius, count, layers in zip(level.radii, level.neighbours, self.scales, strict=True):
            ball = self.search.ball_query(xyz, centres, radius, count)
            offsets, features = (
                searches.take(xyz, ball) - centres[:, :, None],
                searches.take(x, ball),
            )
            rows = torch.cat(
                [offsets, features] if len(self.scales) == 1 else [features, offsets], 3
            )
            pooled.append(_through(rows, *layers).max(2).values)
        return centres, torch.cat(pooled, 2)


class GlobalAbstraction(nn.Module):
    width = 1024

    def __init__(self, features: int) -> None:
        super().__init__()
        self.mlp_convs, self.mlp_bns = _layers([3 + features, 256, 512, self.width], 2)

    def forward(self, xyz: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        rows = torch.cat([xyz, x], 2)[:, None]
        return xyz[:, :1], _through(rows, self.mlp_convs, self.mlp_bns).max(2).values


class FeaturePropagation(nn.Module):
    def __init__(self, widths: Sequence[int], interpolation: str, search: Any) -> None:
        super().__init__()
        self.interpolation, self.search = interpolation, search
        self.mlp_convs, self.mlp_bns = _layers(widths, 1)

    def forward(self, fine: Tensor, skip: Tensor, coarse: Tensor, x: Tensor) -> Tensor:
        if coarse.shape[1] == 1:
            x = x.expand(-1, fine.shape[1], -1)
        else:
            nearest = self.search.nearest_neighbours(coarse, fine, min(3, coarse.shape[1]))
            squared = (searches.take(coarse, nearest) - fine[:, :, None]).square().sum(3, True)
            weights = WEIGHTS[self.interpolation](squared)
            x = (searches.take(x, nearest) * (weights / weights.sum(2, True))).sum(2)
        return _through(torch.cat([skip, x], 2), self.mlp_convs, self.mlp_bns)


class PointNet2(nn.Module):
    """`levels` replace the stock ones, and `search` has the functions of reference.searches."""

    def __init__(
        self,
        name: str,
        channels: int,
        classes: int,
        levels: Sequence[Level] | None = None,
        repeat_xyz: bool = True,
        interpolation: str = "yanx27",
        search: Any = searches,
    ) -> None:
        super().__init__()
        self.task = name.split("_")[1]
        self.first_feature = 0 if repeat_xyz and self.task != "cls" else 3
        widths = [channels - self.first_feature]
        self.down: list[SetAbstraction | GlobalAbstraction] = []
        for level in levels or LEVELS[name]:
            self.down.append(SetAbstraction(level, widths[-1], search))
            widths.append(self.down[-1].width)
        if self.task != "sem":
            self.down.append(GlobalAbstraction(widths[-1]))
            widths.append(GlobalAbstraction.width)
        for number, module in enumerate(self.down, 1):
            self.add_module(f"sa{number}", module)

        if self.task == "cls":
            self.fc1, self.bn1, self.drop1 = (
                nn.Linear(1024, 512),
                nn.BatchNorm1d(512),
                nn.Dropout(0.4),
            )
            self.fc2, self.bn2 = nn.Linear(512, 256), nn.BatchNorm1d(256)
            self.drop2, self.fc3 = (
                nn.Dropout(0.5 if "msg" in name else 0.4),
                nn.Linear(256, classes),
            )
            return
        widths[0] = CATEGORIES + 3 + widths[0] if self.task == "part" else 0
        finest = [128] * (2 if name == "pointnet2_part_seg_msg" else 3)
        width = widths.pop()
        while widths:
            layers = {1: finest, 2: [256, 128]}.get(len(widths), [256, 256])
            propagation = FeaturePropagation([widths[-1] + width, *layers], interpolation, search)
            self.add_module(f"fp{len(widths)}", propagation)
            widths, width = widths[:-1], layers[-1]
        self.conv1, self.bn1, self.drop1 = nn.Conv1d(128, 128, 1), nn.BatchNorm1d(128), nn.Dropout()
        self.conv2 = nn.Conv1d(128, classes, 1)

    def forward(self, points: Tensor, category: Tensor | None = None) -> Tensor:
        levels = [(points[..., :3].contiguous(), points[..., self.first_feature :])]
        for module in self.down:
            levels.append(module(*levels[-1]))
        coarse, x = levels.pop()
        if self.task == "cls":
            x = self.drop1(self.bn1(self.fc1(x[:, 0])).relu())
            return torch.log_softmax(self.fc3(self.drop2(self.bn2(self.fc2(x)).relu())), 1)
        skip = points[..., :0]
        if category is not None:
            skip = torch.cat([category[:, None].expand(-1, points.shape[1], -1), *levels[0]], 2)
        levels[0] = levels[0][0], skip
        for number, (fine, skip) in reversed(list(enumerate(levels, 1))):
            coarse, x = fine, self.get_submodule(f"fp{number}")(fine, skip, coarse, x)
        x = self.drop1(self.bn1(self.conv1(x.mT)).relu())
        return torch.log_softmax(self.conv2(x).mT, 2)


class _Numbered(nn.Module):
    """Layers that are named by a stem and a number, such as conv2 and bn2."""

    def add_layers(self, stem: str, widths: Sequence[tuple[int, int]]) -> None:
        for number, (inputs, outputs) in enumerate(widths, 1):
            self.add_module(f"conv{stem}{number}", nn.Conv1d(inputs, outputs, 1))
            self.add_module(f"bn{stem}{number}", nn.BatchNorm1d(outputs))

    def layer(self, name: int | str, x: Tensor) -> Tensor:
        result: Tensor = self.get_submodule(f"bn{name}")(self.get_submodule(f"conv{name}")(x))
        return result


class _SegmentationEncoder(PointLayers):
    def __init__(self, channels: int, feature_transform: bool) -> None:
        super().__init__(channels, STOCK_WIDTHS)
        self.stn, self.align = TNet(channels, 3, STOCK_WIDTHS), Align()
        self.fstn = TNet(64, 64, STOCK_WIDTHS) if feature_transform else None

    def forward(self, x: Tensor) -> Tensor:
        local = self.bn1(self.conv1(self.align(x, self.stn(x)))).relu()
        if self.fstn is not None:
            local = self.align(local, self.fstn(local))
        x = self.bn3(self.conv3(self.bn2(self.conv2(local)).relu()))
        return torch.cat([self.pool(x)[..., None].expand_as(x), local], 1)


class PointNetSemSeg(_Numbered):
    def __init__(self, channels: int, classes: int, feature_transform: bool = True) -> None:
        super().__init__()
        self.feat = _SegmentationEncoder(channels, feature_transform)
        self.add_layers("", [(1088, 512), (512, 256), (256, 128)])
        self.conv4 = nn.Conv1d(128, classes, 1)

    def forward(self, points: Tensor) -> Tensor:
        x = self.feat(points.mT)
        for number in (1, 2, 3):
            x = self.layer(number, x).relu()
        return torch.log_softmax(self.conv4(x).mT, 2)


class PointNetPartSeg(_Numbered):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.stn, self.fstn = TNet(channels, 3, STOCK_WIDTHS), TNet(128, 128, STOCK_WIDTHS)
        self.align = Align()
        self.add_layers("", list(pairwise([channels, 64, 128, 128, 512, 2048])))
        self.add_layers("s", [(4944, 256), (256, 256), (256, 128)])
        self.convs4 = nn.Conv1d(128, classes, 1)

    def forward(self, points: Tensor, category: Tensor) -> Tensor:
        a = self.layer(1, self.align(points.mT, self.stn(points.mT))).relu()
        b = self.layer(2, a).relu()
        c = self.layer(3, b).relu()
        d = self.layer(4, self.align(c, self.fstn(c))).relu()
        e = self.layer(5, d)
        whole = torch.cat([e.max(2).values, category], 1)[..., None].expand(-1, -1, e.shape[2])
        x = torch.cat([whole, a, b, c, d, e], 1)
        for name in ("s1", "s2", "s3"):
            x = self.layer(name, x).relu()
        return torch.log_softmax(self.convs4(x).mT, 2)


def build(name: str, channels: int, classes: int, **options: Any) -> nn.Module:
    """One of NAMES. The options are those of PointNet2."""
    if name == "pointnet_part_seg":
        return PointNetPartSeg(channels, classes)
    if name in LEVELS:
        return PointNet2(name, channels, classes, **options)
    return PointNetSemSeg(channels, classes, feature_transform=name != "pointnet_dense_cls")
