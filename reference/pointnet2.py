"""PointNet's segmenters and PointNet++ in PyTorch, with yanx27's or erikwijmans' tensor names.

A model takes [clouds, points, channels], and a part model also each cloud's category as a one-hot
row. It gives log-probabilities: [clouds, classes] or [clouds, points, classes].

Every step that `onecu dump` names is a module of that name, so that `reference.trace` records it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from reference import searches
from reference.architecture import STOCK_WIDTHS
from reference.command import InputError
from reference.pointnet import Align, MaxOverPoints, PointLayers, TNet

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
LEVELS |= {
    "pointnet2_ops_cls_ssg": (Level(512, [0.2], [64], [(64, 64, 128)]), SHAPE[1]),
    "pointnet2_ops_cls_msg": LEVELS["pointnet2_cls_msg"],
    "pointnet2_ops_sem_seg": LEVELS["pointnet2_sem_seg"],
    "pointnet2_ops_sem_seg_msg": LEVELS["pointnet2_sem_seg_msg"],
}
# The widths of each feature propagation, from fine to coarse, where they are not the usual ones.
PROPAGATION: dict[str, list[tuple[int, ...]]] = {
    "pointnet2_part_seg_msg": [(128, 128), (256, 128), (256, 256)],
    "pointnet2_ops_sem_seg_msg": [(128, 128), (256, 256), (512, 512), (512, 512)],
}
NAMES = ("pointnet_sem_seg", "pointnet_dense_cls", "pointnet_part_seg", *LEVELS)

WEIGHTS: dict[str, Callable[[Tensor], Tensor]] = {
    "yanx27": lambda squared: 1 / (squared + 1e-8),
    "pointnet2_ops": lambda squared: 1 / (squared.sqrt() + 1e-8),
    "tensorflow": lambda squared: 1 / squared.clamp(min=1e-10),
    "pyg": lambda squared: 1 / squared.clamp(min=1e-16),
}


LEVEL_SETTINGS = {"centres": int, "radii": float, "neighbours": int}


def levels_of(name: str, settings: Mapping[str, str]) -> tuple[Level, ...]:
    """A preset's levels, changed by any LEVEL_SETTINGS in `settings`, as weights hold them."""
    levels = LEVELS[name]
    for setting, kind in LEVEL_SETTINGS.items():
        if setting in settings:
            levels = _with_table(levels, setting, settings[setting], kind)
    return levels


def _with_table(levels: tuple[Level, ...], name: str, text: str, kind: type) -> tuple[Level, ...]:
    counts = [1 if name == "centres" else len(level.radii) for level in levels]
    form = ",".join("/".join("N" * count) for count in counts)
    refusal = InputError(f"the setting {name} takes positive numbers, as in {form}; not {text}")
    try:
        table = [[kind(word) for word in level.split("/")] for level in text.split(",")]
    except ValueError as error:
        raise refusal from error
    if [*map(len, table)] != counts or not all(0 < x < torch.inf for row in table for x in row):
        raise refusal
    changes: list[dict[str, Any]] = [{name: row[0] if name == "centres" else row} for row in table]
    return tuple(replace(level, **own) for level, own in zip(levels, changes, strict=True))


Layer = tuple[nn.Module, nn.Module, nn.Module]  # A product, its BatchNorm and its ReLU.


def _layers(widths: Sequence[int], dimensions: int, is_ops: bool = False) -> list[Layer]:
    """With no `dimensions` they are fully connected. Those of pointnet2_ops have no bias."""
    product: Any = (nn.Linear, nn.Conv1d, nn.Conv2d)[dimensions]
    norm = nn.BatchNorm2d if dimensions == 2 else nn.BatchNorm1d
    window = [1] if dimensions else []
    return [
        (product(a, b, *window, bias=not is_ops), norm(b), nn.ReLU()) for a, b in pairwise(widths)
    ]


def _lists(layers: Sequence[Layer]) -> list[nn.ModuleList]:
    return [nn.ModuleList(kind) for kind in zip(*layers, strict=True)]


def _through(x: Tensor, *modules: nn.Module) -> Tensor:
    """Channels come last in `x` and in the result, and second for the modules."""
    x = x.movedim(-1, 1)
    for module in modules:
        x = module(x)
    return x.movedim(1, -1)


