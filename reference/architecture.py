"""The sizes of a PointNet, and the names and shapes of its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reference.command import InputError

Tensors = Mapping[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]


def tensor(tensors: Tensors, name: str) -> np.ndarray:
    if name not in tensors:
        raise InputError(f"the weights have no tensor {name}")
    return tensors[name]


def outputs(tensors: Tensors, layer: str) -> int:
    return int(tensor(tensors, f"{layer}.bias").size)


def inputs(tensors: Tensors, layer: str) -> int:
    """The input width, from the counts alone, since txt files hold no shapes."""
    count, rows = tensor(tensors, f"{layer}.weight").size, outputs(tensors, layer)
    if rows == 0 or count == 0 or count % rows:
        raise InputError(f"{layer}.weight has {count} values, which do not fill {rows} rows")
    return int(count // rows)


def affine_shapes(layer: str, *weight_shape: int) -> Shapes:
    return {f"{layer}.weight": weight_shape, f"{layer}.bias": weight_shape[:1]}


def batch_norm_shapes(layer: str, width: int) -> Shapes:
    return {
        f"{layer}.{part}": (width,) for part in ("weight", "bias", "running_mean", "running_var")
    }


def select(tensors: Tensors, shapes: Shapes) -> dict[str, np.ndarray]:
    """The tensors that `shapes` names, with flat ones given their shape."""
    selected = {}
    for name, shape in shapes.items():
        value, count = tensor(tensors, name), int(np.prod(shape))
        if value.size != count:
            raise InputError(f"{name} has {value.size} values, expected {count}")
        if value.ndim > 1 and value.shape[:2] != shape[:2]:
            raise InputError(f"{name} has shape {list(value.shape)}, expected {list(shape)}")
        selected[name] = value.reshape(shape)
    return selected


@dataclass(frozen=True)
class Widths:
    """Three per-point layers, a maximum over the points, then two hidden dense layers."""

    point: tuple[int, ...] = (64, 128, 1024)
    dense: tuple[int, ...] = (512, 256)

    @staticmethod
    def of(tensors: Tensors, conv: str, fc: str) -> "Widths":
        """Read the widths of the layers `conv`1 to 3 and `fc`1 to 2."""
        return Widths(
            tuple(outputs(tensors, f"{conv}{i}") for i in (1, 2, 3)),
            tuple(outputs(tensors, f"{fc}{i}") for i in (1, 2)),
        )

    def point_shapes(self, prefix: str, channels: int) -> Shapes:
        shapes: Shapes = {}
        for i, width in enumerate(self.point, 1):
            shapes |= affine_shapes(f"{prefix}conv{i}", width, channels, 1)
            shapes |= batch_norm_shapes(f"{prefix}bn{i}", width)
            channels = width
        return shapes

    def dense_shapes(self, prefix: str, last_width: int, first_bn: int) -> Shapes:
        shapes: Shapes = {}
        channels = self.point[-1]
        for i, width in enumerate(self.dense):
            shapes |= affine_shapes(f"{prefix}fc{i + 1}", width, channels)
            shapes |= batch_norm_shapes(f"{prefix}bn{first_bn + i}", width)
            channels = width
        return shapes | affine_shapes(f"{prefix}fc3", last_width, channels)

    def tnet_shapes(self, prefix: str, channels: int, k: int) -> Shapes:
        return self.point_shapes(prefix, channels) | self.dense_shapes(prefix, k * k, first_bn=4)


STOCK_WIDTHS = Widths()


@dataclass(frozen=True)
class Architecture:
    """A classifier's sizes. The defaults are the course's stock model."""

    channels: int = 3
    classes: int = 10
    main: Widths = STOCK_WIDTHS
    stn: Widths = STOCK_WIDTHS
    fstn: Widths | None = STOCK_WIDTHS  # None: no feature transform.

    @staticmethod
    def uniform(
        widths: Widths, channels: int = 3, classes: int = 10, feature_transform: bool = True
    ) -> "Architecture":
        """The same widths in the classifier and in its T-Nets."""
        return Architecture(
            channels, classes, widths, widths, widths if feature_transform else None
        )

    @staticmethod
    def of(tensors: Tensors) -> "Architecture":
        has_fstn = any(name.startswith("feat.fstn.") for name in tensors)
        return Architecture(
            channels=inputs(tensors, "feat.conv1"),
            classes=outputs(tensors, "fc3"),
            main=Widths.of(tensors, "feat.conv", "fc"),
            stn=Widths.of(tensors, "feat.stn.conv", "feat.stn.fc"),
            fstn=Widths.of(tensors, "feat.fstn.conv", "feat.fstn.fc") if has_fstn else None,
        )

    def shapes(self) -> Shapes:
        """Every tensor that inference reads."""
        shapes = self.stn.tnet_shapes("feat.stn.", self.channels, 3)
        shapes |= self.main.point_shapes("feat.", self.channels)
        if self.fstn:
            k = self.main.point[0]
            shapes |= self.fstn.tnet_shapes("feat.fstn.", k, k)
        return shapes | self.main.dense_shapes("", self.classes, first_bn=1)