@dataclass(frozen=True)
class Habits:
    """What differs between the two sources, and between their forks."""

    is_ops: bool
    offsets_first: bool
    skip_first: bool
    interpolation: str
    search: Any


class Abstraction(nn.Module):
    def __init__(self, widths: Sequence[Sequence[int]], features: int, habits: Habits) -> None:
        super().__init__()
        self.habits, self.width = habits, sum(scale[-1] for scale in widths)
        scales = [_layers([3 + features, *scale], 2, habits.is_ops) for scale in widths]
        if habits.is_ops:
            self.mlps = nn.ModuleList(nn.Sequential(*chain(*layers)) for layers in scales)
        elif len(scales) == 1:
            self.mlp_convs, self.mlp_bns, self.mlp_relus = _lists(scales[0])
        else:
            kinds = zip(*map(_lists, scales), strict=True)
            self.conv_blocks, self.bn_blocks, self.relu_blocks = map(nn.ModuleList, kinds)
        self.scales = [[*chain(*layers), MaxOverPoints()] for layers in scales]
        for number, scale in enumerate(self.scales):
            self.add_module(f"pool{number}", scale[-1])


class SetAbstraction(Abstraction):
    def __init__(self, level: Level, features: int, habits: Habits) -> None:
        super().__init__(level.widths, features, habits)
        self.level, self.centres = level, nn.Identity()
        self.balls = [nn.Identity() for _ in level.radii]
        for number, ball in enumerate(self.balls):
            self.add_module(f"ball{number}", ball)

    def forward(self, xyz: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        level, search, pooled = self.level, self.habits.search, []
        picks = search.farthest_points(xyz, level.centres)
        centres = _through(searches.take(xyz, picks), self.centres)
        scales = zip(level.radii, level.neighbours, self.balls, self.scales, strict=True)
        for radius, count, named, modules in scales:
            ball = _through(search.ball_query(xyz, centres, radius, count), named)
            sides = [searches.take(xyz, ball) - centres[:, :, None], searches.take(x, ball)]
            rows = torch.cat(sides if self.habits.offsets_first else sides[::-1], 3)
            pooled.append(_through(rows, *modules))
        return centres, torch.cat(pooled, 2)


class GlobalAbstraction(Abstraction):
    def __init__(self, features: int, habits: Habits) -> None:
        super().__init__([(256, 512, 1024)], features, habits)

    def forward(self, xyz: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        return xyz[:, :1], _through(torch.cat([xyz, x], 2)[:, None], *self.scales[0])


class FeaturePropagation(nn.Module):
    def __init__(self, widths: Sequence[int], habits: Habits) -> None:
        super().__init__()
        self.habits, self.interpolated = habits, nn.Identity()
        layers = _layers(widths, 2 if habits.is_ops else 1, habits.is_ops)
        self.layers = [*chain(*layers)]
        if habits.is_ops:
            self.mlp = nn.Sequential(*self.layers)
        else:
            self.mlp_convs, self.mlp_bns, self.mlp_relus = _lists(layers)

    def forward(self, fine: Tensor, skip: Tensor, coarse: Tensor, x: Tensor) -> Tensor:
        habits = self.habits
        if coarse.shape[1] == 1:
            x = x.expand(-1, fine.shape[1], -1)
        else:
            nearest = habits.search.nearest_neighbours(coarse, fine, min(3, coarse.shape[1]))
            squared = (searches.take(coarse, nearest) - fine[:, :, None]).square().sum(3, True)
            weights = WEIGHTS[habits.interpolation](squared)
            x = (searches.take(x, nearest) * (weights / weights.sum(2, True))).sum(2)
        sides = [skip, _through(x, self.interpolated)]
        x = torch.cat(sides if habits.skip_first else sides[::-1], 2)
        if habits.is_ops:
            return _through(x[:, :, None], *self.layers)[:, :, 0]
        return _through(x, *self.layers)


def task_of(name: str) -> str:
    """One of cls, part and sem. `pointnet_dense_cls` labels points, as the last does."""
    return "part" if "_part_" in name else "cls" if "_cls_" in name else "sem"


class PointNet2(nn.Module):
    """`levels` replace the stock ones, and `search` has the functions of reference.searches.

    The other options are the settings of docs/pointnet2.md, and None is the source's own choice.
    """

    def __init__(
        self,
        name: str,
        channels: int,
        classes: int,
        levels: Sequence[Level] | None = None,
        repeat_xyz: bool | None = None,
        offsets_first: bool | None = None,
        skip_first: bool | None = None,
        interpolation: str | None = None,
        search: Any = searches,
    ) -> None:
        super().__init__()
        self.task, is_ops = task_of(name), "_ops_" in name
        self.habits = Habits(
            is_ops,
            (is_ops or "msg" not in name) if offsets_first is None else offsets_first,
            not is_ops if skip_first is None else skip_first,
            interpolation or ("pointnet2_ops" if is_ops else "yanx27"),
            search,
        )
        self.first_feature = 0 if (repeats_xyz(name) if repeat_xyz is None else repeat_xyz) else 3
        widths = [channels - self.first_feature]
        self.down: list[Abstraction] = []
        for level in levels or LEVELS[name]:
            self.down.append(SetAbstraction(level, widths[-1], self.habits))
            widths.append(self.down[-1].width)
        if self.task != "sem":
            self.down.append(GlobalAbstraction(widths[-1], self.habits))
            widths.append(self.down[-1].width)
        self._add_levels("SA_modules", "sa", self.down)
        self.up = [] if self.task == "cls" else self._propagations(name, widths)
        self._add_levels("FP_modules", "fp", self.up)
        self.head = [*self._head(name, classes), nn.LogSoftmax(1)]
        self.logp = self.head[-1]

    def _add_levels(self, list_name: str, stem: str, modules: Sequence[nn.Module]) -> None:
        if not self.habits.is_ops:
            for number, module in enumerate(modules, 1):
                self.add_module(f"{stem}{number}", module)
        elif modules:
            self.add_module(list_name, nn.ModuleList(modules))

    def _propagations(self, name: str, widths: list[int]) -> list[FeaturePropagation]:
        """From fine to coarse. `widths` are those of the input's features and of each level's."""
        layers = PROPAGATION.get(name, [(128, 128, 128), (256, 128), (256, 256), (256, 256)])
        *skips, coarsest = widths
        if self.task == "part":
            skips[0] += CATEGORIES + 3
        elif not self.habits.is_ops:
            skips[0] = 0
        coarser = [*(own[-1] for own in layers[1 : len(skips)]), coarsest]
        return [
            FeaturePropagation([skip + width, *own], self.habits)
            for skip, width, own in zip(skips, coarser, layers, strict=False)
        ]

    def _head(self, name: str, classes: int) -> list[nn.Module]:
        is_ops = self.habits.is_ops
        head: list[nn.Module]
        if self.task == "cls":
            first, second = _layers([1024, 512, 256], 0, is_ops)
            dropout = nn.Dropout(0.5 if is_ops or "msg" in name else 0.4)
            between = [] if is_ops else [nn.Dropout(0.4)]
            head = [*first, *between, *second, dropout, nn.Linear(256, classes)]
            sequence, names = "fc_layer", "fc1 bn1 relu1 drop1 fc2 bn2 relu2 drop2 fc3"
        else:
            head = [*_layers([128, 128], 1, is_ops)[0], nn.Dropout(), nn.Conv1d(128, classes, 1)]
            sequence, names = "fc_lyaer", "conv1 bn1 relu1 drop1 conv2"  # The source's spelling.
        if is_ops:
            self.add_module(sequence, nn.Sequential(*head))
        else:
            for own, module in zip(names.split(), head, strict=True):
                self.add_module(own, module)
        return head

    def forward(self, points: Tensor, category: Tensor | None = None) -> Tensor:
        levels = [(points[..., :3].contiguous(), points[..., self.first_feature :])]
        for module in self.down:
            levels.append(module(*levels[-1]))
        coarse, x = levels.pop()
        if self.task == "cls":
            return _through(x[:, 0], *self.head)
        xyz, skip = levels[0]
        if category is not None:
            skip = torch.cat([category[:, None].expand(-1, points.shape[1], -1), xyz, skip], 2)
        elif not self.habits.is_ops:
            skip = points[..., :0]
        levels[0] = xyz, skip
        for propagation, (fine, skip) in zip(self.up[::-1], levels[::-1], strict=True):
            coarse, x = fine, propagation(fine, skip, coarse, x)
        return _through(x, *self.head)


def repeats_xyz(name: str) -> bool:
    """The default of that setting."""
    return task_of(name) != "cls" and "_ops_" not in name


class _Segmenter(nn.Module):
    """Layers that are named by a stem and a number, such as conv2, bn2 and relu2."""

    def __init__(self) -> None:
        super().__init__()
        self.logp = nn.LogSoftmax(1)

    def add_layers(self, stem: str, widths: Sequence[int]) -> None:
        for number, layer in enumerate(_layers(widths, 1), 1):
            for kind, module in zip(("conv", "bn", "relu"), layer, strict=True):
                self.add_module(f"{kind}{stem}{number}", module)

    def layer(self, name: int | str, x: Tensor) -> Tensor:
        for kind in ("conv", "bn", "relu"):
            x = self.get_submodule(f"{kind}{name}")(x)
        return x


class _SegmentationEncoder(PointLayers):
    def __init__(self, channels: int, feature_transform: bool, global_first: bool) -> None:
        super().__init__(channels, STOCK_WIDTHS)
        self.stn, self.global_first = TNet(channels, 3, STOCK_WIDTHS), global_first
        self.fstn = TNet(64, 64, STOCK_WIDTHS) if feature_transform else None
        self.aligned_points, self.aligned_features = Align(), Align()

    def forward(self, x: Tensor) -> Tensor:
        local = self.relu1(self.bn1(self.conv1(self.aligned_points(x, self.stn(x)))))
        if self.fstn is not None:
            local = self.aligned_features(local, self.fstn(local))
        x = self.bn3(self.conv3(self.relu2(self.bn2(self.conv2(local)))))
        sides = [self.pool(x)[..., None].expand_as(x), local]
        return torch.cat(sides if self.global_first else sides[::-1], 1)


class PointNetSemSeg(_Segmenter):
    def __init__(
        self, channels: int, classes: int, feature_transform: bool = True, global_first: bool = True
    ) -> None:
        super().__init__()
        self.feat = _SegmentationEncoder(channels, feature_transform, global_first)
        self.add_layers("", [1088, 512, 256, 128])
        self.conv4 = nn.Conv1d(128, classes, 1)

    def forward(self, points: Tensor) -> Tensor:
        x = self.feat(points.mT)
        for number in (1, 2, 3):
            x = self.layer(number, x)
        logp: Tensor = self.logp(self.conv4(x))
        return logp.mT


class PointNetPartSeg(_Segmenter):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.stn, self.fstn = TNet(channels, 3, STOCK_WIDTHS), TNet(128, 128, STOCK_WIDTHS)
        self.aligned_points, self.aligned_features = Align(), Align()
        self.add_layers("", [channels, 64, 128, 128, 512])
        self.conv5, self.bn5 = nn.Conv1d(512, 2048, 1), nn.BatchNorm1d(2048)
        self.pool = MaxOverPoints()
        self.add_layers("s", [4944, 256, 256, 128])
        self.convs4 = nn.Conv1d(128, classes, 1)

    def forward(self, points: Tensor, category: Tensor) -> Tensor:
        a = self.layer(1, self.aligned_points(points.mT, self.stn(points.mT)))
        b = self.layer(2, a)
        c = self.layer(3, b)
        d = self.layer(4, self.aligned_features(c, self.fstn(c)))
        e = self.bn5(self.conv5(d))
        whole = torch.cat([self.pool(e), category], 1)[..., None].expand(-1, -1, e.shape[2])
        x = torch.cat([whole, a, b, c, d, e], 1)
        for name in ("s1", "s2", "s3"):
            x = self.layer(name, x)
        logp: Tensor = self.logp(self.convs4(x))
        return logp.mT


def build(name: str, channels: int, classes: int, **options: Any) -> nn.Module:
    """One of NAMES. The options are those of PointNet2, or for the others `global_first`."""
    if name in LEVELS:
        return PointNet2(name, channels, classes, **options)
    if name == "pointnet_part_seg":
        return PointNetPartSeg(channels, classes)
    global_first = options.get("global_first", True)
    return PointNetSemSeg(channels, classes, name != "pointnet_dense_cls", global_first)
